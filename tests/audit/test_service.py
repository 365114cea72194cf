import asyncio
import base64
import json

import msgspec
import nats.errors
import pytest

from reachbus.audit import chain
from reachbus.audit.database import open_database
from reachbus.bus.errors import ReachError
from support.audit import event


def bodies(answer):
    return [found.get("body") for found in answer["events"]]


async def test_a_trace_shows_what_was_just_sent(service):
    for number in range(3):
        await service.send(event(body={"n": number}), event(trace_id="other"))
        answer = await service.ask("trace", id="t1")
        assert bodies(answer) == [{"n": n} for n in range(number + 1)]
    assert [found["seq"] for found in answer["events"]] == [1, 3, 5]
    assert answer["more"] is False


async def test_repeats_are_dropped_even_after_a_restart(service):
    first, second, third = event(body=1), event(body=2), event(body=3)
    await service.send(first, first)
    await service.send(first, second)
    await service.ask("trace", id="t1")
    await service.stop()
    await service.start()
    await service.send(second, third, first)
    assert bodies(await service.ask("events", after=0)) == [1, 2, 3]


async def test_a_waiting_reader_gets_the_next_event_that_passes_its_filter(service):
    await service.send(event(body="old", chain=["buyer"]))
    now = (await service.ask("events", after=0))["next"]
    assert await service.ask("events") == {"events": [], "next": now}
    waiting = asyncio.create_task(service.ask("events", after=now, wait=20, agent="buyer"))
    await service.send(event(body="another's", chain=["analyst"]))
    await service.ask("trace", id="t1")
    await service.send(event(body="new", chain=["analyst", "buyer"]))
    answer = await waiting
    assert (bodies(answer), answer["next"]) == (["new"], 3)


async def test_a_second_service_waits_and_then_takes_over(service):
    await service.start()
    await service.send(event(body=1))
    assert bodies(await service.ask("trace", id="t1")) == [1]
    await service.stop()
    await service.send(event(body=2))
    while True:
        try:
            assert bodies(await service.ask("trace", id="t1")) == [1, 2]
            break
        except nats.errors.NoRespondersError:
            await asyncio.sleep(0.02)


async def test_stopping_releases_a_waiting_reader(bench):
    await bench.start()
    waiting = asyncio.create_task(bench.ask("events", wait=20))
    await asyncio.sleep(0)  # its request goes first
    await bench.ask("traces")
    await bench.stop()
    with pytest.raises(ReachError, match="unavailable"):
        await waiting


async def test_stopping_leaves_a_checkpoint_of_the_last_event(bench):
    await bench.start()
    await bench.send(event(), event())
    await bench.ask("trace", id="t1")
    await bench.stop()
    assert chain.read_checkpoint(bench.folder / chain.CHECKPOINT).seq == 2
    for name in (chain.PRIVATE_KEY, "archive.db"):
        assert (bench.folder / name).stat().st_mode & 0o777 == 0o600


async def test_a_backlog_larger_than_the_window_is_archived_in_order(bench):
    await asyncio.gather(*(bench.send(event(body=n)) for n in range(1500)))
    await bench.start()
    seen = []
    while len(seen) < 1500:
        seen += bodies(await bench.ask("events", after=len(seen), wait=20))
    assert seen == list(range(1500))


async def test_what_lua_packs_oddly_is_read(bench):
    await bench.start()
    await bench.send(event(detail=[], time=5, chain=[]), event(detail={"deliveries": []}))
    await bench.send(event(detail={"odd": {True: 1}}))
    first, second, third = (await bench.ask("trace", id="t1"))["events"]
    assert (first["type"], first["time"], first["chain"]) == ("note", 5, [])
    assert second["detail"] == {"deliveries": {}}
    assert list(third["detail"]) == ["omitted"]


async def test_an_unreadable_message_is_kept_and_reported(bench):
    await bench.start()
    await bench.send_bytes(b"\xc1 not MessagePack")
    not_utf8 = msgspec.msgpack.encode([event(body=1), event(body="BAD"), {"id": 7}, event(body=2)])
    await bench.send_bytes(not_utf8.replace(b"BAD", b"\xff\xfe\xfd"))
    found = (await bench.ask("events", after=0))["events"]
    assert [e["type"] for e in found] == ["unreadable", "note", "unreadable", "unreadable", "note"]
    kept = bench.folder / "unreadable" / found[0]["detail"]["sha256"]
    assert kept.read_bytes() == b"\xc1 not MessagePack"


