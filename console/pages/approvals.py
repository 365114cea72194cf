"""The approvals inbox. It does not refresh itself, lest a button move under a finger."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from reachbus.console.pages.rendering import is_mine, page, redirect
from reachbus.console.pages.session import Form, Visitor

router = APIRouter()

_SHOWN = 100


@router.get("/approvals")
async def inbox(request: Request, caller: Visitor) -> Response:
    waiting = await caller.command("approvals", limit=_SHOWN)
    mine = [each for each in waiting if is_mine(each, caller.name)]
    others = [each for each in waiting if not is_mine(each, caller.name)]
    return await page(request, "approvals", mine=mine, others=others, more=len(waiting) == _SHOWN)


@router.get("/approvals/{id}")
async def approval(request: Request, caller: Visitor, id: str) -> Response:
    found = await caller.command("approval", id=id)
    return await page(request, "approval", approval=found, mine=is_mine(found, caller.name))


@router.post("/approvals/{id}/{answer}")
async def settle(
    caller: Visitor, form: Form, id: str, answer: Literal["approve", "reject"]
) -> Response:
    reason = {"reason": form.get("reason", "")} if answer == "reject" else {}
    await caller.command(answer, id=id, **reason)
    return redirect("/approvals", done=answer)
