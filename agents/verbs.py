"""The verbs that clients and handlers share."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from reachbus.agents.encoding import decode, encode
from reachbus.agents.files import Files
from reachbus.agents.results import Broadcast, Job, Outcome
from reachbus.bus import requests
from reachbus.bus.errors import Failure, ReachError
from reachbus.bus.notification import Cell, Notification, Receipt, Table
from reachbus.bus.replies import Result

_T = TypeVar("_T")
_EVENTS_WAIT = 4


class _Gathered(msgspec.Struct):
    replies: dict[str, Any]
    errors: dict[str, Failure]
    missing: list[str]
    complete: bool


def _value(result: Result, kind: type[_T]) -> _T:
    return msgspec.json.decode(result.value, type=kind)


class Verbs(ABC):
    """A `timeout`, in seconds, ends the waiting and not the work. Failures raise `ReachError`."""

    @abstractmethod
    async def _send(
        self,
        request: requests.Request,
        timeout: float | None = None,
        *,
        waits: bool = False,
        on_trace: Callable[[str], None] | None = None,
    ) -> Result:
        """`waits`: the result depends on another agent or a person."""

    @abstractmethod
    async def _once(
        self,
        request: requests.Request,
        timeout: float | None = None,
        *,
        waits: bool = False,
        on_trace: Callable[[str], None] | None = None,
    ) -> Result:
        """The same, for a request that must not take effect again when its handler is replayed."""

    @property
    def files(self) -> Files:
        return Files(self)

    async def call(
        self, tool: str, args: Any = None, *, key: str | None = None, timeout: float | None = None
    ) -> Any:
        """Run a tool and return its result, waiting through approval, contest or long job."""
        request = requests.Call(tool=tool, args=encode({} if args is None else args), key=key)
        return decode((await self._once(request, timeout)).value)

    async def start(
        self, tool: str, args: Any = None, *, key: str | None = None, then: str | None = None
    ) -> Job:
        """Run a tool without waiting. The topic `then` gets the outcome."""
        encoded = encode({} if args is None else args)
        request = requests.Call(tool=tool, args=encoded, key=key, mode="start", then=then)
        result = await self._once(request)
        return Job(self, result.action_id or "", result.trace_id)

    def job(self, id: str) -> Job:
        """A handle on an action, by a job's `id` or an error's `action_id`."""
        return Job(self, id)

    async def propose(
        self,
        tool: str,
        args: Any,
        *,
        score: float = 0,
        reason: str = "",
        key: str | None = None,
        timeout: float | None = None,
    ) -> Outcome:
        """Enter the tool's contest. The winner's call is made."""
        if not isinstance(score, int | float) or not -math.inf < score < math.inf:
            raise ReachError("invalid", f"score: {score!r} is not a finite number.")
        request = requests.Call(tool=tool, args=encode(args), key=key, score=score, reason=reason)
        return await self._contend(request, timeout)

    async def abstain(self, tool: str, args: Any, *, reason: str = "") -> Outcome:
        """Speak in a round without proposing. `args` need only name the resource."""
        request = requests.Call(tool=tool, args=encode(args), reason=reason, stance="abstain")
        return await self._contend(request, None)

    async def veto(self, tool: str, args: Any, *, reason: str = "") -> Outcome:
        """Bar every proposal in the round that has all of these arguments."""
        request = requests.Call(tool=tool, args=encode(args), reason=reason, stance="veto")
        return await self._contend(request, None)

    async def _contend(self, request: requests.Call, timeout: float | None) -> Outcome:
        request.mode = "propose"
        return _value(await self._once(request, timeout, waits=True), Outcome)

    async def notify(
        self,
        channel: str,
        text: str,
        *,
        title: str | None = None,
        to: str | Iterable[str] | None = None,
        files: Iterable[str | Path] = (),
        key: str | None = None,
        figures: dict[str, Cell] | None = None,
        table: Table | dict[str, Any] | None = None,
        links: dict[str, str] | None = None,
        priority: Literal["operation", "notification"] = "notification",
        fallback: str | None = None,
        receipt_within: float | None = None,
        result_of: str | None = None,
        timeout: float | None = None,
    ) -> Receipt:
        """Send to people or systems. `files` are references, or `Path`s to upload."""
        references = [
            file
            if isinstance(file, str)
            else await self.files.put(file.name, await asyncio.to_thread(file.read_bytes), key=key)
            for file in files
        ]
        fields = {
            "text": text,
            "title": title,
            "to": [to] if isinstance(to, str) else list(to or ()),
            "files": references,
            "figures": figures or {},
            "table": table,
            "links": links or {},
            "priority": priority,
            "fallback": fallback,
            "receipt_within": receipt_within,
            "result_of": result_of,
        }
        try:
            message = msgspec.json.decode(encode(fields), type=Notification)
        except msgspec.ValidationError as error:
            raise ReachError("invalid", str(error)) from error
        request = requests.Notify(channel=channel, message=message, key=key)
        return _value(await self._once(request, timeout), Receipt)

    async def confirm(
        self,
        question: str,
        *,
        approvers: Iterable[str],
        channel: str | None = None,
        expires: float | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Ask a person. Raises `expired` if nobody answers, by default within 24 hours."""
        names = [approvers] if isinstance(approvers, str) else list(approvers)
        request = requests.Confirm(
            question=question, approvers=names, channel=channel, expires=expires
        )
        return _value(await self._once(request, timeout, waits=True), bool)

    async def publish(
        self, topic: str, body: Any = None, *, key: str | None = None, deadline: float | None = None
    ) -> None:
        """One copy to every subscribed agent but the sender."""
        await self._once(
            requests.Send(
                verb="publish", topic=topic, body=encode(body), key=key, deadline=deadline
            )
        )

    async def ask(
        self,
        topic: str,
        body: Any = None,
        *,
        to: str | None = None,
        timeout: float | None = None,
        key: str | None = None,
        deadline: float | None = None,
        on_trace: Callable[[str], None] | None = None,
    ) -> Any:
        """Ask one agent, and return its handler's value.

        Where this begins a trace, everything in it is called off after `deadline` seconds.
        `on_trace` hears the trace's id as soon as there is one.
        """
        request = requests.Send(
            verb="ask", topic=topic, body=encode(body), to=to, key=key, deadline=deadline
        )
        return decode((await self._once(request, timeout, waits=True, on_trace=on_trace)).value)

    async def broadcast(
        self,
        topic: str,
        body: Any = None,
        *,
        timeout: float,
        quorum: int | None = None,
        key: str | None = None,
    ) -> Broadcast:
        """Ask every subscriber, until all have answered, `quorum` have replied, or time is up."""
        request = requests.Send(
            verb="broadcast",
            topic=topic,
            body=encode(body),
            timeout=timeout,
            quorum=quorum,
            key=key,
        )
        result = await self._once(request, waits=True)
        heard = _value(result, _Gathered)
        errors = {
            agent: ReachError.of(msgspec.structs.replace(failure, trace_id=result.trace_id))
            for agent, failure in heard.errors.items()
        }
        return Broadcast(heard.replies, errors, heard.missing, heard.complete)

    async def tools(self) -> list[dict[str, Any]]:
        """The `name`, `description` and `parameters` of each tool that this caller may use."""
        return list(await self.command("tools"))

    async def events(
        self, *, after: int | None = None, **filters: str | None
    ) -> AsyncIterator[dict[str, Any]]:
        """For auditors: the trace stream from now, or after a `seq` (0 for all that is kept).

        Filter by `agent`, `user`, `tool`, `trace` or `type`.
        """
        while True:
            try:
                wait = 0 if after is None else _EVENTS_WAIT
                page = await self.command("events", after=after, wait=wait, **filters)
            except ReachError as error:
                if error.code != "unavailable":
                    raise
                await self.command("grants")  # raises if it is this connection that has ended
                await asyncio.sleep(0.5)
                continue
            for event in page["events"]:
                yield event
            after = page["next"]

    async def command(self, name: str, /, **params: Any) -> Any:
        """Inspect or steer, as the `reach` command does. See the list in docs/protocol.md."""
        request = requests.Command(name=name, params=decode(encode(params)))
        return decode((await self._send(request)).value)

    async def _roll_back(self, trace_id: str) -> list[dict[str, Any]]:
        effects: list[dict[str, Any]] = await self.command("rollback", trace=trace_id)
        for effect in effects:
            effect["undone"] = False
            try:
                if effect["undo"]:
                    await self.job(effect["undo"]).wait()
                    effect["undone"] = True
            except ReachError as error:
                effect["reason"] = str(error)
        return effects
