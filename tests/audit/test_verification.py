import shutil
import sqlite3
import time
from pathlib import Path

import msgspec
import pytest
from nacl.signing import SigningKey

from reachbus.audit import chain, schema
from reachbus.audit.archive import Archive
from reachbus.audit.database import ArchiveError, open_database
from reachbus.audit.sealer import Sealer
from reachbus.audit.verification import Altered, verify
from support.audit import open_sealer, recorded

FIXTURE = Path(__file__).parent / "format1"


async def check(archive, folder):
    key = chain.read_public_key(str(folder / chain.PUBLIC_KEY))
    return await verify(archive, key, [chain.read_checkpoint(folder / chain.CHECKPOINT)])


@pytest.fixture
async def sealed(sealer):
    """Blocks of events 1-3, 4-6 and 7-9."""
    for block in range(3):
        await sealer.seal([recorded(body=f"word{3 * block + n}") for n in (1, 2, 3)])
    await sealer.save_checkpoint()
    return sealer


async def execute(sealer, sql, *params):
    await sealer.archive.db.write([(sql, params)])


async def test_each_change_to_a_block_is_found_and_placed(sealed, tmp_path):
    a, b, c = (await sealed.archive.block_at(4)).events.split(b"\n")
    update = "UPDATE audit_blocks SET events = $1 WHERE first_seq = 4"
    for lines, message in [
        ([a, b.replace(b"word5", b"word0"), c], "Event 5 was edited"),
        ([a, b"\xff", c], "Event 5 was edited"),
        ([a, c], "Event 5 was removed"),
        ([a, b], "Event 6 was removed"),
        ([a, c, b], "Event 5 is out of order"),
        ([a, b"{}", b, c], "Event 5 has another put before it"),
        ([a, b, c, c], "Event 7 was inserted"),
    ]:
        await execute(sealed, update, b"\n".join(lines))
        with pytest.raises(Altered, match=message):
            await check(sealed.archive, tmp_path)
    await execute(sealed, update, b"\n".join([a, b, c]))
    assert (await check(sealed.archive, tmp_path)).events == 9


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("DELETE FROM audit_blocks WHERE first_seq = 1", "Events 1 to 3 were removed"),
        ("DELETE FROM audit_blocks WHERE first_seq = 4", "Events 4 to 6 were removed"),
        ("DELETE FROM audit_blocks WHERE first_seq = 7", "Events 7 to 9 were cut off"),
        ("DELETE FROM audit_blocks", "Events 1 to 9 were cut off"),
        ("UPDATE audit_blocks SET sealed = 1 WHERE first_seq = 4", "4 to 6 were not sealed"),
        ("DELETE FROM audit_texts WHERE block = 4", "4 to 6 were hidden"),
        ("DELETE FROM audit_marks WHERE block = 7", "7 to 9 were hidden"),
    ],
)
async def test_changed_rows_are_found(sealed, tmp_path, sql, message):
    await execute(sealed, sql)
    with pytest.raises(Altered, match=message):
        await check(sealed.archive, tmp_path)


async def test_rehashing_does_not_help_without_the_key(sealed, tmp_path):
    head = await sealed.archive.head()
    forger = Sealer(sealed.archive, tmp_path, SigningKey.generate(), head)
    await forger.seal([recorded()])
    with pytest.raises(Altered, match="Event 10 was not sealed with this key"):
        await check(sealed.archive, tmp_path)


async def test_a_seal_cannot_pass_for_retention(sealed, tmp_path):
    seal = (await sealed.archive.block_at(1)).checkpoint
    for claim in (seal, msgspec.structs.replace(seal, kind="pruned")):
        await sealed.archive.remove_through(claim)
        with pytest.raises(Altered, match="not by retention"):
            await check(sealed.archive, tmp_path)


async def test_a_cut_is_still_found_after_the_service_goes_on(sealed, tmp_path):
    await execute(sealed, "DELETE FROM audit_blocks WHERE first_seq = 7")
    restarted = await Sealer.open(sealed.archive, tmp_path)
    await restarted.seal([recorded()])
    await restarted.save_checkpoint()
    assert restarted.head.seq == 10
    with pytest.raises(Altered, match="Events 7 to 9 were removed"):
        await check(sealed.archive, tmp_path)


