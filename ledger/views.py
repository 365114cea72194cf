"""Reads the ledger without changing it."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from reachbus.ledger.client import Ledger
from reachbus.ledger.records import Action, Place, Round, State, StoredFile

_Record = TypeVar("_Record")


class Views:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._redis: Any = ledger.redis

    async def place(self, delivery: str) -> Place | None:
        found = await self._ledger.run("context", {"delivery": delivery})
        return msgspec.convert(found, Place) if found else None

    async def action(self, id: str) -> Action | None:
        return next(iter(await self.actions([id])), None)

    async def actions(self, ids: Iterable[str]) -> list[Action]:
        return await self._records((f"action:{id}" for id in ids), Action)

    async def action_ids(self, state: State, limit: int, offset: int = 0) -> list[str]:
        """Newest first."""
        ids = await self._redis.zrange(f"actions:{state}", offset, offset + limit - 1, desc=True)
        return [id.decode() for id in ids]

    async def count_actions(self, states: Iterable[State]) -> dict[State, int]:
        return {state: await self._redis.zcard(f"actions:{state}") for state in states}

    async def trace_actions(self, trace: str) -> list[Action]:
        found = await self.actions(await self._ledger.run("trace_actions", {"trace": trace}))
        return [action for action in found if action.trace == trace]

    async def originator(self, trace: str) -> str | None:
        found = await self._records([f"trace:{trace}"], dict)
        return found[0]["user"] if found else None

    async def origin(self, trace: str) -> Any:
        """The body or arguments of the trace's first message."""
        return msgspec.json.decode(await self._ledger.run("origin", {"trace": trace}))

    async def dead_letters(self, limit: int) -> list[dict[str, Any]]:
        letters = []
        async for _, packed in self._redis.hscan_iter("letters", count=1000):
            letters.append(msgspec.msgpack.decode(packed))
            if len(letters) == limit:
                break
        return sorted(letters, key=lambda letter: letter["time"])

    async def count_dead_letters(self) -> int:
        return int(await self._redis.hlen("letters"))

    async def rounds(self) -> list[Round]:
        keys = await self._redis.hvals("rounds")
        return await self._records((f"round:{key.decode()}" for key in keys), Round)

    async def round(self, id: str) -> Round | None:
        key = await self._redis.hget("rounds", id)
        return next(
            iter(await self._records([f"round:{key.decode()}"] if key else [], Round)), None
        )

    async def paused(self) -> set[str]:
        packed = await self._redis.get("paused")
        return set(msgspec.msgpack.decode(packed)) if packed else set()

    async def open_breakers(self, tools: list[str]) -> list[bool]:
        packed = await self._redis.mget([f"breaker:{tool}" for tool in tools]) if tools else []
        return [
            bool(record) and "open_until" in msgspec.msgpack.decode(record) for record in packed
        ]

    async def backlogs(self, agents: list[str]) -> list[int]:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for agent in agents:
                pipeline.scard(f"inbox:{agent}")
            return list(await pipeline.execute())

    async def present(self, roll_call: str) -> list[dict[str, Any]]:
        return list(map(msgspec.json.decode, await self._redis.hvals(f"present:{roll_call}")))

    async def file(self, id: str) -> StoredFile | None:
        packed = await self._redis.hget(f"file:{id}", "record")
        file = msgspec.msgpack.decode(packed, type=StoredFile) if packed else None
        return file if file and file.stored == file.chunks else None

    async def chunk(self, id: str, index: int) -> bytes | None:
        chunk: bytes | None = await self._redis.hget(f"file:{id}", str(index))
        return chunk

    async def files(self, trace: str) -> list[StoredFile]:
        found = await self._ledger.run("list_files", {"trace": trace})
        return msgspec.convert(found, list[StoredFile])

    async def _records(self, keys: Iterable[str], type: type[_Record]) -> list[_Record]:
        keys = list(keys)
        packed = await self._redis.mget(keys) if keys else []
        return [msgspec.msgpack.decode(record, type=type) for record in packed if record]
