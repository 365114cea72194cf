"""Inspecting and repairing actions, dead letters and whole traces."""

from typing import Annotated, Any, Literal, get_args

import msgspec

from reachbus.bus.errors import ReachError
from reachbus.config.expressions import ExpressionError
from reachbus.gateway import values
from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.gateway.execution import lookups
from reachbus.gateway.execution.approval import amounts
from reachbus.ledger.records import Action, State

Limit = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Offset = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


def _describe(action: Action) -> dict[str, Any]:
    return {
        "id": action.id,
        "tool": action.target if action.kind == "tool" else None,
        "channel": action.target if action.kind == "channel" else None,
        "state": action.state,
        "trace_id": action.trace,
        "user": action.user,
        "chain": action.chain,
        "time": action.began,
        "message": action.message and action.message[:500],
    }


@command("operator")
async def actions(
    caller: Caller, state: State | None = None, limit: Limit = 1000, offset: Offset = 0
) -> list[dict[str, Any]]:
    """Newest first. Without a state, `offset` counts within each state."""
    views = caller.core.views
    states = [state] if state else get_args(State)
    ids = [id for each in states for id in await views.action_ids(each, limit, offset)]
    found = [
        _describe(action)
        for start in range(0, len(ids), 100)  # a page at a time, as arguments may be large
        for action in await views.actions(ids[start : start + 100])
    ]
    return sorted(found, key=lambda each: each["time"], reverse=True)[:limit]


@command("operator")
async def action(caller: Caller, id: str) -> dict[str, Any]:
    found = await _find(caller, id)
    return _describe(found) | {
        "args": values.parse(found.args),
        "result": values.parse(found.result),
        "key": lookups.key(found),
    }


@command("operator")
async def counts(caller: Caller) -> dict[str, int]:
    views = caller.core.views
    by_state = await views.count_actions(get_args(State))
    return {str(state): count for state, count in by_state.items()} | {
        "dead_letters": await views.count_dead_letters()
    }


async def _find(caller: Caller, id: str) -> Action:
    found = await caller.core.views.action(id)
    if found is None:
        raise ReachError("not_found", f"There is no action {id!r}. See `reach actions`.")
    return found


@command("operator", once=True)
async def resolve(
    caller: Caller, id: str, outcome: Literal["succeeded", "failed", "retry"], result: Any = None
) -> dict[str, Any]:
    found = await _find(caller, id)
    decision: dict[str, Any] = {"id": id, "by": caller.name, "state": outcome}
    if outcome == "retry":
        decision["retry"] = True
    elif outcome == "failed":
        decision |= {"code": "failed", "message": f"{caller.name} found that it had no effect."}
    else:
        result = {"state": "unverified"} if found.kind == "channel" else result
        _, decision["result"] = values.read(msgspec.Raw(values.text(result)))
    if state := await caller.core.ledger.run("resolve", decision):
        raise ReachError("conflict", f"Only an `unknown` action is resolved; this one is {state}.")
    return _describe(await _find(caller, id))


@command("operator")
async def dead_letters(caller: Caller, limit: Limit = 1000) -> list[dict[str, Any]]:
    return await caller.core.views.dead_letters(limit)


@command("operator", once=True)
async def replay(caller: Caller, id: str) -> None:
    await _settle_letter(caller, id, replay=True)


@command("operator")
async def discard(caller: Caller, id: str) -> None:
    await _settle_letter(caller, id, replay=False)


async def _settle_letter(caller: Caller, id: str, *, replay: bool) -> None:
    order = {"id": id, "by": caller.name, "replay": replay}
    if refusal := await caller.core.ledger.run("settle_letter", order):
        raise ReachError(refusal["code"], refusal["message"])


async def _require_own_trace(caller: Caller, trace: str) -> None:
    originator = await caller.core.views.originator(trace)
    if originator is None or not (caller.name == originator or caller.has_role("operator")):
        raise ReachError("not_found", f"{caller.name} has no trace {trace!r}. It may have expired.")


@command(once=True)
async def cancel(caller: Caller, trace: str) -> bool:
    """False if the trace had nothing left to stop."""
    await _require_own_trace(caller, trace)
    return bool(await caller.core.ledger.run("cancel", {"trace": trace, "by": caller.name}))


@command(once=True)
async def rollback(caller: Caller, trace: str) -> list[dict[str, Any]]:
    """Starts the compensations, latest effect first, and lists each effect with its `undo` action.

    A handler undoes only what it and the agents after it did, and its trace goes on.
    """
    core, chain = caller.core, []
    place = await core.views.place(caller.delivery) if caller.delivery else None
    if place and place.agent == caller.name and place.trace == trace:
        chain = place.chain
    else:
        await cancel(caller, trace)
    calls = [
        each
        for each in await core.views.trace_actions(trace)
        if each.kind == "tool" and each.chain[: len(chain)] == chain
        if not each.undoes and not each.twin_of
    ]
    for each in calls:
        if each.state in ("running", "unknown"):
            advice = "Resolve it" if each.state == "unknown" else "Let it end"
            message = f"{each.target} is {each.state}. {advice}, then roll back again."
            raise ReachError("conflict", message, trace, each.id)

    steps, listing = [], []
    effects = [each for each in calls if each.state == "succeeded"]
    for effect in sorted(effects, key=lambda each: each.effect or 0, reverse=True):
        entry: dict[str, Any] = {"id": effect.id, "tool": effect.target, "undo": None}
        try:
            if step := await _compensation(caller, effect):
                steps.append(step)
                listing.append(entry | {"undo": step["id"]})
        except (ReachError, ExpressionError) as error:
            listing.append(entry | {"reason": str(error)})
    await core.ledger.run("roll_back", {"steps": steps, "by": caller.name})
    return listing


async def _compensation(caller: Caller, effect: Action) -> dict[str, Any] | None:
    """Nothing for a call that only read."""
    toolbox = caller.core.toolbox
    tool = await toolbox.get(effect.target)
    undo = tool.spec.undo
    if undo is None:
        if tool.read_only:
            return None
        raise ReachError("not_found", f"{effect.target} declares no `undo`.")
    known = lookups.variables(effect, values.parse(effect.args))
    known["result"] = values.parse(effect.result)
    args, _ = (await toolbox.get(undo.tool)).prepare(lookups.arguments(undo, known))
    return {
        "id": "act_" + values.digest("undo", effect.id, effect.trace),
        "kind": "tool",
        "target": undo.tool,
        "args": values.text(args),
        "by": effect.by,
        "undoes": effect.id,
        "spend": amounts(args),
    }