async def test_a_kept_checkpoint_exposes_a_trail_rewritten_with_the_key(sealed, tmp_path):
    kept = chain.read_checkpoint(tmp_path / chain.CHECKPOINT)
    await execute(sealed, "DELETE FROM audit_blocks WHERE first_seq = 7")
    await execute(sealed, "DELETE FROM audit_texts WHERE block = 7")
    (tmp_path / chain.CHECKPOINT).unlink()
    await (await Sealer.open(sealed.archive, tmp_path)).seal([recorded() for _ in range(5)])
    key = chain.read_public_key((tmp_path / chain.PUBLIC_KEY).read_text().strip())
    with pytest.raises(Altered, match="not the one in the checkpoint"):
        await verify(sealed.archive, key, [kept])


async def test_retention_leaves_a_trail_that_verifies(sealed, tmp_path):
    await sealed.prune(time.time() - 60)
    assert (await check(sealed.archive, tmp_path)).events == 9
    await sealed.prune(time.time() + 1)
    for table in ("blocks", "texts", "marks", "batches"):
        assert await sealed.archive.db.read(f"SELECT * FROM audit_{table}") == []
    assert (await check(sealed.archive, tmp_path)).events == 0
    restarted = await Sealer.open(sealed.archive, tmp_path)
    await restarted.seal([recorded()])
    intact = await check(sealed.archive, tmp_path)
    assert (intact.first_seq, intact.last_seq) == (10, 10)


async def test_retention_does_not_erase_a_backdated_block(sealed):
    await execute(sealed, "UPDATE audit_blocks SET sealed = 1")
    await sealed.prune(time.time() - 60)
    assert (await sealed.archive.start()).seq == 0


async def test_a_stale_sealer_cannot_fork_the_chain(sealed, tmp_path):
    stale = await Sealer.open(sealed.archive, tmp_path)
    await sealed.seal([recorded()])
    with pytest.raises(ArchiveError):
        await stale.seal([recorded(), recorded()])
    assert (await check(sealed.archive, tmp_path)).events == 10


async def test_the_key_cannot_change_but_can_come_from_a_variable(sealed, tmp_path):
    other_host = tmp_path / "other"
    other_host.mkdir()
    with pytest.raises(ArchiveError, match="REACH_AUDIT_KEY"):
        await Sealer.open(sealed.archive, other_host)
    await Sealer.open(sealed.archive, other_host, (tmp_path / chain.PRIVATE_KEY).read_text())
    assert not (other_host / chain.PRIVATE_KEY).exists()
    assert (await check(sealed.archive, other_host)).events == 9


async def test_an_archive_of_the_first_format_still_verifies(tmp_path):
    with sqlite3.connect(tmp_path / "archive.db") as connection:
        connection.executescript((FIXTURE / "archive.sql").read_text())
    connection.close()
    for name in (chain.PUBLIC_KEY, chain.CHECKPOINT):
        shutil.copy(FIXTURE / name, tmp_path)
    db = open_database(None, tmp_path, writable=True)
    await schema.migrate(db)
    assert (await check(Archive(db), tmp_path)).events == 3
    found = [event.body async for b in Archive(db).forward(0) for event in b.decode()]
    await db.aclose()
    assert found == ['"库存不足"', None, '{"sku": "A001"}']


async def test_migrations_are_atomic_and_a_newer_format_is_refused(url, tmp_path, monkeypatch):
    async with open_sealer(url, tmp_path) as sealer:
        await sealer.seal([recorded()])
        db, present = sealer.archive.db, schema.MIGRATIONS
        step = ["CREATE TABLE audit_next (n INTEGER)"]
        monkeypatch.setattr(schema, "MIGRATIONS", [*present, [*step, "NOT SQL"]])
        with pytest.raises(ArchiveError):
            await schema.migrate(db)
        assert not await db.has_table("audit_next")
        monkeypatch.setattr(schema, "MIGRATIONS", [*present, step])
        await schema.migrate(db)
        assert await db.has_table("audit_next")
        assert (await check(sealer.archive, tmp_path)).events == 1
        monkeypatch.undo()
        with pytest.raises(ArchiveError, match="Upgrade"):
            await schema.migrate(db)
