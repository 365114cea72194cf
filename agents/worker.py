"""Takes deliveries from an agent's inbox through their handlers, and acknowledges them."""

import asyncio
import logging
import os
import socket
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import get_args

import msgspec

from reachbus.agents.bundles import Carrier, Pace
from reachbus.agents.context import Context
from reachbus.agents.encoding import encode
from reachbus.agents.handlers import Handler
from reachbus.agents.slots import Slot
from reachbus.bus import subjects
from reachbus.bus.errors import Code, Failure, ReachError
from reachbus.bus.link import Link
from reachbus.bus.puller import Message, Puller
from reachbus.bus.replies import Delivery, Result
from reachbus.bus.requests import Command, Done, Resume

_RETRY_PAUSES = (0.1, 0.4)  # before a handler that raised is run again
_LATE_SECONDS = 2  # an older delivery may have been cancelled while nobody listened
# Under the acknowledgement wait, so that a dead replica's pull cannot take a message twice.
_PULL_SECONDS = 4
_REMEMBERED_CLOSED = 10_000
_STAGGER_SECONDS = 0.02
_log = logging.getLogger("reachbus.agents")
_decode_deliveries = msgspec.json.Decoder(Delivery | list[Delivery]).decode


@dataclass(slots=True)
class _Open:
    carrier: Carrier
    slot: Slot
    task: asyncio.Task[None]


