"""From a few words to the trace that they are in."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.console.pages.rendering import page, redirect
from reachbus.console.pages.session import Form, Visitor
from reachbus.console.pages.waterfall import Waterfall

router = APIRouter()

_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_EVENTS = 1500  # on one page

Seq = Annotated[int | None, Query(ge=0, lt=1 << 53)]


@router.get("/traces")
async def traces(request: Request, caller: Visitor, user: str = "", before: Seq = None) -> Response:
    found = await caller.command("traces", user=user or None, before=before)
    return await page(request, "traces", found=found, user=user)


@router.get("/search")
async def search(request: Request, caller: Visitor, q: str = "", before: Seq = None) -> Response:
    if _TRACE_ID.fullmatch(q := q.strip()):
        try:
            await caller.command("trace", id=q, limit=1)
            return redirect(f"/traces/{q}")
        except ReachError as error:
            if error.code != "not_found":
                raise
    found = await caller.command("search", text=q, before=before) if q else None
    return await page(request, "search", found=found, q=q)


@router.get("/traces/{id}")
async def trace(
    request: Request, caller: Visitor, id: str, at: Seq = None, after: Seq = None
) -> Response:
    found = await caller.command("trace", id=id, after=after, limit=_EVENTS)
    events: list[dict[str, Any]] = found["events"]
    if not events:
        raise ReachError("not_found", "This trace has no later events.")
    if at and found["more"] and at > found["next"]:
        events += (await caller.command("trace", id=id, after=at - 1, limit=1))["events"]
    waterfall = Waterfall(events, at)
    may_steer = caller.has_role("operator") or caller.name == events[0].get("user")
    undoable = any(
        span.kind == "tool" and span.state == "succeeded" and tool.undo
        for span in waterfall.spans
        if (tool := caller.config.tools.get(span.first.get("tool", "")))
    )
    return await page(
        request,
        "trace",
        id=id,
        trace=waterfall,
        later=found["next"] if found["more"] else None,
        may_cancel=may_steer and waterfall.is_open,
        may_roll_back=may_steer and undoable,
    )


@router.post("/traces/{id}/{order}")
async def steer(
    caller: Visitor, _form: Form, id: str, order: Literal["cancel", "rollback"]
) -> Response:
    if await caller.command(order, trace=id) is False:
        raise ReachError("conflict", "This trace had nothing left to stop.", id)
    return redirect(f"/traces/{id}", done=order)
