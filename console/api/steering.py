"""Approving, deciding and repairing: each route is one of the gateway's commands."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field

from reachbus.console.api.routing import Asker, Body, Id, Limit, Name, api_router
from reachbus.console.exchange import Json
from reachbus.ledger.records import State

router = api_router("steering")


class Reason(Body):
    reason: str = Field("", max_length=1000)


class Ruling(Reason):
    winner: Name | None


class Resolution(Body):
    outcome: Literal["succeeded", "failed", "retry"]
    result: Any = None


class Switch(Body):
    name: Name = Field(description="It may begin with `agent:`, `tool:` or `channel:`.")


@router.get("/approvals")
async def approvals(caller: Asker, limit: Limit = 100) -> Response:
    """The waiting requests that the caller made or is asked to decide."""
    return Json(await caller.command("approvals", limit=limit))


@router.get("/approvals/{id}")
async def approval(caller: Asker, id: Id) -> Response:
    return Json(await caller.command("approval", id=id))


@router.post("/approvals/{id}/approve")
async def approve(caller: Asker, id: Id) -> Response:
    return Json(await caller.command("approve", id=id))


@router.post("/approvals/{id}/reject")
async def reject(caller: Asker, id: Id, body: Reason | None = None) -> Response:
    return Json(await caller.command("reject", id=id, reason=body.reason if body else ""))


@router.get("/contests")
async def contests(caller: Asker) -> Response:
    """The rounds that are open, being decided or holding their resource."""
    return Json(await caller.command("contests"))


@router.post("/contests/{id}/decide")
async def decide(caller: Asker, id: Id, body: Ruling) -> Response:
    await caller.command("decide", round=id, **dict(body))
    return Json({})


@router.get("/actions")
async def actions(
    caller: Asker,
    state: State | None = None,
    limit: Limit = 100,
    offset: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
) -> Response:
    """For operators: newest first."""
    return Json(await caller.command("actions", state=state, limit=limit, offset=offset))


@router.get("/actions/{id}")
async def action(caller: Asker, id: Id) -> Response:
    """For operators: with its arguments and result."""
    return Json(await caller.command("action", id=id))


@router.post("/actions/{id}/resolve")
async def resolve(caller: Asker, id: Id, body: Resolution) -> Response:
    """For operators: settle an `unknown` action."""
    return Json(await caller.command("resolve", id=id, **dict(body)))


@router.get("/dead-letters")
async def dead_letters(caller: Asker, limit: Limit = 100) -> Response:
    """For operators."""
    return Json(await caller.command("dead_letters", limit=limit))


@router.post("/dead-letters/{id}/{remedy}")
async def settle_dead_letter(
    caller: Asker, id: Id, remedy: Literal["replay", "discard"]
) -> Response:
    """For operators."""
    await caller.command(remedy, id=id)
    return Json({})


@router.get("/agents")
async def agents(caller: Asker) -> Response:
    """For operators: each agent's processes and backlog."""
    return Json(await caller.command("agents"))


@router.get("/tool-states")
async def tool_states(caller: Asker) -> Response:
    """For operators: each tool's breaker and pause switch."""
    return Json(await caller.command("tool_states"))


@router.post("/pause")
async def pause(caller: Asker, body: Switch) -> Response:
    """For operators."""
    return Json({"changed": await caller.command("pause", name=body.name)})


@router.post("/resume")
async def resume(caller: Asker, body: Switch) -> Response:
    """For operators."""
    return Json({"changed": await caller.command("resume", name=body.name)})