class Worker:
    def __init__(self, link: Link, handlers: dict[str, Handler]) -> None:
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._handlers = handlers
        self._places = {each: asyncio.Semaphore(each.concurrency) for each in handlers.values()}
        self._no_handler = asyncio.Semaphore(64)
        window = sum(each.concurrency for each in handlers.values())
        self._pace = Pace(min(each.concurrency for each in handlers.values()))
        stream = subjects.inbox_stream(link.principal)
        self._puller = Puller(link.connection, stream, window, self._receive, _PULL_SECONDS)
        self._open: dict[str, _Open] = {}
        self._closed: dict[str, None] = {}
        self._has_let_go = False  # of all that is open, which others will now get
        self._start_listening()
        link.on_announcement = self._hear
        link.connection.on_reconnect.append(self._start_listening)

    def _start_listening(self) -> None:
        self._listening_since = time.time()

    async def run(self, grace: float) -> None:
        await self._puller.start()
        heartbeat = asyncio.create_task(self._keep_extending())
        try:
            raise await asyncio.shield(self._link.connection.ended)
        except asyncio.CancelledError:
            await self._drain(grace)
            raise
        finally:
            self._has_let_go = True
            await self._puller.stop()
            heartbeat.cancel()
            for each in self._open.values():
                each.task.cancel()

    async def _keep_extending(self) -> None:
        while True:
            await asyncio.sleep(subjects.INBOX_ACK_WAIT / 3)
            for carrier in {each.carrier for each in self._open.values()}:
                self._puller.extend(carrier.message)

    async def _drain(self, grace: float) -> None:
        await self._puller.stop()
        deadline = time.monotonic() + grace
        # A handler that only waits may be about to go on, but is cheap to replay.
        while time.monotonic() < deadline and (
            working := [each.task for each in self._open.values() if each.slot.is_held]
        ):
            await asyncio.wait(working, timeout=0.1)
        for id, each in list(self._open.items()):
            if each.task.cancel():
                self._link.post(Resume(delivery=id, after="released"), each.carrier.give_one_back)

    def _hear(self, announcement: Result) -> None:
        if announcement.roll_call:
            facts = {"host": socket.gethostname(), "pid": os.getpid(), "handling": len(self._open)}
            params = facts | {"roll_call": announcement.roll_call}
            self._link.post(Command(name="present", params=params))
        for id in announcement.closed or ():
            if each := self._open.get(id):
                each.task.cancel()
                self._finish(id)
            else:
                self._closed[id] = None
                if len(self._closed) > _REMEMBERED_CLOSED:
                    del self._closed[next(iter(self._closed))]

    def _receive(self, message: Message) -> None:
        decoded = _decode_deliveries(message.data)
        deliveries = decoded if isinstance(decoded, list) else [decoded]
        self._puller.reclaim(len(deliveries) - 1)
        self._puller.places_per_message = len(deliveries)
        carrier, redelivered = Carrier(self._puller, message, len(deliveries)), message.redelivered
        for position, delivery in enumerate(deliveries):
            if earlier := self._open.get(delivery.id):
                self._puller.release()
                before = earlier.carrier
                if before is carrier or before.message.sequence != message.sequence:  # a copy
                    before.finish_one()
                earlier.carrier = carrier
                continue
            handler = self._handlers.get(delivery.topic) or self._by_glob(delivery.topic)
            slot = Slot(self._places[handler] if handler else self._no_handler, self._puller)
            # One after another, so that one which kills the process does not drag its bundle along.
            pause = position * _STAGGER_SECONDS if redelivered else None
            task = self._loop.create_task(self._handle(delivery, pause, handler, slot))
            task.add_done_callback(partial(_end, slot))
            self._open[delivery.id] = _Open(carrier, slot, task)

    def _by_glob(self, topic: str) -> Handler | None:
        return next(
            (each for glob, each in self._handlers.items() if fnmatchcase(topic, glob)), None
        )

    def _finish(self, id: str) -> None:
        if each := self._open.pop(id, None):
            each.carrier.finish_one()

    async def _handle(
        self, delivery: Delivery, pause: float | None, handler: Handler | None, slot: Slot
    ) -> None:
        """Only what is delivered again has a `pause`."""
        await slot.take()
        try:
            is_open = await self._is_open(delivery, pause)
        except ReachError:
            del self._open[delivery.id]  # unacknowledged, so it comes again
            return
        done = await self._outcome(delivery, handler, slot) if is_open else None
        if done is None:
            self._finish(delivery.id)
        else:
            done.delivery, done.bundle = delivery.id, self._pace.count_and_offer()
            self._link.post(done, partial(self._finish, delivery.id))

    async def _is_open(self, delivery: Delivery, pause: float | None) -> bool:
        if delivery.id in self._closed:
            return False
        recently = max(time.time() - _LATE_SECONDS, self._listening_since)
        if pause is None and delivery.sent > recently:
            return True
        await asyncio.sleep(pause or 0)
        request = Resume(delivery=delivery.id, after="delay" if pause is None else "crashed")
        return bytes((await self._link.request(request)).value) == b"true"

    async def _outcome(
        self, delivery: Delivery, handler: Handler | None, slot: Slot
    ) -> Done | None:
        """Nothing, if the handler has relayed."""
        if handler is None:
            message = f"{self._link.principal} has no handler for {delivery.topic}."
            return Done(error=Failure("not_found", message), crashed=True)
        for pause in (*_RETRY_PAUSES, None):
            context = Context(self._link, delivery, slot, self._pace)
            try:
                value = await handler.function(context, handler.read(delivery.body))
                return None if context._relayed else Done(body=encode(value))
            except (Exception, asyncio.CancelledError) as error:
                each = self._open.get(delivery.id)
                if each is None or self._has_let_go:
                    raise asyncio.CancelledError from error
                if isinstance(error, asyncio.CancelledError) and each.task.cancelling():
                    del self._open[delivery.id]  # unacknowledged, so it comes again
                    raise
                if refusal := _only_refusal(error):
                    return Done(error=_printable(refusal.failure))
                _log.exception(
                    "%s failed in trace %s",
                    delivery.topic,
                    delivery.trace_id,
                    extra={"trace_id": delivery.trace_id},
                )
                if pause is None or context._relayed:
                    failure = Failure("failed", f"{type(error).__name__}: {error}")
                    return Done(error=_printable(failure), crashed=True)
                await asyncio.sleep(pause)
        raise AssertionError("the last run returns")


def _end(slot: Slot, _task: object) -> None:
    slot.end()


def _only_refusal(error: BaseException) -> ReachError | None:
    """A verb's error, which a replay would only repeat. A task group may have wrapped it."""
    if isinstance(error, ExceptionGroup) and error.split(ReachError)[1] is None:
        return _only_refusal(error.exceptions[0])
    return error if isinstance(error, ReachError) else None


def _printable(failure: Failure) -> Failure:
    message = str(failure.message)[:4000].encode(errors="replace").decode()
    code = failure.code if failure.code in get_args(Code) else "failed"
    return msgspec.structs.replace(failure, code=code, message=message)
