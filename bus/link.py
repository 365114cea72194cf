"""A principal's end of the bus: requests into its outbox, results back to this process."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from reachbus.bus import subjects
from reachbus.bus.connection import Connection
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_OUTBOX_MESSAGE, MAX_REQUESTS, pack
from reachbus.bus.replies import Result
from reachbus.bus.requests import Request

_FIRST_REPEAT = 5.0
_LAST_REPEAT = 60.0
_encode = msgspec.json.Encoder().encode
_decode_results = msgspec.json.Decoder(list[Result]).decode

OnWaiting = Callable[[Result], None]


@dataclass(slots=True)
class _Awaited:
    request: bytes
    outcome: asyncio.Future[Result]
    on_waiting: OnWaiting | None
    repeat_at: float
    patience: float = _FIRST_REPEAT
    interim: Result | None = None


class Link:
    """Results are not stored by the broker, so an unanswered request is sent again.

    The ledger knows a repeat by its id, and answers it from the record.
    """

    def __init__(self, connection: Connection, principal: str) -> None:
        self.connection = connection
        self.principal = principal
        self.address = secrets.token_urlsafe(9)
        self.on_announcement: Callable[[Result], None] | None = None
        self._outbox = subjects.outbox(principal)
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._awaited: dict[str, _Awaited] = {}
        self._queue: list[bytes] = []
        self._when_stored: list[Callable[[], None]] = []
        self._queued = asyncio.Event()
        self._idle = asyncio.Event()
        self._cleanups: list[Callable[[], object]] = []

    async def open(self) -> None:
        for address in (self.address, subjects.EVERY_PROCESS):
            subject = subjects.results(self.principal, address)
            self._cleanups.append(await self.connection.listen(subject, self._receive))
        for work in (self._keep_sending(), self._keep_repeating()):
            self._cleanups.append(asyncio.create_task(work).cancel)
        self.connection.on_reconnect.append(self._repeat_all)
        self.connection.ended.add_done_callback(self._on_end)
        self._idle.set()

    async def close(self) -> None:
        if not self.connection.ended.done():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), 5)
        self.connection.on_reconnect.remove(self._repeat_all)
        self.connection.ended.remove_done_callback(self._on_end)
        for cleanup in self._cleanups:
            cleanup()
        self._fail_all(ReachError("unavailable", "The connection is closed."))

    def post(self, request: Request, when_stored: Callable[[], None] | None = None) -> None:
        """Send a request that has no result."""
        self._enqueue(self._number(request))
        if when_stored:
            self._when_stored.append(when_stored)

    async def request(
        self, request: Request, timeout: float | None = None, on_waiting: OnWaiting | None = None
    ) -> Result:
        if self.connection.ended.done():
            raise self.connection.ended.result()
        request.reply = self.address
        encoded = self._number(request)
        awaited = self._awaited[request.id] = _Awaited(
            encoded, self._loop.create_future(), on_waiting, self._loop.time() + _FIRST_REPEAT
        )
        self._enqueue(encoded)
        timer = None if timeout is None else self._loop.call_later(timeout, _give_up, awaited)
        try:
            result = await awaited.outcome
        finally:
            del self._awaited[request.id]
            if timer:
                timer.cancel()
        if result.error:
            raise ReachError.of(result.error)
        return result

    def _number(self, request: Request) -> bytes:
        request.id = f"{self.address}.{next(self._numbers)}"
        try:
            encoded = _encode(request)
        except (TypeError, ValueError) as error:
            raise ReachError("invalid", f"The request cannot be sent as JSON: {error}") from error
        if len(encoded) > MAX_OUTBOX_MESSAGE - 2:
            raise ReachError("too_large", "A message is at most 1 MiB. Send large values as files.")
        return encoded

    def _enqueue(self, encoded: bytes) -> None:
        if not self._queue:
            self._queued.set()
            self._idle.clear()
        self._queue.append(encoded)

    async def _keep_sending(self) -> None:
        """What gathers while one message is on its way travels together in the next."""
        while True:
            await self._queued.wait()
            self._queued.clear()
            queue, self._queue = self._queue, []
            when_stored, self._when_stored = self._when_stored, []
            messages = pack(queue, MAX_OUTBOX_MESSAGE, MAX_REQUESTS)
            for stored in [self.connection.store(self._outbox, data) for data in messages]:
                await stored
            for callback in when_stored:
                callback()
            if not self._queue:
                self._idle.set()

    async def _keep_repeating(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._idle.is_set():  # otherwise the first copies may not even be stored
                self._repeat(self._loop.time())

    def _repeat_all(self) -> None:
        self._repeat(float("inf"))

    def _repeat(self, due: float) -> None:
        for awaited in self._awaited.values():
            if awaited.repeat_at <= due:
                awaited.patience = min(awaited.patience * 2, _LAST_REPEAT)
                awaited.repeat_at = self._loop.time() + awaited.patience
                self._enqueue(awaited.request)

    def _receive(self, _subject: bytes, _reply: bytes, data: bytes, _headers: bytes) -> None:
        for result in _decode_results(data):
            if result.id is None:
                if self.on_announcement:
                    self.on_announcement(result)
            elif (awaited := self._awaited.get(result.id)) and not awaited.outcome.done():
                if result.waiting is None:
                    awaited.outcome.set_result(result)
                    continue
                awaited.interim = result
                if awaited.on_waiting:
                    awaited.on_waiting(result)

    def _on_end(self, ended: asyncio.Future[ReachError]) -> None:
        self._fail_all(ended.result())

    def _fail_all(self, reason: ReachError) -> None:
        for awaited in self._awaited.values():
            if not awaited.outcome.done():
                # The request may be stored, so this must not read as "nothing ran".
                message = f"{reason.message} The request may still be carried out."
                awaited.outcome.set_exception(ReachError("timeout", message))


def _give_up(awaited: _Awaited) -> None:
    if awaited.outcome.done():
        return
    known = awaited.interim or Result()
    state = f" It is waiting for {known.waiting}." if known.waiting else ""
    message = f"No outcome in time.{state} The work goes on."
    awaited.outcome.set_exception(ReachError("timeout", message, known.trace_id, known.action_id))
