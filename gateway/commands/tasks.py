"""Schedules, and what a planner must know of a tool. `task` and `tasks` are audit queries."""

from typing import Any

from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.gateway.schedules import next_time, read_progress, written


@command()
async def schedules(caller: Caller) -> list[dict[str, Any]]:
    """The caller's own; operators and auditors see all. `next` and `last.due` are ISO 8601."""
    core, rules = caller.core, caller.core.rules
    while not (found := await read_progress(core, rules)):
        await core.reload(beyond=rules.version)
        rules = core.rules
    sees_all = caller.has_role("operator") or caller.has_role("auditor")
    listed = []
    for progress in sorted(found[1], key=lambda each: each.name):
        schedule = rules.config.schedules[progress.name]
        if sees_all or schedule.user == caller.name:
            coming = next_time(schedule, progress)
            listed.append(
                {
                    "name": progress.name,
                    **schedule.model_dump(mode="json"),
                    "planner": rules.config.planner_of(schedule),
                    "next": None if coming is None else written(schedule, coming),
                    "last": progress.last,
                }
            )
    return listed


@command()
async def is_idempotent(caller: Caller, tool: str) -> bool:
    """Whether a second identical call of a tool that the caller may use does no harm."""
    place = await caller.core.place(caller.name, caller.delivery)
    caller.core.rules.require("tools", tool, caller.name, place.user if place else caller.name)
    return (await caller.core.toolbox.get(tool)).idempotent
