"""Keeps the ledger's high-water marks in JetStream, where a loss in Redis cannot take them."""

import asyncio
import contextlib

from reachbus.bus import subjects
from reachbus.bus.connection import Connection
from reachbus.identity.streams import stored_marks
from reachbus.ledger.client import Ledger

_EVERY_SECONDS = 0.25


class Marks:
    def __init__(self, connection: Connection, ledger: Ledger) -> None:
        self._connection = connection
        self._ledger = ledger
        self._stored = 0

    async def __aenter__(self) -> None:
        """Before the first batch, so that no work begins on a ledger that is behind."""
        await self._connection.listen(subjects.MARKS, lambda _s, _r, data, _h: self._hear(data))
        for mark in await stored_marks(self._connection):
            self._hear(mark)
        self._storing = asyncio.create_task(self._keep_storing())

    async def __aexit__(self, *_: object) -> None:
        self._storing.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._store(), 1)

    def _hear(self, mark: bytes) -> None:
        gateway, number = mark.decode().split()
        self._ledger.witness(gateway, int(number))

    async def _store(self) -> None:
        if (mark := self._ledger.mark) > self._stored:
            await self._connection.store(subjects.MARKS, f"{self._ledger.id} {mark}".encode())
            self._stored = mark

    async def _keep_storing(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            await self._store()
