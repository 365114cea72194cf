"""Moves events from the AUDIT stream to the sealer, in batches."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import nats.errors

from reachbus.audit.intake import read_message
from reachbus.audit.policy import Policy
from reachbus.audit.sealer import Sealer
from reachbus.bus.connection import Connection
from reachbus.bus.events import Recorded
from reachbus.bus.puller import Message, Puller
from reachbus.bus.subjects import AUDIT_STREAM

_WINDOW = 512  # messages
_SMALL_WINDOW = 32  # at first, and while messages are large
_WINDOW_BYTES = 32 << 20
_BATCH_BYTES = 2 << 20
_PAUSE = 0.15  # between commits, unless a reader waits or the batch is full
_CATCH_UP_SECONDS = 2.0


class Feed:
    def __init__(
        self,
        connection: Connection,
        sealer: Sealer,
        policy: Policy,
        folder: Path,
        on_sealed: Callable[[list[Recorded]], None] | None,
    ) -> None:
        self._connection = connection
        self._sealer = sealer
        self._policy = policy
        self._folder = folder
        self._on_sealed = on_sealed
        self._puller = Puller(connection, AUDIT_STREAM, _WINDOW, self._receive)
        self._window = _WINDOW
        self._resize(_SMALL_WINDOW)
        self._waiting: list[Message] = []
        self._waiting_bytes = 0
        self._arrived = asyncio.Event()
        self._hurry = asyncio.Event()
        self._committed = asyncio.Event()  # replaced each time that it is set
        self._readers = 0
        self._committing: asyncio.Task[None] | None = None

    def _receive(self, message: Message) -> None:
        self._waiting.append(message)
        self._waiting_bytes += len(message.data)
        self._arrived.set()
        if self._batch_is_full():
            self._hurry.set()

    def _batch_is_full(self) -> bool:
        return len(self._waiting) >= self._window // 2 or self._waiting_bytes >= _BATCH_BYTES

    def _resize(self, window: int) -> None:
        """The puller counts messages, so we bound memory by keeping some of its places."""
        self._puller.reclaim(max(self._window - window, 0))
        for _ in range(window - self._window):
            self._puller.release()
        self._window = window

    async def run(self) -> None:
        await self._puller.start()
        try:
            while True:
                await self._arrived.wait()
                self._committing = asyncio.create_task(self._commit())
                await asyncio.shield(self._committing)
                if not self._readers:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_PAUSE):
                            await self._hurry.wait()
        finally:
            await self._puller.stop()

    async def finish(self) -> None:
        """After `run`: archive what we hold, or else return it for the next sealer."""
        try:
            if self._committing:
                await self._committing
            while self._waiting:
                await self._commit()
        finally:
            for message in self._waiting:
                self._puller.give_back(message)

    async def _commit(self) -> None:
        count = size = 0
        while count < len(self._waiting) and size < _BATCH_BYTES:
            size += len(self._waiting[count].data)
            count += 1
        messages = self._waiting[:count]
        events = [e for message in messages for e in read_message(message.data, self._folder)]
        await self._policy.redact(events)
        sealed = await self._sealer.seal(events)
        if self._on_sealed:
            self._on_sealed(sealed)
        del self._waiting[:count]
        self._waiting_bytes -= size
        if not self._waiting:
            self._arrived.clear()
        self._resize(max(min(_WINDOW_BYTES * count // (size + 1), _WINDOW), _SMALL_WINDOW))
        if not self._batch_is_full():
            self._hurry.clear()
        for message in messages:
            self._puller.ack(message)
            self._puller.release()
        self._committed.set()
        self._committed = asyncio.Event()

    async def catch_up(self) -> None:
        """Wait, briefly, until what the stream holds now is in the archive."""
        deadline, target = time.monotonic() + _CATCH_UP_SECONDS, None
        streams = self._connection.nc.jsm(timeout=1)
        self._readers += 1
        try:
            while time.monotonic() < deadline:
                committed = self._committed
                # It is a work queue: an acknowledged message leaves it.
                state = (await streams.stream_info(AUDIT_STREAM)).state
                target = target or state.last_seq
                if not state.messages or state.first_seq > target:
                    return
                self._hurry.set()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(committed.wait(), 0.02)
        except nats.errors.Error:
            return  # what is archived is still worth reading
        finally:
            self._readers -= 1
