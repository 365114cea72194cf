"""Reading the audit trail, in pages or as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

import msgspec
from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from reachbus.agents import Client
from reachbus.bus.errors import ReachError
from reachbus.console.access import access_of
from reachbus.console.api.routing import Asker, Id, Limit, Seq, Text, api_router
from reachbus.console.exchange import Json

router = api_router("traces")

_QUIET_SECONDS = 10  # after which a comment keeps proxies from hanging up
_TRACE_PAUSE = 0.5
_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}

LastEvent = Annotated[int | None, Header(alias="Last-Event-ID", ge=0, lt=1 << 53)]
Duration = Annotated[float, Query(ge=0, le=86400, description="Seconds until the stream ends.")]
NextPage = Callable[[int, float], Awaitable[dict[str, Any]]]  # after this seq, within this time


@router.get("/traces")
async def traces(
    caller: Asker, user: Text = None, before: Seq = None, limit: Limit = 50
) -> Response:
    """Newest first. While `more` is true, pass `next` as `before`."""
    return Json(await caller.command("traces", user=user, before=before, limit=limit))


@router.get("/traces/{id}")
async def trace(caller: Asker, id: Id, after: Seq = None, limit: Limit = 1000) -> Response:
    """A trace's events. While `more` is true, pass `next` as `after`."""
    return Json(await caller.command("trace", id=id, after=after, limit=limit))


@router.post("/traces/{id}/cancel")
async def cancel_trace(caller: Asker, id: Id) -> Response:
    """Call off what has not happened yet."""
    return Json({"cancelled": await caller.command("cancel", trace=id)})


@router.post("/traces/{id}/rollback")
async def roll_back_trace(caller: Asker, id: Id) -> Response:
    """Cancel the trace and undo its effects, latest first. Each entry says if it is `undone`."""
    return Json(await Client(await caller.link()).rollback(id))


@router.get("/search")
async def search(
    caller: Asker,
    text: Annotated[str, Query(min_length=1, max_length=2000)],
    before: Seq = None,
    limit: Limit = 50,
) -> Response:
    """Events that hold all the words, newest first."""
    return Json(await caller.command("search", text=text, before=before, limit=limit))


@router.get("/events", response_class=Response, responses=_STREAM)
async def events(
    caller: Asker,
    request: Request,
    after: Seq = None,
    last: LastEvent = None,
    agent: Text = None,
    user: Text = None,
    tool: Text = None,
    trace: Text = None,
    type: Text = None,
    duration: Duration = 3600,
) -> Response:
    """For auditors: all events from now, or after a `seq`."""
    filters = {"agent": agent, "user": user, "tool": tool, "trace": trace, "type": type}

    async def page(seq: int | None, wait: float) -> Any:
        return await caller.command("events", after=seq, wait=wait, **filters)

    return _stream(request, await page(after if last is None else last, 0), page, duration)


@router.get("/traces/{id}/events", response_class=Response, responses=_STREAM)
async def trace_events(
    caller: Asker, request: Request, id: Id, last: LastEvent = None, duration: Duration = 3600
) -> Response:
    """One trace from its start, and then as it goes on."""

    async def page(seq: int | None, wait: float) -> Any:
        found = await caller.command("trace", id=id, after=seq)
        if not found["events"]:
            await asyncio.sleep(min(wait, _TRACE_PAUSE))
        return found

    return _stream(request, await page(last, 0), page, duration)


def _stream(request: Request, page: dict[str, Any], more: NextPage, duration: float) -> Response:
    """The first page was fetched beforehand, so that a refusal has its own HTTP status."""

    async def messages(page: dict[str, Any]) -> AsyncIterator[bytes]:
        ends, spoke = time.monotonic() + duration, -float("inf")
        while True:
            now, encode = time.monotonic(), msgspec.json.encode
            if page["events"] or now - spoke >= _QUIET_SECONDS:
                spoke = now
                sent = [b"id: %d\ndata: %b\n\n" % (e["seq"], encode(e)) for e in page["events"]]
                # An id alone moves the point from which the client resumes.
                yield b"".join(sent) or b": waiting\nid: %d\n\n" % page["next"]
            if now >= ends:
                return
            try:
                page = await more(page["next"], min(ends - now, _QUIET_SECONDS))
                await access_of(request).bearer(request)  # it may have been revoked meanwhile
            except ReachError as error:
                yield b"event: error\ndata: %b\n\n" % encode({"error": error.failure})
                return

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(messages(page), headers=headers, media_type="text/event-stream")
