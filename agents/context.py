"""What a handler is given: its place in the trace, and verbs that are safe to replay."""

import asyncio
import inspect
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from reachbus.agents.bundles import Pace
from reachbus.agents.encoding import decode, encode, fingerprint
from reachbus.agents.files import Files
from reachbus.agents.shared import SharedValues
from reachbus.agents.slots import Slot
from reachbus.agents.verbs import Verbs
from reachbus.bus import requests, subjects
from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.bus.replies import Delivery, Result

# After these, the call may yet take effect, so an identical one joins it.
_UNSETTLED = ("timeout", "unknown")
_runs = itertools.count()
_step = ContextVar("step", default="")


class Relayed:
    """What `ctx.relay` returns, for the handler to return."""


class Context(Verbs):
    def __init__(self, link: Link, delivery: Delivery, slot: Slot, pace: Pace) -> None:
        self._link = link
        self._delivery = delivery
        self._slot = slot
        self._pace = pace
        self._run = f"{link.address}.{next(_runs)}"
        self._counts: Counter[str] | None = None
        self._unsettled: dict[str, list[str]] = {}
        self._relayed = False
        self._under_way = 0
        self._has_overlapped = False

    @property
    def trace_id(self) -> str:
        return self._delivery.trace_id

    @property
    def user(self) -> str:
        """The trace's originator."""
        return self._delivery.user

    @property
    def chain(self) -> list[str]:
        """The agents so far, this one last."""
        return list(self._delivery.chain)

    @property
    def topic(self) -> str:
        return self._delivery.topic

    @property
    def deadline(self) -> float:
        """When the trace is called off, in seconds since 1970."""
        return self._delivery.deadline

    @property
    def shared(self) -> SharedValues:
        return SharedValues(self)

    @property
    def files(self) -> Files:
        return Files(self, replayable=True)

    async def relay(self, topic: str, body: Any = None, *, to: str | None = None) -> Any:
        """Pass the work on; the last agent's answer goes to the first asker.

        This closes the delivery, so it is the handler's last verb.
        """
        done = requests.Done(topic=topic, body=encode(body), to=to, delivery=self._delivery.id)
        done.bundle = self._pace.count_and_offer()
        await self._link.request(done)
        self._relayed = True
        return Relayed()

    async def step(self, name: str, fn: Callable[[], Awaitable[Any] | Any]) -> Any:
        """The value of `await fn()`, read back from JSON. Replays get the first one recorded."""
        key = self._next_key(fingerprint("step", name))
        recorded = decode((await self._send(requests.Step(key=key))).value)
        if not recorded:
            # A replay skips the verbs inside a recorded step, so they are counted apart.
            outer = _step.set(fingerprint(key))
            try:
                value = fn()
                value = await value if inspect.isawaitable(value) else value
            finally:
                _step.reset(outer)
            recorded = decode((await self._send(requests.Step(key=key, value=encode(value)))).value)
        return recorded[0]

    async def note(self, text: str) -> None:
        """Put the agent's reasoning in the trace."""
        await self._once(requests.Note(text=text))

    async def rollback(self) -> list[dict[str, Any]]:
        """Undo what this agent and those after it did, latest first. The trace goes on."""
        return await self._roll_back(self.trace_id)

    def _next_key(self, kind: str) -> str:
        """Numbered among identical uses only, so that their order among the others is free."""
        kind += _step.get()
        if self._unsettled.get(kind):
            return self._unsettled[kind].pop(0)
        self._counts = self._counts or Counter()
        self._counts[kind] += 1
        return f"{self._delivery.id}.{kind}.{self._counts[kind]}"

    async def _once(
        self,
        request: requests.Request,
        timeout: float | None = None,
        *,
        waits: bool = False,
        on_trace: Callable[[str], None] | None = None,
    ) -> Result:
        if request.key is not None:
            return await self._send_patiently(request, timeout, waits=waits, on_trace=on_trace)
        try:
            kind = fingerprint(request)
        except (TypeError, ValueError) as error:
            raise ReachError("invalid", f"The request cannot be sent as JSON: {error}") from error
        key = request.key = self._next_key(kind)
        try:
            return await self._send_patiently(request, timeout, waits=waits, on_trace=on_trace)
        except (ReachError, asyncio.CancelledError) as error:
            code = error.code if isinstance(error, ReachError) else "timeout"
            if code in _UNSETTLED or (code == "unavailable" and type(request) is requests.Send):
                self._unsettled.setdefault(kind + _step.get(), []).append(key)
            raise

    async def _send_patiently(
        self, request: requests.Request, timeout: float | None, **options: Any
    ) -> Result:
        """A new call may overtake a replay's repeats, if a gateway dies with those in hand.

        It then looks like a change of mind, until the broker has passed them to another gateway.
        """
        self._has_overlapped |= self._under_way > 0
        self._under_way += 1
        try:
            return await self._send(request, timeout, **options)
        except ReachError as error:
            if error.code != "conflict" or error.place or not self._has_overlapped:
                raise
        finally:
            self._under_way -= 1
        await asyncio.sleep(subjects.OUTBOX_ACK_WAIT + 1)
        return await self._send(request, timeout, **options)

    async def _send(
        self,
        request: requests.Request,
        timeout: float | None = None,
        *,
        waits: bool = False,
        on_trace: Callable[[str], None] | None = None,
    ) -> Result:
        request.delivery, request.run, request.step = self._delivery.id, self._run, _step.get()
        request.announce = timeout is not None
        if on_trace:
            on_trace(self.trace_id)
        if waits:
            self._slot.step_aside()

        def on_waiting(interim: Result) -> None:
            nonlocal waits
            if not waits and interim.waiting != "its outcome":
                waits = True
                self._slot.step_aside()

        try:
            result = await self._link.request(request, timeout, on_waiting)
        except asyncio.CancelledError:
            if waits:
                self._slot.stop_waiting()
            raise
        except ReachError:
            if waits:
                await self._slot.come_back()
            raise
        if waits:
            await self._slot.come_back()
        return result
