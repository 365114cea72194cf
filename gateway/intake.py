"""Reads every outbox. The sender is whoever owns the stream that a message came from."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import structlog

from reachbus.bus import requests, subjects
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_REQUESTS, too_deep
from reachbus.bus.puller import Message, Puller
from reachbus.gateway import commands
from reachbus.gateway.admission import actions, files, messages, scratch
from reachbus.gateway.admission.envelope import refuse
from reachbus.gateway.core import Core
from reachbus.gateway.courier import answer

# Messages of one principal in hand at a time, which bounds how long it can keep others waiting.
_WINDOW = 8
_log = structlog.get_logger()
_decode_many = msgspec.json.Decoder(list[requests.AnyRequest] | requests.AnyRequest).decode
_decode_one = msgspec.json.Decoder(requests.AnyRequest).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_ID = re.compile(rb'"id"\s*:\s*"([ !#-\[\]-~]{1,256})"')
_REPLY = re.compile(rb'"reply"\s*:\s*"([A-Za-z0-9_-]{1,64})"')

# Each returns "stale" if the ledger has a newer configuration than it went by.
_HANDLERS: dict[type, Callable[[Core, str, Any], Awaitable[Any]]] = {
    requests.Call: actions.call,
    requests.Notify: actions.notify,
    requests.Confirm: actions.confirm,
    requests.Job: actions.job,
    requests.Send: messages.send,
    requests.Done: messages.done,
    requests.Resume: messages.resume,
    requests.Note: scratch.note,
    requests.Step: scratch.step,
    requests.Shared: scratch.shared,
    requests.PutFile: files.put,
    requests.GetFile: files.get,
    requests.Command: commands.accept,
}


class Intake:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._outboxes: dict[str, _Outbox] = {}

    async def follow_config(self) -> None:
        wanted = {*self._core.rules.principals, subjects.OPERATOR, subjects.ARBITER}
        for name in self._outboxes.keys() - wanted:
            await self._outboxes.pop(name).puller.stop()
        for name in wanted - self._outboxes.keys():
            self._outboxes[name] = _Outbox(self._core, name)
            await self._outboxes[name].puller.start()

    async def stop(self) -> None:
        for outbox in self._outboxes.values():
            await outbox.puller.stop()


class _Outbox:
    def __init__(self, core: Core, sender: str) -> None:
        self._core = core
        self._sender = sender
        self.puller = Puller(
            core.connection, subjects.outbox_stream(sender), _WINDOW, self._receive
        )

    def _receive(self, message: Message) -> None:
        self._core.spawn(self._take(message))

    async def _take(self, message: Message) -> None:
        ledger, found = self._core.ledger, _read(message.data)
        kinds, refusals = set(map(type, found)), ledger.refusals
        try:
            if len(found) == 1:
                await self._admit(found[0])
            elif kinds == {requests.Done}:
                await self._close_deliveries(found)
            else:
                await asyncio.gather(*map(self._admit, found))
            # A refusal is not remembered for long, so what was refused must not come again.
            may_refuse = ledger.refusals != refusals or requests.Command in kinds
            (self.puller.ack if may_refuse else self.puller.ack_soon)(message)
        finally:
            self.puller.release()

    async def _close_deliveries(self, found: list[requests.Done]) -> None:
        """Without a task for each. It is safe to admit them all again, the slow way."""
        with contextlib.suppress(Exception):
            outcomes = [messages.done(self._core, self._sender, request) for request in found]
            if "stale" not in [await outcome for outcome in outcomes]:
                return
        await asyncio.gather(*map(self._admit, found))

    async def _admit(self, request: requests.Request | tuple[requests.Request, ReachError]) -> None:
        core, sender = self._core, self._sender
        if isinstance(request, tuple):
            await refuse(core, sender, *request)
            return
        try:
            try:
                version = core.rules.version
                while await _HANDLERS[type(request)](core, sender, request) == "stale":
                    await core.reload(beyond=version)
                    version = core.rules.version
            except ReachError as error:
                await refuse(core, sender, request, error)
        except Exception:
            _log.exception("admission.fault", sender=sender, request=request.id)
            message = "The gateway met a fault of its own with this request; see its log."
            answer(core, sender, request, error=ReachError("unknown", message))


def _read(data: bytes) -> list[Any]:
    """Each request, or in its place what can be made of it and why it is refused."""
    decoded: Any
    try:
        decoded = _decode_many(data)
    except (ValueError, RecursionError):
        try:
            parts = _split(data)
        except (ValueError, RecursionError):
            return [_read_one(data)]
        if len(parts) <= MAX_REQUESTS:
            return [_read_one(bytes(part)) for part in parts]
        decoded = parts
    found = decoded if isinstance(decoded, list) else [decoded]
    if len(found) > MAX_REQUESTS:
        error = ReachError("too_large", f"A message holds at most {MAX_REQUESTS} requests.")
        return [(_salvage(data), error)]
    return [request if request.id else (_salvage(data), _no_id()) for request in found]


def _read_one(data: bytes) -> Any:
    try:
        request = _decode_one(data)
    except RecursionError:
        return _salvage(data), too_deep()
    except ValueError as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:500]
        return _salvage(data), ReachError("invalid", f"This is not a request: {cause}")
    return request if request.id else (_salvage(data), _no_id())


def _no_id() -> ReachError:
    return ReachError("invalid", "A request needs an `id`.")


def _salvage(data: bytes) -> requests.Request:
    """Enough to address a refusal. Failing that, all the sender's processes hear it."""
    id, reply = _ID.search(data), _REPLY.search(data)
    return requests.Request(
        id=id[1].decode() if id else "",
        reply=reply[1].decode() if reply else subjects.EVERY_PROCESS,
    )
