"""Whether an action needs people's approval, and asking for it."""

import time
from typing import Any

from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.config.expressions import ExpressionError, holds
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.gateway.execution.lookups import variables
from reachbus.identity.grants import matches
from reachbus.ledger.records import Action

_CALLS = ""  # counted beside the amounts, under a name that no argument has


def _numbers(args: dict[str, Any]) -> dict[str, int | float]:
    return {name: value for name, value in args.items() if type(value) in (int, float) and name}


def amounts(args: dict[str, Any]) -> list[tuple[str, float]]:
    """What a call adds to its trace's spending. A negative amount buys nothing back."""
    positive = [(name, float(min(max(n, 0), 1e300))) for name, n in _numbers(args).items()]
    return [(_CALLS, 1), *positive[:100]]


async def is_needed(core: Core, action: Action, tool: BoundTool, args: dict[str, Any]) -> bool:
    rule = tool.spec.approval
    if rule is None:
        return False
    if rule.agents is not None and not any(matches(name, rule.agents) for name in action.chain):
        return False
    if rule.when is None:
        return True
    spent: dict[str, int | float] = dict(action.spent)
    calls, args = int(spent.pop(_CALLS, 0)), dict(args)
    for name, number in _numbers(args).items():
        # CEL does not add an integer to a fraction, so both get the same type.
        total = float(spent.get(name, 0))
        if isinstance(number, int) and total.is_integer():
            spent[name] = int(total)
        else:
            spent[name], args[name] = total, float(min(number, 1e300))
    known = variables(action, args) | {"spent": spent, "calls": calls}
    if "origin" in rule.when:
        known["origin"] = await core.views.origin(action.trace)
    try:
        return holds(rule.when, known)
    except ExpressionError:
        return True


async def request(core: Core, action: Action, tool: BoundTool, args: dict[str, Any]) -> None:
    rule = tool.spec.approval
    assert rule is not None
    terms = rule.model_dump(include={"approvers", "required", "allow_requester"})
    terms |= {"lasts": rule.expires, "fingerprint": tool.fingerprint}
    summary = tool.spec.description or f"Run {action.target}"
    await _ask(core, action, terms, rule.channel, summary, args)


async def confirm(core: Core, action: Action, _leased_until: float) -> None:
    asked = values.parse(action.args)
    terms = {"approvers": asked["approvers"], "required": 1, "allow_requester": True}
    terms["lasts"] = asked["expires"]
    await _ask(core, action, terms, asked["channel"], asked["question"], None)


async def _ask(
    core: Core, action: Action, terms: dict[str, Any], channel: str | None, summary: str, args: Any
) -> None:
    console = core.rules.config.console.public_url(core.site)
    card = {
        "id": action.id,
        "summary": summary,
        "tool": action.target if action.kind == "tool" else None,
        "args": args,
        "expires": time.time() + terms["lasts"],
        "url": console and f"{console}/approvals/{action.id}",
        "approvers": terms["approvers"],
    }
    await core.ledger.run(
        "ask_approval",
        {
            "id": action.id,
            "fence": action.fence,
            "approval": terms,
            "channel": channel,
            "message": {"title": "Approval needed", "text": summary, "priority": "approval"},
            "card": values.text(card),
        },
    )
