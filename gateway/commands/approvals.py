"""Listing and deciding approvals."""

from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.gateway import values
from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.ledger.records import Action

_PAGE = 1000


def _cannot_decide(caller: Caller, action: Action) -> str | None:
    config, terms, name = caller.core.rules.config, action.approval, caller.name
    assert terms is not None
    if name not in config.users:
        return f"{name} is not a user, and only users approve. Use `--as NAME`."
    tool = config.tools.get(action.target) if action.kind == "tool" else None
    # Someone taken off the list since the request was made has no say either.
    current = tool.approval.approvers if tool and tool.approval else terms.approvers
    if name not in terms.approvers or name not in current:
        return f"{name} is not among the approvers: {', '.join(terms.approvers)}."
    if name == action.user and not terms.allow_requester:
        return f"{name} asked for this, and the tool does not set `allow_requester`."
    return None


def _may_see(caller: Caller, action: Action) -> bool:
    involved = [action.user, *(action.approval.approvers if action.approval else ())]
    return caller.name in involved or caller.has_role("operator")


def _describe(caller: Caller, action: Action) -> dict[str, Any]:
    assert action.approval is not None
    args, is_tool = values.parse(action.args), action.kind == "tool"
    tool = caller.core.rules.config.tools.get(action.target) if is_tool else None
    return {
        "id": action.id,
        "tool": action.target if is_tool else None,
        "summary": (tool.description if tool else "") if is_tool else args["question"],
        "args": args if is_tool else {"question": args["question"]},
        "user": action.user,
        "chain": action.chain,
        "trace_id": action.trace,
        "state": action.state,
        "asked": action.began,
        "expires": action.approval.expires,
        "approvers": action.approval.approvers,
        "required": action.approval.required,
        "given": action.approval.given,
        "may_decide": action.state == "awaiting_approval" and not _cannot_decide(caller, action),
    }


@command()
async def approvals(caller: Caller, limit: int = 1000) -> list[dict[str, Any]]:
    views, offset = caller.core.views, 0
    found: list[Action] = []
    while len(found) < limit and (
        ids := await views.action_ids("awaiting_approval", _PAGE, offset)
    ):
        offset += _PAGE
        found += [each for each in await views.actions(ids) if _may_see(caller, each)]
    waiting = [each for each in found[:limit] if each.state == "awaiting_approval"]
    return [_describe(caller, action) for action in reversed(waiting)]


@command()
async def approval(caller: Caller, id: str) -> dict[str, Any]:
    action = await caller.core.views.action(id)
    if action is None or action.approval is None or not _may_see(caller, action):
        raise ReachError("not_found", f"There is no approval {id!r} for {caller.name}.")
    return _describe(caller, action)


@command(once=True)
async def approve(caller: Caller, id: str) -> dict[str, Any]:
    return await settle(caller, id, True)


@command(once=True)
async def reject(caller: Caller, id: str, reason: str = "") -> dict[str, Any]:
    return await settle(caller, id, False, reason)


async def settle(caller: Caller, id: str, agrees: bool, reason: str = "") -> dict[str, Any]:
    action = await caller.core.views.action(id)
    if action is None or action.approval is None:
        raise ReachError("not_found", f"There is no approval {id!r}. See `reach approvals`.")
    if why := _cannot_decide(caller, action):
        raise ReachError("denied", why)
    decision = {
        "id": id,
        "fence": action.fence,
        "by": caller.name,
        "approve": agrees,
        "message": f"{caller.name} rejected it. {reason[:1000]}".strip(),
    }
    if not await caller.core.ledger.run("decide", decision):
        raise ReachError("conflict", "This request no longer waits for approval.")
    return await approval(caller, id)