async def test_a_messages_first_event_speaks_for_those_without_an_id(bench):
    await bench.start()
    first = {"id": "0123456789abcdef-7", "time": 5.0, "host": "here", "config": 3, "type": "note"}
    for _ in range(2):
        await bench.send(first, {"type": 7}, {"type": "note"})
    await bench.send({"type": "note"})
    _, broken, last, headless = (await bench.ask("events", after=0))["events"]
    assert last == first | {"id": "0123456789abcdef-9", "seq": 3}
    assert broken["type"] == headless["type"] == "unreadable"


async def test_a_field_marked_a_moment_ago_never_reaches_the_disk(bench):
    await bench.ledger.store_config({})
    await bench.start()
    await bench.ask("events")
    tool = {"sensitive": ["card"], "http": {"url": "http://127.0.0.1/"}}
    version = await bench.ledger.store_config(
        {"tools": {"pay": tool}, "audit": {"redact": ["pin"]}}
    )
    body = {"card": "card-4111", "more": [{"pin": "pin-9876"}], "sum": 5}
    await bench.send(event("action.succeeded", tool="pay", body=body, config=version))
    hidden = {"card": "[redacted]", "more": [{"pin": "[redacted]"}], "sum": 5}
    assert bodies(await bench.ask("trace", id="t1")) == [hidden]
    await bench.stop()
    stored = b"".join(path.read_bytes() for path in bench.folder.iterdir())
    assert b"[redacted]" in stored
    assert b"card-4111" not in stored and b"pin-9876" not in stored


async def test_a_field_stays_hidden_in_events_from_before_its_mark_was_removed(bench):
    marked = await bench.ledger.store_config({"audit": {"redact": ["pin"]}})
    await bench.start()
    unmarked = await bench.ledger.store_config({})
    await bench.send(event(body={"pin": 1}, config=unmarked))
    await bench.ask("trace", id="t1")
    await bench.send(event(body={"pin": 2}, config=marked))
    assert bodies(await bench.ask("trace", id="t1")) == [{"pin": 1}, {"pin": "[redacted]"}]


async def test_redaction_follows_a_ledger_whose_versions_start_again(bench):
    await bench.ledger.store_config({"audit": {"retention": "1d"}})
    await bench.start()
    await bench.send(event(body=0, config=await bench.ledger.store_config({})))
    await bench.ask("trace", id="t1")
    await bench.ledger.redis.flushall()
    version = await bench.ledger.store_config({"audit": {"redact": ["pin"]}})
    await bench.send(event(body={"pin": 1}, config=version))
    assert bodies(await bench.ask("trace", id="t1")) == [0, {"pin": "[redacted]"}]


async def test_retention_runs_by_itself(bench):
    await bench.ledger.store_config({"audit": {"retention": "200ms"}})
    await bench.start()
    await bench.send(event(), event())
    while [e["type"] for e in (await bench.ask("events", after=0))["events"]] != ["gap"]:
        await asyncio.sleep(0.05)
    with pytest.raises(ReachError, match="not_found"):
        await bench.ask("trace", id="t1")


async def test_large_events_come_in_pages(bench):
    await bench.start()
    text = base64.b64encode(bytes(700_000)).decode()
    for _ in range(3):
        await bench.send(event(body=text, result=text))
    await bench.send(event(result=text * 5))
    found, answer = [], {"next": 0, "more": True}
    while answer["more"]:
        answer = await bench.ask("trace", id="t1", after=answer["next"])
        found += answer["events"]
    assert [e.get("body") == text for e in found] == [True, True, True, False]
    assert "reach audit export" in json.dumps(found[3]["detail"])


async def test_events_outlast_a_lost_database_connection(new_postgres_archive, bench):
    url = new_postgres_archive()
    object.__setattr__(bench.site, "archive", url)
    service = await bench.start()
    db = open_database(url, bench.folder)
    await db.read("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype='advisory'")
    await db.aclose()
    await bench.send(event(body="kept"))
    with pytest.raises(ReachError, match="PostgreSQL"):
        await service
    await bench.start()
    assert bodies(await bench.ask("trace", id="t1")) == ["kept"]
