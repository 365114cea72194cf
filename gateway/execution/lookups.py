"""Calls that the gateway makes on an action's behalf: checks and read-backs."""

import asyncio
from typing import Any

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Fault, Refused
from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.bus.errors import ReachError
from reachbus.config.expressions import ExpressionError, evaluate, holds
from reachbus.config.tools import Check, OtherTool
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.gateway.execution.retries import Report, park, took_effect
from reachbus.gateway.files import ActionFiles
from reachbus.ledger.records import Action

# A target may apply a request some time after the connection broke. These looks come before the
# action is parked; later ones follow at growing intervals for about a day.
_QUICK_LOOKS = (0.3, 1.0)
_MAX_LOOKS = 36
LOOKUP_ERRORS = (Fault, ReachError, ExpressionError)


def key(action: Action) -> str:
    """An action's id comes back once its record has expired; with the trace it never does."""
    return f"{action.id}-{action.trace[:12]}"


def attempt(core: Core, action: Action, tool: BoundTool) -> Attempt:
    calls_back = tool.spec.job and tool.spec.job.callback
    console = core.rules.config.console.public_url(core.site) if calls_back else None
    return Attempt(
        action.id,
        key(action),
        action.trace,
        action.user,
        action.chain,
        ActionFiles(core, action),
        console and f"{console}/callbacks/jobs/{action.id}",
    )


def variables(action: Action, args: Any) -> dict[str, Any]:
    """What expressions about an action can see."""
    return {
        "args": args,
        "action": {"id": action.id, "key": key(action), "trace_id": action.trace},
        "user": action.user,
        "chain": action.chain,
        "started": values.parse(action.started),
    }


def arguments(other: OtherTool, known: dict[str, Any]) -> dict[str, Any]:
    return {name: evaluate(source, known) for name, source in other.args.items()}


async def call_other(core: Core, action: Action, other: OtherTool, known: dict[str, Any]) -> Any:
    tool = await core.toolbox.get(other.tool)
    if not tool.spec.enabled:
        raise ReachError("unavailable", f"{other.tool} is disabled in reach.yaml.")
    args, _ = tool.prepare(arguments(other, known))
    gates = core.rules.tool_gates(other.tool, tool)
    while wait := await core.ledger.run("pass_now", {"gates": gates}):
        await asyncio.sleep(wait)
    other_attempt = attempt(core, action, tool)
    other_attempt.key += f"-{values.digest(other.tool, size=4)}"
    return await tool.act(args, other_attempt)


async def check(core: Core, action: Action, rule: Check, args: dict[str, Any]) -> None:
    known = variables(action, args)
    try:
        result = await call_other(core, action, rule, known)
        if holds(rule.passes, known | {"result": result}):
            return
        cause = f"`{rule.passes}` does not hold for the answer of {rule.tool}"
    except Refused as refusal:
        cause = f"{rule.tool} says: {refusal}"
    except LOOKUP_ERRORS as error:
        message = f"The arguments could not be checked with {rule.tool}: {error}"
        raise ReachError("unavailable", message) from error
    hidden = core.rules.config.tools[action.target].sensitive
    fields = [rule.field] if rule.field else [name for name in rule.args if name in args]
    blamed = ", ".join(
        name if name in hidden else f"{name} = {values.text(args.get(name))[:200]}"
        for name in fields
    )
    raise ReachError("invalid", f"{blamed or 'The call'} fails the tool's check: {cause}.")


async def read_back(core: Core, action: Action, tool: BoundTool, args: dict[str, Any]) -> Report:
    """Only ever proves success: what is not there yet may still arrive."""
    rule, found = tool.spec.read_back, None
    try:
        if rule is None:
            found = await tool.query(args, attempt(core, action, tool))
        else:
            known = variables(action, args)
            result = await call_other(core, action, rule, known)
            found = (result,) if holds(rule.found, known | {"result": result}) else None
    except LOOKUP_ERRORS:
        pass
    if found is not None:
        return took_effect(tool.spec.job, action.started or values.text(found[0]))

    looks = action.read_backs
    patch = {"patch": {"read_backs": looks + 1}}
    if rule is None or looks >= _MAX_LOOKS:
        return park(action)
    if looks < len(_QUICK_LOOKS) and action.state == "running":
        return {"state": "running", "wait": _QUICK_LOOKS[looks], "message": action.message, **patch}
    return park(action) | {"wait": min(2 ** max(looks - 1, 0), 3600), **patch}
