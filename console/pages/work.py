"""Tasks, schedules, and deliveries to channels."""

import secrets
from typing import Any

from fastapi import APIRouter, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.console.pages import history
from reachbus.console.pages.rendering import page, redirect
from reachbus.console.pages.session import Form, Visitor
from reachbus.console.pages.traces import Seq
from reachbus.console.pending import Pending
from reachbus.console.tasks import planners_for, task_message

router = APIRouter()

_DELIVERIES = 100


@router.get("/tasks")
async def tasks(request: Request, caller: Visitor, before: Seq = None) -> Response:
    found = await caller.command("tasks", before=before)
    key = secrets.token_hex(16)  # a second click on the button then joins the first
    return await page(request, "tasks", found=found, planners=planners_for(caller), key=key)


@router.post("/tasks")
async def submit(caller: Visitor, form: Form) -> Response:
    words, key = form.get("request", "").replace("\r\n", "\n").strip(), form.get("key", "")[:64]
    if not (words and key):
        raise ReachError("invalid", "Say what should be done.")
    message = task_message(caller, words, form.get("planner"), key)
    with Pending(await caller.link(), message) as pending:
        return redirect(f"/tasks/{(await pending.wait(0)).trace_id}")


@router.get("/tasks/{id}")
async def task(request: Request, caller: Visitor, id: str) -> Response:
    return await page(request, "task", task=await caller.command("task", id=id))


@router.get("/schedules")
async def schedules(request: Request, caller: Visitor) -> Response:
    return await page(request, "schedules", schedules=await caller.command("schedules"))


@router.get("/deliveries")
async def deliveries(request: Request, caller: Visitor, channel: str = "") -> Response:
    channels = await history.busiest(caller, "channel")
    sends: dict[str, dict[str, Any]] = {}
    for event in await history.latest(caller, "channel", [channel] if channel else channels):
        if event["type"].startswith("action."):
            # The latest event has the state, and the first has the message.
            send = sends.setdefault(event["action_id"], event)
            send.setdefault("body", None)
            send["body"] = send["body"] or event.get("body")
    shown = list(sends.values())[:_DELIVERIES]
    return await page(request, "deliveries", sends=shown, channels=channels, channel=channel)
