"""Answers to readers' questions. The gateway has checked who asks."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from reachbus.audit import text
from reachbus.audit.archive import END
from reachbus.audit.blocks import Block, as_event
from reachbus.audit.database import ArchiveError
from reachbus.audit.sealer import Sealer
from reachbus.audit.tasks import ManyTasks, OneTask, find_task, list_tasks
from reachbus.audit.traffic import Traffic
from reachbus.bus.errors import ReachError
from reachbus.bus.events import Answer, Event, Query, Recorded

_PAGE_BYTES = 1 << 20  # a page ends once it has this much
_EVENT_BYTES = 5 << 19
_TRACES_PAGE = 500
_SCAN_SECONDS = 3.0  # then the reader gets what was found, and where to go on
_LATE_SECONDS = 0.5  # a result can reach its caller just before its event reaches the stream

Seq = Annotated[int, Meta(ge=0, lt=END)]
Limit = Annotated[int, Meta(ge=1, le=10_000)]


class _Params(Struct, forbid_unknown_fields=True):
    pass


class _Events(_Params):
    after: Seq | None = None
    limit: Limit = 1000
    wait: Annotated[float, Meta(ge=0, le=20)] = 0
    agent: str | None = None
    user: str | None = None
    tool: str | None = None
    trace: str | None = None
    type: str | None = None

    def admits(self, event: Recorded) -> bool:
        return (
            self.user in (None, event.user)
            and self.tool in (None, event.tool)
            and self.trace in (None, event.trace_id)
            and (self.agent is None or self.agent in (event.chain or ()))
            and event.type.startswith(self.type or "")
        )


class _Trace(_Params):
    id: str
    after: Seq = 0
    limit: Limit = 10_000


class _Search(_Params):
    text: Annotated[str, Meta(max_length=2000)]
    limit: Limit = 50
    before: Seq | None = None


class _Traces(_Params):
    limit: Limit = 50
    before: Seq | None = None
    user: str | None = None


class _Traffic(_Params):
    seconds: Annotated[float, Meta(gt=0, le=7 * 86400)] = 300


class _Page:
    """Events for one answer, bounded in number, in size and in the time spent looking."""

    def __init__(self, limit: int) -> None:
        self.events: list[Raw] = []
        self._limit = limit
        self._bytes = 0
        self._deadline = time.monotonic() + _SCAN_SECONDS

    def add(self, seq: int, recorded: Recorded) -> None:
        event = as_event(seq, recorded)
        if len(encoded := msgspec.json.encode(event)) > _EVENT_BYTES:
            event.body = event.result = None
            event.detail = {"omitted": f"{len(encoded):,} bytes; see `reach audit export`"}
            encoded = msgspec.json.encode(event)
        self.events.append(Raw(encoded))
        self._bytes += len(encoded)

    @property
    def full(self) -> bool:
        return len(self.events) >= self._limit or self._bytes >= _PAGE_BYTES

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline


class Queries:
    def __init__(self, sealer: Sealer, catch_up: Callable[[], Awaitable[None]]) -> None:
        self._sealer = sealer
        self._archive = sealer.archive
        self._catch_up = catch_up
        self._recent_traffic = Traffic(sealer.archive)
        self._kinds: dict[str, tuple[type[Struct], Callable[..., Awaitable[Any]]]] = {
            "events": (_Events, self._events),
            "trace": (_Trace, self._trace),
            "search": (_Search, self._search),
            "traces": (_Traces, self._traces),
            "traffic": (_Traffic, self._traffic),
            "task": (OneTask, self._task),
            "tasks": (ManyTasks, self._tasks),
        }

    async def answer(self, query: Query) -> Answer:
        if query.what not in self._kinds:
            known = ", ".join(self._kinds)
            return Answer(code="not_found", message=f"{query.what!r} is none of: {known}.")
        model, respond = self._kinds[query.what]
        given = {name: value for name, value in query.params.items() if value is not None}
        try:
            value = await respond(msgspec.convert(given, model), query.only_user)
        except msgspec.ValidationError as error:
            return Answer(code="invalid", message=f"Bad parameter for {query.what}: {error}")
        except ReachError as error:
            return Answer(code=error.code, message=error.message)
        except ArchiveError as error:
            return Answer(code="unavailable", message=str(error))
        return Answer(Raw(msgspec.json.encode(value)))

    async def _events(self, params: _Events, only_user: str | None) -> dict[str, Any]:
        deadline = time.monotonic() + params.wait
        after = self._sealer.head.seq if params.after is None else params.after
        if after > self._sealer.head.seq:
            raise ReachError(
                "invalid", f"`after` is {after}, but the last event is {self._sealer.head.seq}."
            )
        if not params.wait:
            await self._catch_up()
        while True:
            grown = self._sealer.grown
            page = _Page(params.limit)
            after = await self._scan(page, after, params, only_user)
            if page.events or time.monotonic() >= deadline:
                return {"events": page.events, "next": after}
            if after >= self._sealer.head.seq:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(grown.wait(), deadline - time.monotonic())

    async def _scan(self, page: _Page, after: int, wanted: _Events, only_user: str | None) -> int:
        """Fill the page, and return the seq up to which nothing was passed over."""
        head, began = self._sealer.head.seq, after
        if after >= head:
            return after
        name = wanted.trace or wanted.user or only_user
        missing = 0
        async with contextlib.aclosing(self._archive.forward(after, name)) as blocks:
            async for block in blocks:
                if name is None and block.first_seq > after + 1:
                    missing = 0 if page.events else block.first_seq - 1
                    break
                for seq, event in block.numbered():
                    if seq > after and only_user in (None, event.user) and wanted.admits(event):
                        page.add(seq, event)
                        if page.full:
                            after = seq
                            break
                else:
                    after = max(after, block.last_seq)
                if page.full or page.overdue:
                    break
            else:
                if name is not None:
                    after = max(after, head)
                elif after < head and not page.events:
                    missing = head
        # Asked last, since retention may have run meanwhile.
        if (missing := max(missing, (await self._archive.start()).seq)) > began:
            first = after + 1 if after < missing else began + 1
            detail = {"from": first, "to": missing}
            gap = Event(
                id=f"gap-{missing}", seq=missing, time=time.time(), type="gap", detail=detail
            )
            page.events = [Raw(msgspec.json.encode(gap))]
            return missing
        return after

    async def _trace(self, params: _Trace, only_user: str | None) -> dict[str, Any]:
        deadline = time.monotonic() + _LATE_SECONDS
        while True:
            grown = self._sealer.grown
            await self._catch_up()
            page, last = _Page(params.limit), params.after
            async with contextlib.aclosing(self._archive.forward(last, params.id)) as blocks:
                async for block in blocks:
                    for seq, event in block.numbered():
                        if event.trace_id != params.id or seq <= last:
                            continue
                        if page.full:
                            return {"events": page.events, "next": last, "more": True}
                        if only_user in (None, event.user):
                            page.add(last := seq, event)
            if page.events or params.after:
                return {"events": page.events, "next": last, "more": False}
            try:
                await asyncio.wait_for(grown.wait(), deadline - time.monotonic())
            except TimeoutError:
                break
            if time.monotonic() > deadline:
                break
        whose = f" of {only_user}" if only_user else ""
        raise ReachError("not_found", f"The archive has no trace {params.id[:64]!r}{whose}.")

    async def _search(self, params: _Search, only_user: str | None) -> dict[str, Any]:
        if not (words := text.words_of(params.text)):
            raise ReachError("invalid", "`text` has no words to search for.")
        await self._catch_up()
        page, before = _Page(params.limit), END if params.before is None else params.before
        async with contextlib.aclosing(self._archive.matching(words, before, only_user)) as found:
            async for block in found:
                if not isinstance(block, Block):
                    if page.overdue and (rest := await self._archive.block_at(block - 1)):
                        return {"events": page.events, "next": rest.last_seq + 1, "more": True}
                    continue
                events = block.decode()
                for index, entry in reversed(list(enumerate(text.event_texts(events)))):
                    seq, event = block.first_seq + index, events[index]
                    visible = seq < before and only_user in (None, event.user)
                    if visible and all(word in entry for word in words):
                        if page.full:
                            return {"events": page.events, "next": seq + 1, "more": True}
                        page.add(seq, event)
        return {"events": page.events, "next": None, "more": False}

    async def _traces(self, params: _Traces, only_user: str | None) -> dict[str, Any]:
        await self._catch_up()
        traces: list[dict[str, Any]] = []
        before, user = END if params.before is None else params.before, params.user or only_user
        async with contextlib.aclosing(self._archive.backward(before, user)) as blocks:
            async for block in blocks:
                firsts = {e.trace_id: (seq, e) for seq, e in reversed(block.numbered())}
                for seq, event in sorted(firsts.values(), key=lambda pair: -pair[0]):
                    visible = only_user in (None, event.user) and user in (None, event.user)
                    if seq < before and visible and await self._opens_trace(event, block):
                        if len(traces) == min(params.limit, _TRACES_PAGE):
                            return {"traces": traces, "next": seq + 1, "more": True}
                        traces.append(_summary(seq, event))
        return {"traces": traces, "next": None, "more": False}

    async def _opens_trace(self, event: Recorded, its_block: Block) -> bool:
        """Whether the first event of a trace in this block is its first of all."""
        if event.trace_id is None or event.parent is not None:
            return False
        earlier = self._archive.backward(its_block.first_seq, event.trace_id)
        async with contextlib.aclosing(earlier):
            async for block in earlier:
                if any(other.trace_id == event.trace_id for other in block.decode()):
                    return False
        return True

    async def _task(self, params: OneTask, only_user: str | None) -> dict[str, Any]:
        await self._trace(_Trace(params.id, limit=1), only_user)  # waits for one that just began
        return await find_task(self._archive, params.id, only_user)

    async def _tasks(self, params: ManyTasks, only_user: str | None) -> dict[str, Any]:
        await self._catch_up()
        return await list_tasks(self._archive, params, only_user)

    async def _traffic(self, params: _Traffic, only_user: str | None) -> dict[str, Any]:
        await self._catch_up()
        return await self._recent_traffic.count(params.seconds, only_user)


def _summary(seq: int, first: Recorded) -> dict[str, Any]:
    names = ("trace_id", "user", "type", "topic", "tool", "channel")
    return {"seq": seq, "time": first.began or first.time} | {n: getattr(first, n) for n in names}
