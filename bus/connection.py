"""One connection to NATS, with a fast path for JetStream traffic.

nats-py gives each subscription a queue and a task, and decodes every subject and header on the way.
That is slow, and bytes that are not UTF-8 end its read loop, which any agent could use to stop a
gateway. `listen` therefore takes messages straight from its parser and decodes nothing.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import nats.errors
from nats.aio.client import Client

from reachbus.bus.errors import ReachError

Listener = Callable[[bytes, bytes, bytes, bytes], None]  # subject, reply subject, data, headers

_CONNECT_SECONDS = 10
_RESEND_AFTER = 2.0  # without an answer
_RETRY_AFTER = 0.25  # after a refusal: the stream is full, or has no leader
_log = logging.getLogger("reachbus.bus")


class _Client(Client):
    def __init__(self) -> None:
        super().__init__()
        self.listeners: dict[int, Listener] = {}

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        listener = self.listeners.get(sid)
        if listener is None:
            await super()._process_msg(sid, subject, reply, data, headers)
            return
        try:
            listener(subject, reply, data, headers or b"")
        except Exception:
            _log.exception("a message could not be handled")


@dataclass(slots=True)
class _Unconfirmed:
    subject: str
    data: bytes
    headers: dict[str, str] | None
    stored: asyncio.Future[None]
    resend_at: float


class Connection:
    def __init__(self) -> None:
        self.nc = _Client()
        self._loop = asyncio.get_running_loop()
        # Set, to the reason, once the connection has ended for good.
        self.ended: asyncio.Future[ReachError] = self._loop.create_future()
        self.on_reconnect: list[Callable[[], None]] = [self._resend_all]
        self._queue: list[tuple[str, bytes, str, dict[str, str] | None]] = []
        self._queued = asyncio.Event()
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        self._numbers = itertools.count()
        self._ack_prefix = f"_INBOX.{secrets.token_hex(8)}."
        self._tasks: list[asyncio.Task[None]] = []

    async def listen(self, subject: str, listener: Listener) -> Callable[[], None]:
        """Subscribe, and return the function that ends the subscription."""
        subscription = await self.nc.subscribe(subject)
        self.nc.listeners[subscription._id] = listener

        def stop() -> None:
            del self.nc.listeners[subscription._id]
            self._tasks.append(task := asyncio.create_task(unsubscribe()))
            task.add_done_callback(self._tasks.remove)

        async def unsubscribe() -> None:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

        return stop

    def send(
        self,
        subject: str,
        data: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Publish at most once. Nothing is kept while the broker is away."""
        self._queue.append((subject, data, reply, headers))
        self._queued.set()

    def store(self, subject: str, data: bytes, id: str | None = None) -> asyncio.Future[None]:
        """Publish again and again until a stream has the message, or the future is cancelled."""
        number, stored = next(self._numbers), self._loop.create_future()
        headers = {"Nats-Msg-Id": id} if id else None
        self._unconfirmed[number] = _Unconfirmed(
            subject, data, headers, stored, self._loop.time() + _RESEND_AFTER
        )
        self.send(subject, data, f"{self._ack_prefix}{number}", headers)
        return stored

    def abandon(self, is_gone: Callable[[str], bool]) -> None:
        """Count as stored the messages on subjects whose streams were removed."""
        for message in self._unconfirmed.values():
            if is_gone(message.subject) and not message.stored.done():
                message.stored.set_result(None)

    async def close(self) -> None:
        await self._write_queue()
        for task in self._tasks:
            task.cancel()
        self._end(ReachError("unavailable", "The connection is closed."))
        with contextlib.suppress(nats.errors.Error, OSError):
            await self.nc.close()

    def _confirm(self, subject: bytes, _reply: bytes, data: bytes, _headers: bytes) -> None:
        number = int(subject[len(self._ack_prefix) :])
        message = self._unconfirmed.get(number)
        if message is None:
            return
        if not data or b'"error"' in data:
            message.resend_at = self._loop.time() + _RETRY_AFTER
            return
        del self._unconfirmed[number]
        if not message.stored.done():
            message.stored.set_result(None)

    def _resend_all(self) -> None:
        self._resend(float("inf"))

    def _resend(self, due: float) -> None:
        for number, message in list(self._unconfirmed.items()):
            if message.stored.done():
                del self._unconfirmed[number]
            elif message.resend_at <= due:
                message.resend_at = self._loop.time() + _RESEND_AFTER
                reply = f"{self._ack_prefix}{number}"
                self.send(message.subject, message.data, reply, message.headers)

    async def _keep_resending(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_AFTER)
            self._resend(self._loop.time())

    async def _keep_writing(self) -> None:
        while True:
            await self._queued.wait()
            self._queued.clear()
            await self._write_queue()

    async def _write_queue(self) -> None:
        queue, self._queue = self._queue, []
        if not self.nc.is_connected:
            return
        for message in queue:
            try:
                await self.nc.publish(*message)
            except nats.errors.Error as error:
                _log.warning("a message to %s was not sent: %s", message[0], error)

    def _end(self, reason: ReachError) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    async def _on_error(self, error: Exception | None) -> None:
        if "authorization violation" in str(error).lower() or isinstance(
            error, nats.errors.AuthorizationError
        ):
            self._end(
                ReachError(
                    "denied",
                    "The broker refused this key. The principal was removed or its key was "
                    "rotated; get a new file with `reach creds NAME`.",
                )
            )

    async def _on_close(self) -> None:
        await self._on_error(self.nc.last_error)
        self._end(ReachError("unavailable", f"The broker hung up: {self.nc.last_error}"))

    async def _on_reconnect(self) -> None:
        for callback in self.on_reconnect:
            callback()


async def connect(servers: list[str], seed: str, *, name: str, ca: str | None = None) -> Connection:
    connection = Connection()
    connecting = asyncio.create_task(
        connection.nc.connect(
            servers,
            name=name,
            nkeys_seed_str=seed,
            tls=ssl.create_default_context(cadata=ca) if ca else None,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.2,  # type: ignore[arg-type]
            ping_interval=5,
            skip_subject_validation=True,
            error_cb=connection._on_error,
            closed_cb=connection._on_close,
            reconnected_cb=connection._on_reconnect,
        )
    )
    try:
        # nats-py would try a wrong key or a dead address for ever.
        await asyncio.wait(
            list[asyncio.Future[Any]]([connecting, connection.ended]),
            timeout=_CONNECT_SECONDS,
            return_when=asyncio.FIRST_COMPLETED,
        )
    finally:
        connected = not connecting.cancel()
    if not connected:
        if connection.ended.done():
            raise connection.ended.result()
        raise ReachError("unavailable", "The broker does not answer. Is `reach up` running?")
    connecting.result()
    await connection.listen(f"{connection._ack_prefix}*", connection._confirm)
    connection._tasks += map(
        asyncio.create_task, (connection._keep_writing(), connection._keep_resending())
    )
    return connection
