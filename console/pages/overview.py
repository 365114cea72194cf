"""The map of agents, and the tools with their switches."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from reachbus.console.pages import graph, layout
from reachbus.console.pages.rendering import page, redirect
from reachbus.console.pages.session import Form, Visitor

router = APIRouter()

_WINDOWS = {300: "5 min", 3600: "1 hour", 86400: "24 hours"}


@router.get("/")
async def live_map(
    request: Request, caller: Visitor, seconds: Annotated[int, Query(ge=1, le=86400)] = 3600
) -> Response:
    asked = ["agents", "counts"] if caller.has_role("operator") else []
    traffic, *more = await asyncio.gather(
        caller.command("traffic", seconds=seconds), *map(caller.command, asked)
    )
    agents, counts = more or ([], None)
    return await page(
        request,
        "map",
        graph=graph.Graph(caller.config, traffic, agents),
        node_size=(layout.WIDTH, layout.HEIGHT),
        traffic=traffic,
        agents=agents,
        counts=counts,
        seconds=seconds,
        windows=_WINDOWS,
    )


@router.get("/tools")
async def tools(request: Request, caller: Visitor) -> Response:
    """An operator sees every tool's state; others see those that they may use."""
    listed: list[dict[str, Any]] = await caller.command(
        "tool_states" if caller.has_role("operator") else "tools"
    )
    return await page(request, "tools", tools=listed)


@router.post("/switch/{order}")
async def switch(caller: Visitor, form: Form, order: Literal["pause", "resume"]) -> Response:
    name = form.get("name", "")
    await caller.command(order, name=name)
    return redirect("/" if name.startswith("agent:") else "/tools", done=order)
