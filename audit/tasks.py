"""A task's state and result, read from its trace.

Only the gateway's own events decide them, so no agent can speak for another's task.
"""

import contextlib
import time
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from reachbus.audit.archive import END, Archive
from reachbus.audit.blocks import TASKS, as_event, opens_task
from reachbus.bus.errors import ReachError
from reachbus.bus.events import Recorded
from reachbus.config.planner import MODEL_NOTE

State = Literal["pending", "running", "completed", "failed", "cancelled", "rolled_back"]

_PAGE = 500
_SCAN_SECONDS = 3.0
_LISTED_CHARACTERS = 300


class OneTask(Struct, forbid_unknown_fields=True):
    id: str


class ManyTasks(Struct, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50
    before: Annotated[int, Meta(ge=0, lt=END)] | None = None
    user: str | None = None
    state: State | None = None


async def find_task(archive: Archive, id: str, only_user: str | None) -> dict[str, Any]:
    history: _History | None = None
    async with contextlib.aclosing(archive.forward(0, id)) as blocks:
        events = [
            (seq, event)
            async for block in blocks
            for seq, event in block.numbered()
            if event.trace_id == id and only_user in (None, event.user)
        ]
    # Gateways store their events side by side, so only the ledger's clock gives their order.
    for seq, event in sorted(events, key=lambda pair: pair[1].time):
        if history:
            history.follow(event)
        elif opens_task(event):
            history = _History(seq, event)
    if history is None:
        whose = f" of {only_user}" if only_user else ""
        raise ReachError("not_found", f"The archive has no task {id[:64]!r}{whose}.")
    return history.task


async def list_tasks(archive: Archive, wanted: ManyTasks, only_user: str | None) -> dict[str, Any]:
    """Newest first, without results and with long texts cut."""
    tasks: list[dict[str, Any]] = []
    before = END if wanted.before is None else wanted.before
    deadline = time.monotonic() + _SCAN_SECONDS
    async with contextlib.aclosing(archive.backward(before, TASKS)) as blocks:
        async for block in blocks:
            for seq, event in reversed(block.numbered()):
                if seq >= before or not opens_task(event):
                    continue
                if len(tasks) == min(wanted.limit, _PAGE) or time.monotonic() > deadline:
                    return {"tasks": tasks, "next": seq + 1, "more": True}
                if only_user in (None, event.user) and wanted.user in (None, event.user):
                    task = await find_task(archive, event.trace_id or "", only_user)
                    if wanted.state in (None, task["state"]):
                        tasks.append(_listed(task))
    return {"tasks": tasks, "next": None, "more": False}


def _listed(task: dict[str, Any]) -> dict[str, Any]:
    short = {name: task[name] for name in task.keys() - {"result", "changes", "undone"}}
    return short | {"request": task["request"][:_LISTED_CHARACTERS]}


class _History:
    def __init__(self, seq: int, opening: Recorded) -> None:
        ((planner, self._delivery),) = (opening.detail or {})["deliveries"].items()
        body = as_event(seq, opening).body
        request = body.get("request") if isinstance(body, dict) else body
        self._seen: set[str] = set()
        self._undoing: set[str] = set()
        self.task: dict[str, Any] = {
            "id": opening.trace_id,
            "seq": seq,
            "time": opening.time,
            "user": opening.user,
            "planner": planner,
            "request": request if isinstance(request, str) else opening.body or "",
            "model": None,
            "result": None,
            "error": None,
            "undone": [],
            "changes": [],
        }
        self._change("pending", opening)

    def _change(self, state: State, event: Recorded) -> None:
        facts = {"state": state, "model": self.task["model"], "config": event.config}
        self.task["changes"].append(facts | {"time": event.time})
        self.task |= facts | {"updated": event.time}

    def follow(self, event: Recorded) -> None:
        if event.span == self._delivery and event.type.startswith("delivery."):
            self._end(event)
        elif event.parent == self._delivery and event.type == "dead_letter.replayed":
            self.task["error"] = None
            self._change("running", event)
        elif event.parent == self._delivery and event.type == "note":
            text = as_event(0, event).body
            if isinstance(text, str) and text.startswith(MODEL_NOTE):
                self.task["model"] = text.removeprefix(MODEL_NOTE)[:_LISTED_CHARACTERS]
                self._change("running", event)
        elif event.type.startswith("action."):
            self._watch_rollback(event)

    def _end(self, event: Recorded) -> None:
        if event.type == "delivery.done":
            self.task["result"] = as_event(0, event).result
            self._change("completed", event)
        elif event.type in ("delivery.failed", "delivery.closed"):
            error = self.task["error"] = event.detail or {}
            called_off = event.type == "delivery.closed" and error.get("code") == "cancelled"
            self._change("cancelled" if called_off else "failed", event)

    def _watch_rollback(self, event: Recorded) -> None:
        """A task is rolled back once every compensation that was begun has succeeded."""
        id = event.action_id or ""
        # Of all actions, only a compensation names who asked for it in its first event.
        if id not in self._seen and event.type == "action.pending" and "by" in (event.detail or {}):
            self._undoing.add(id)
        self._seen.add(id)
        if event.type == "action.rolled_back":
            self.task["undone"].append(event.tool)
            self._undoing.discard((event.detail or {}).get("undone_by", ""))
            if not self._undoing and self.task["state"] not in ("pending", "running"):
                self._change("rolled_back", event)
