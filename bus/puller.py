"""Reads a stream's consumer through standing pull requests."""

import asyncio
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from reachbus.bus import subjects
from reachbus.bus.connection import Connection

_OVERLAP_SECONDS = 0.25  # so that there is no moment without a pull
_RETRY_SECONDS = 0.2
_ACK_SECONDS = 0.05


@dataclass(slots=True)
class Message:
    data: bytes
    reply: str  # the subject that acknowledges it

    @property
    def sequence(self) -> str:
        return self.reply.split(".")[-4]

    @property
    def redelivered(self) -> bool:
        return self.reply.split(".")[-5] != "1"


class Puller:
    """Keeps up to `window` messages with the receiver, which calls `release` to make room.

    The broker does not reliably say when a pull has ended, so we count what we asked for, and
    start the count afresh whenever a pull may have expired or been lost.
    """

    def __init__(
        self,
        connection: Connection,
        stream: str,
        window: int,
        on_message: Callable[[Message], None],
        pull_seconds: float = 10,
    ) -> None:
        self._connection = connection
        self._subject = subjects.pull(stream)
        self._address = f"_INBOX.{secrets.token_hex(8)}"
        self._window = window
        self._on_message = on_message
        self._pull_seconds = pull_seconds
        self.places_per_message = 1  # what the next ones are likely to take, with `reclaim`
        self._to_ack: list[Message] = []
        self._held = 0
        self._asked = 0
        self._timer: asyncio.TimerHandle | None = None
        self._unsubscribe: Callable[[], None] | None = None
        self._loop = asyncio.get_running_loop()

    async def start(self) -> None:
        self._unsubscribe = await self._connection.listen(self._address, self._receive)
        self._connection.on_reconnect.append(self._start_afresh)
        self._start_afresh()

    async def stop(self) -> None:
        """Ask for nothing more. What the receiver holds can still be acknowledged."""
        if self._unsubscribe:
            self._unsubscribe()
            self._unsubscribe = None
            self._connection.on_reconnect.remove(self._start_afresh)
        if self._timer:
            self._timer.cancel()
        self._ack_gathered(None)

    def ack(self, message: Message) -> None:
        self._connection.send(message.reply)

    def ack_soon(self, message: Message) -> None:
        """Within 0.1 s. nats-server rewrites a stream's files whenever it falls empty, which costs
        more than a message does, so the latest one stays there for as long as others follow.
        """
        if not self._unsubscribe:
            self.ack(message)
            return
        if not self._to_ack:
            self._loop.call_later(_ACK_SECONDS, self._ack_gathered, message)
        self._to_ack.append(message)

    def _ack_gathered(self, latest_before: Message | None) -> None:
        gathered, self._to_ack = self._to_ack, []
        if gathered and gathered[-1] is not latest_before:
            self.ack_soon(gathered.pop())
        for message in gathered:
            self.ack(message)

    def extend(self, message: Message) -> None:
        """Restart the message's acknowledgement wait."""
        self._connection.send(message.reply, b"+WPI")

    def give_back(self, message: Message) -> None:
        self._connection.send(message.reply, b"-NAK")

    def release(self) -> None:
        self._held -= 1
        self._top_up()

    def reclaim(self, places: int = 1) -> None:
        """Take places beyond the one that each message gets on arrival."""
        self._held += places

    def _receive(self, _subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # Headers are the sender's to choose; only the broker can set this reply subject.
        if reply.startswith(b"$JS.ACK."):
            self._asked = max(self._asked - 1, 0)
            self._held += 1
            self._on_message(Message(data, reply.decode()))
            if not self._asked:  # it took fewer places than expected
                self._top_up()
        elif self._timer and b" 408 " not in headers:
            # Any status but a time-out: the consumer is not there yet, or its leader has changed.
            self._renew_in(min(self._timer.when() - self._loop.time(), _RETRY_SECONDS))

    def _start_afresh(self) -> None:
        self._asked = 0
        self._renew_in(self._pull_seconds)
        self._top_up()

    def _renew_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._start_afresh)

    def _top_up(self) -> None:
        room = math.ceil((self._window - self._held) / self.places_per_message) - self._asked
        if room > 0 and self._unsubscribe and self._timer and room >= self._asked:
            self._asked += room
            # Every pull ends with the count that it belongs to.
            left = max(self._timer.when() - self._loop.time(), 0) + _OVERLAP_SECONDS
            request = b'{"batch":%d,"expires":%d}' % (room, left * 1e9)
            self._connection.send(self._subject, request, self._address)
