"""Tasks for planners, and schedules."""

from fastapi import Response
from pydantic import Field

from reachbus.console.api.routing import (
    OUTCOMES,
    Asker,
    Body,
    Id,
    Key,
    Limit,
    Name,
    Seq,
    Text,
    Wait,
    api_router,
    own_key,
    perform,
)
from reachbus.console.exchange import Json
from reachbus.console.tasks import task_message

router = api_router("tasks")


class Task(Body):
    request: str = Field(min_length=1, description="In plain words.")
    planner: Name | None = Field(None, description="Needed where the caller may use several.")


@router.post("/tasks", responses=OUTCOMES)
async def submit_task(caller: Asker, body: Task, key: Key = None, wait: Wait = 0) -> Response:
    """Give a planner a task. Its id is the `trace_id`, by which it is also cancelled."""
    return await perform(
        caller, task_message(caller, body.request, body.planner, own_key(key)), wait
    )


@router.get("/tasks")
async def tasks(
    caller: Asker, user: Text = None, state: Text = None, before: Seq = None, limit: Limit = 50
) -> Response:
    """Newest first. While `more` is true, pass `next` as `before`."""
    return Json(await caller.command("tasks", user=user, state=state, before=before, limit=limit))


@router.get("/tasks/{id}")
async def task(caller: Asker, id: Id) -> Response:
    """Its state, result and history."""
    return Json(await caller.command("task", id=id))


@router.get("/schedules")
async def schedules(caller: Asker) -> Response:
    """The caller's own; operators and auditors see all."""
    return Json(await caller.command("schedules"))
