"""Reading and writing blocks and their indexes."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any

import msgspec

from reachbus.audit import text
from reachbus.audit.blocks import ERA, Block, batches_of, mark, marks_of
from reachbus.audit.chain import ORIGIN, Checkpoint
from reachbus.audit.database import ArchiveError, Database, Statement
from reachbus.bus.events import Recorded

END = 1 << 62  # beyond every seq
_PAGE = 4096  # events read at once
_SEARCH_PAGE = 1 << 15

# The casts make a value that was altered to another type fail verification instead of Python.
_BLOCKS = """SELECT first_seq, CAST(last_seq AS INTEGER), CAST(sealed AS INTEGER),
    CAST(hash AS TEXT), CAST(signature AS TEXT), CAST(sums AS BLOB), CAST(events AS BLOB)
    FROM audit_blocks"""
_MARKED = """WITH RECURSIVE eras(era) AS (
        SELECT CAST($2 AS INTEGER) UNION ALL SELECT era + 1 FROM eras WHERE era < $3
    ) SELECT block FROM audit_marks WHERE mark = $1 AND era IN (SELECT era FROM eras)
    ORDER BY block"""
_SET = """INSERT INTO audit_meta VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def _json(values: Any) -> str:
    return msgspec.json.encode(values).decode()


class Archive:
    def __init__(self, db: Database) -> None:
        self.db = db

    async def get(self, name: str) -> str | None:
        rows = await self.db.read("SELECT value FROM audit_meta WHERE name = $1", name)
        return str(rows[0][0]) if rows else None

    async def put(self, name: str, value: str) -> None:
        await self.db.write([(_SET, (name, value))])

    async def start(self) -> Checkpoint:
        """The point up to which retention has removed events."""
        pruned = await self.get("pruned")
        try:
            return msgspec.json.decode(pruned, type=Checkpoint) if pruned else ORIGIN
        except ValueError:
            raise ArchiveError("The record of retention in audit_meta is damaged.") from None

    async def head(self) -> Checkpoint:
        last = await self.block_at(END)
        return last.checkpoint if last else await self.start()

    async def append(self, blocks: Iterable[tuple[Block, Sequence[Recorded]]]) -> None:
        """Two sealers cannot fork the chain: their blocks would have the same primary key."""
        statements: list[Statement] = []
        for block, events in blocks:
            first = block.first_seq
            row = (first, block.last_seq, block.sealed, block.hash, block.signature)
            statements += [
                (
                    "INSERT INTO audit_blocks VALUES ($1, $2, $3, $4, $5, $6, $7)",
                    (*row, block.sums, block.events),
                ),
                ("INSERT INTO audit_texts VALUES ($1, $2)", (first, text.block_text(events))),
                (
                    "INSERT INTO audit_marks SELECT $1, CAST(value AS INTEGER), $2 "
                    "FROM json_each($3) WHERE true ON CONFLICT DO NOTHING",
                    (first // ERA, first, _json(marks_of(events))),
                ),
                (
                    "INSERT INTO audit_batches SELECT value, $1 "
                    "FROM json_each($2) WHERE true ON CONFLICT DO NOTHING",
                    (first, _json(batches_of(events))),
                ),
            ]
        await self.db.write(statements)

    async def remove_through(self, pruned: Checkpoint) -> None:
        await self.db.write(
            [
                ("DELETE FROM audit_blocks WHERE first_seq <= $1", [pruned.seq]),
                ("DELETE FROM audit_texts WHERE block <= $1", [pruned.seq]),
                (
                    "DELETE FROM audit_marks WHERE era <= $1 AND block <= $2",
                    [pruned.seq // ERA, pruned.seq],
                ),
                (_SET, ("pruned", _json(pruned))),
            ]
        )

    async def forget_batches(self, through: int) -> None:
        await self.db.write([("DELETE FROM audit_batches WHERE block <= $1", [through])])

    async def archived_ids(self, events: Sequence[Recorded]) -> set[str]:
        """At least those ids of these events that are in the archive."""
        rows = await self.db.read(
            "SELECT DISTINCT block FROM audit_batches "
            "WHERE batch IN (SELECT value FROM json_each($1))",
            _json(batches_of(events)),
        )
        ids: set[str] = set()
        for (first,) in rows:
            block = await self.block_at(first)
            try:
                ids.update(event.id for event in (block.decode() if block else ()))
            except ArchiveError:
                continue  # better a repeat than a stop
        return ids

    async def block_at(self, seq: int) -> Block | None:
        """The last block that starts at or before `seq`."""
        rows = await self.db.read(
            f"{_BLOCKS} WHERE first_seq <= $1 ORDER BY first_seq DESC LIMIT 1", seq
        )
        return Block(*rows[0]) if rows else None

    async def last_sealed_before(self, milliseconds: int, after: int) -> Block | None:
        """Among the next page of blocks."""
        rows = await self.db.read(
            "SELECT max(first_seq) FROM audit_blocks WHERE first_seq > $1 AND sealed < $2 "
            "AND first_seq < $3 + (SELECT min(first_seq) FROM audit_blocks WHERE first_seq > $1)",
            *(after, milliseconds, _PAGE),
        )
        return await self.block_at(rows[0][0]) if rows[0][0] else None

    async def _page(self, firsts: Sequence[int]) -> list[Block]:
        places = ", ".join(f"${n}" for n in range(1, len(firsts) + 1))
        rows = await self.db.read(f"{_BLOCKS} WHERE first_seq IN ({places})", *firsts)
        found = {row[0]: Block(*row) for row in rows}
        return [found[first] for first in firsts if first in found]

    async def _load(self, firsts: Sequence[int]) -> AsyncGenerator[Block, None]:
        for index in range(0, len(firsts), 16):
            for block in await self._page(firsts[index : index + 16]):
                yield block

    async def _first_of(self, seq: int) -> int:
        rows = await self.db.read(
            "SELECT max(first_seq) FROM audit_blocks WHERE first_seq <= $1", seq
        )
        return int(rows[0][0] or 0)

    async def _marked(self, name: str, low: int, high: int) -> list[int]:
        high = await self._first_of(high)
        low = max(low, (await self.start()).seq)
        rows = await self.db.read(_MARKED, mark(name), low // ERA, high // ERA)
        return [first for (first,) in rows if low <= first <= high]

    async def forward(self, after: int, name: str | None = None) -> AsyncGenerator[Block, None]:
        """Blocks from the one that holds `after + 1`; with a trace id or user, only theirs."""
        low = await self._first_of(after + 1)
        if name is not None:
            async for block in self._load(await self._marked(name, low, END)):
                yield block
            return
        sql = "SELECT first_seq FROM audit_blocks WHERE first_seq >= $1 ORDER BY 1 LIMIT 256"
        while firsts := [row[0] for row in await self.db.read(sql, low)]:
            async for block in self._load(firsts):
                yield block
            low = firsts[-1] + 1

    async def backward(self, before: int, name: str | None = None) -> AsyncGenerator[Block, None]:
        if name is not None:
            async for block in self._load((await self._marked(name, 0, before - 1))[::-1]):
                yield block
            return
        sql = "SELECT first_seq FROM audit_blocks WHERE first_seq < $1 ORDER BY 1 DESC LIMIT 256"
        while firsts := [row[0] for row in await self.db.read(sql, before)]:
            async for block in self._load(firsts):
                yield block
            before = firsts[-1]

    async def matching(
        self, words: list[bytes], before: int, name: str | None = None
    ) -> AsyncGenerator[Block | int, None]:
        """Newest first, blocks with all the words in one event, and now and then the seq above
        which all has been searched."""
        allowed = None if name is None else set(await self._marked(name, 0, before - 1))
        floor, high = (await self.start()).seq, await self._first_of(before - 1)
        size = _PAGE  # small at first, since common words are found at once
        while high > floor:
            rows = await self.db.read(
                "SELECT block, CAST(texts AS BLOB) FROM audit_texts "
                "WHERE block <= $1 AND block > $2 AND instr(texts, $3) > 0 ORDER BY block DESC",
                *(high, high - size, words[0]),
            )
            firsts = [
                first
                for first, texts in rows
                if (allowed is None or first in allowed) and text.any_entry_has(texts, words)
            ]
            async for block in self._load(firsts):
                yield block
            high -= size
            size = min(size * 2, _SEARCH_PAGE)
            if high > floor:
                yield high + 1

    async def indexed(self, first_seq: int, marks: set[int]) -> tuple[bytes | None, int]:
        """A block's search text, and how many of these marks lead to it."""
        rows = await self.db.read(
            "SELECT (SELECT CAST(texts AS BLOB) FROM audit_texts WHERE block = $1), count(*) "
            "FROM audit_marks WHERE era = $2 AND block = $1 "
            "AND mark IN (SELECT CAST(value AS INTEGER) FROM json_each($3))",
            *(first_seq, first_seq // ERA, _json(marks)),
        )
        return rows[0][0], rows[0][1]
