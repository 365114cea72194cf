"""A tool call's steps: check, contest, approval, intent, attempt; then read-back or job."""

import time
from typing import Any

from reachbus.adapters.faults import Fault
from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.bus.errors import ReachError
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.gateway.execution import approval, contests, jobs, lookups, retries
from reachbus.gateway.execution.retries import Report, Traits
from reachbus.ledger.records import Action


def _traits(tool: BoundTool) -> Traits:
    key_window = tool.spec.key_window if tool.keyed else 0
    return Traits(tool.spec.retries, tool.read_only, tool.idempotent, key_window)


async def step(core: Core, action: Action, leased_until: float) -> Any:
    rules, name, args = core.rules, action.target, values.parse(action.args)
    if action.proposal and not contests.has_stance(action, "for"):
        return await contests.enter(core, action, args, None)
    if name not in rules.config.tools:
        raise ReachError("not_found", f"{name} is no longer in reach.yaml.")
    tool = core.toolbox.ready(name) or await core.toolbox.get(name)
    same_tool = action.fingerprint == tool.fingerprint

    if action.intent == action.fence:
        if time.monotonic() > leased_until or not same_tool:
            return retries.after_lapse(action)
        return await _attempt(core, action, tool, args)
    # What a changed definition promises says nothing about an attempt under the earlier one.
    traits = _traits(tool) if same_tool else Traits(tool.spec.retries)
    if action.unreported and action.noticed != action.intent:
        return retries.after_interruption(action, traits, time.time())
    if action.stage == "read_back" or action.state == "unknown":
        return await lookups.read_back(core, action, tool, args)
    if action.stage == "job":
        return await jobs.follow(core, action, tool, args)
    if action.doubt and not traits.may_repeat(action, time.time()):
        return retries.look_back(action.message or "It can no longer be sent again safely.")

    rules.require("tools", name, action.by, action.user)
    if tool.prepare(args)[1]:
        raise ReachError("invalid", f"The parameters of {name} have changed. Call it again.")
    if not action.first_intent:
        if tool.spec.check and action.stage != "approval":
            await lookups.check(core, action, tool.spec.check, args)
        if name in rules.contest_of and not action.round:
            return await contests.enter(core, action, args, tool)
    if action.approved != tool.fingerprint and await approval.is_needed(core, action, tool, args):
        return await approval.request(core, action, tool, args)
    plan = rules.tool_plan(name, tool, action.by)
    begin = {"id": action.id, "fence": action.fence, "version": rules.version, "plan": plan}
    return await core.ledger.run("begin", begin)


async def _attempt(core: Core, action: Action, tool: BoundTool, args: dict[str, Any]) -> Report:
    spec = tool.spec
    try:
        result = values.text(await tool.act(args, lookups.attempt(core, action, tool)))
    except Fault as fault:
        report = retries.after_fault(action, fault, _traits(tool), time.time())
        if time.monotonic() > core.ledger.leased_until:
            report.pop(
                "healthy", None
            )  # this gateway was held up, so the target may not be to blame
        return report | {"breaker": spec.breaker.model_dump()}
    if spec.read_back and spec.read_back.confirm:
        message = f"{action.target} reported success, but the read-back does not show it."
        report = retries.look_back(message, started=result)
    else:
        report = retries.took_effect(spec.job, result)
    report["healthy"] = True
    return report
