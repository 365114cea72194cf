"""What waits for an operator: dead letters, and actions whose outcome is unknown."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.console.exchange import parse_json
from reachbus.console.pages.rendering import page, redirect
from reachbus.console.pages.session import Form, Visitor

router = APIRouter()

_LETTERS = 200
_UNKNOWN = 30


@router.get("/dead-letters")
async def waiting(request: Request, caller: Visitor) -> Response:
    letters = await caller.command("dead_letters", limit=_LETTERS)
    listed = await caller.command("actions", state="unknown", limit=_UNKNOWN)
    unknown = await asyncio.gather(*(caller.command("action", id=each["id"]) for each in listed))
    counts = await caller.command("counts")
    return await page(request, "repairs", letters=letters[::-1], unknown=unknown, counts=counts)


@router.post("/dead-letters/{id}/{remedy}")
async def settle(
    caller: Visitor, _form: Form, id: str, remedy: Literal["replay", "discard"]
) -> Response:
    await caller.command(remedy, id=id)
    return redirect("/dead-letters", done=remedy)


@router.post("/actions/{id}/{outcome}")
async def resolve(
    caller: Visitor, form: Form, id: str, outcome: Literal["succeeded", "failed", "retry"]
) -> Response:
    given = form.get("result", "").strip() if outcome == "succeeded" else ""
    try:
        result = parse_json(given.encode()) if given else None
    except ReachError as error:
        example = '{"id": 17}'
        raise ReachError("invalid", f"Write the result as JSON, like {example}.") from error
    await caller.command("resolve", id=id, outcome=outcome, result=result)
    return redirect("/dead-letters", done="resolve")
