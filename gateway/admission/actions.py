"""Admits actions: tool calls, notifications and questions to people."""

from typing import Any

import msgspec

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body
from reachbus.bus.notification import Notification
from reachbus.bus.requests import Call, Confirm, Job, Notify, Request
from reachbus.config.expressions import ExpressionError, holds
from reachbus.config.model import Contest
from reachbus.config.tools import RecipientRule
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import Envelope, admit, allow_start, envelope, refusal
from reachbus.gateway.core import Core
from reachbus.gateway.courier import answer
from reachbus.gateway.execution.approval import amounts
from reachbus.gateway.rules import Rules
from reachbus.identity.grants import matches
from reachbus.ledger.records import Action, Place

_RANKS = {"operation": 1, "notification": 2}  # approval cards, which are the gateway's own, have 0


def _entry(rules: Rules, sender: str, request: Request, kind: str, target: str) -> Envelope:
    entry = envelope(rules, sender, request)
    entry["id"] = "act_" + values.digest(sender, kind, target, request.key or request.id)
    entry["group"] = f"{kind} {target}"
    entry["action"] = {"kind": kind, "target": target}
    if principal := rules.principals.get(sender):
        entry["quota"] = principal.quota
    return entry


async def call(core: Core, sender: str, request: Call) -> Any:
    rules, name = core.rules, request.tool
    entry = _entry(rules, sender, request, "tool", name)
    entry["tool"], entry["mode"] = name, request.mode
    try:
        args, entry["body"] = values.read(request.args)
        entry["digest"] = values.digest(args, request.then, request.stance)
        allow_start(rules, sender, request, entry)
        place = await core.place(sender, request.delivery)
        contest = rules.config.contests.get(rules.contest_of.get(name, ""))
        if request.stance == "for":
            rules.require("tools", name, sender, place.user if place else sender)
        if not isinstance(args, dict):
            raise ReachError("invalid", "A tool's arguments are a JSON object.")
        if request.stance == "for":
            args = await _prepare(core, rules, sender, request, args, entry)
        if contest or request.mode == "propose" or request.stance != "for":
            _check_proposal(rules, sender, request, args, contest)
            proposal = {"score": request.score, "reason": request.reason, "stance": request.stance}
            entry["action"]["proposal"] = values.text(proposal)
        if request.then is not None:
            rules.require_send(sender, request.then)
            entry["action"]["outcome_to"] = {
                "topic": request.then,
                "recipients": rules.grants.subscribers(request.then),
                "limits": rules.loop_limits(request.then),
            }
    except ReachError as error:
        entry["refusal"] = refusal(error)
    return await admit(core, "act", entry)


async def _prepare(
    core: Core, rules: Rules, sender: str, request: Call, args: dict[str, Any], entry: Envelope
) -> dict[str, Any]:
    name, action = request.tool, entry["action"]
    tool = core.toolbox.ready(name) or await core.toolbox.get(name)
    args, fixed = tool.prepare(args)
    # Written afresh, so that a repeated key cannot read one way here and another at the target.
    entry["body"], entry["repeatable"] = values.text(args), tool.idempotent
    if fixed:
        action["fixed"] = fixed
    approval = tool.spec.approval
    if approval and approval.when:
        action["spend"] = amounts(args)
    if not (approval or tool.spec.check or name in rules.contest_of):
        entry["plan"] = rules.tool_plan(name, tool, sender)
    return args


def _check_proposal(
    rules: Rules, sender: str, request: Call, args: dict[str, Any], contest: Contest | None
) -> None:
    if contest is None:
        raise ReachError(
            "invalid", f"{request.tool} is in no contest. Use `call`, or list it under `contests`."
        )
    if request.stance == "veto" and sender not in contest.vetoes:
        raise ReachError("denied", f"{sender} is not among this contest's `vetoes`.")
    if request.stance == "abstain" and sender not in (*contest.expect, *contest.vetoes):
        rules.require("tools", request.tool, sender, sender)
    for field in contest.key:
        if field not in args:
            raise ReachError("invalid", f"{field} is missing, and names the contested resource.")


async def notify(core: Core, sender: str, request: Notify) -> Any:
    rules, name, message = core.rules, request.channel, request.message
    entry = _entry(rules, sender, request, "channel", name)
    entry |= {"channel": name, "mode": "notify", "window": rules.config.loops.duplicate_window}
    try:
        encoded = msgspec.json.encode(message)
        check_body(encoded)
        entry["body"], entry["digest"] = encoded.decode(), values.digest(message)
        allow_start(rules, sender, request, entry)
        if message.priority == "approval":
            raise ReachError("invalid", "priority: `approval` is for approval cards.")
        if message.receipt_within is not None and not 0 < message.receipt_within <= 30 * 86400:
            raise ReachError("invalid", "receipt_within: give seconds, up to 30 days.")
        place = await core.place(sender, request.delivery)
        for channel in filter(None, (name, message.fallback)):
            rules.require("channels", channel, sender, place.user if place else sender)
            core.switchboard.get(channel).check(message)
            await _check_recipients(core, rules, channel, message, place)
        await _check_files(core, sender, message, place)
        entry["action"] |= {
            "rank": _RANKS[message.priority],
            "fallback": message.fallback,
            "receipt_within": message.receipt_within,
        }
        # What a rate would count depends on how the message is split, which is found out later.
        if not (bound := core.switchboard.get(name)).rates:
            entry["plan"] = rules.channel_plan(name, bound, sender, 1)
        if message.result_of:
            entry["action"] |= await _source(core, sender, message.result_of, place)
        elif not message.files:
            entry["action"]["merge"] = values.digest(sorted(message.to), message.priority)
    except ReachError as error:
        entry["refusal"] = refusal(error)
    return await admit(core, "act", entry)


async def _check_recipients(
    core: Core, rules: Rules, channel: str, message: Notification, place: Place | None
) -> None:
    allowed = rules.config.channels[channel].recipients
    origin = None
    if isinstance(allowed, RecipientRule) and message.to and place:
        origin = await core.views.origin(place.trace)
    for to in message.to:
        cause = ""
        try:
            if isinstance(allowed, RecipientRule):
                fine = holds(allowed.when, {"to": to, "origin": origin})
            else:
                fine = matches(to, allowed)
        except ExpressionError as error:
            fine, cause = False, f" ({error})"
        if not fine:
            raise ReachError("denied", f"{to!r} is not among the `recipients` of {channel}{cause}.")


async def _check_files(core: Core, sender: str, message: Notification, place: Place | None) -> None:
    if len(message.files) > 20:
        raise ReachError("too_large", "files: a notification carries at most 20.")
    for reference in message.files:
        file = await core.views.file(reference)
        if not file or not (
            file.trace == place.trace if place else file.by == sender and not file.trace
        ):
            raise ReachError("not_found", f"files: {reference[:80]!r} is not a file of this trace.")


async def _source(core: Core, sender: str, id: str, place: Place | None) -> dict[str, Any]:
    source = await _own_action(core, sender, id, place)
    if source.kind != "tool" or source.state != "succeeded":
        raise ReachError("invalid", f"result_of: {id} is not a tool call that has succeeded.")
    return {
        "source": source.result,
        "source_tool": source.target,
        "parent": id if place and place.trace == source.trace else None,
    }


async def confirm(core: Core, sender: str, request: Confirm) -> Any:
    rules = core.rules
    entry = _entry(rules, sender, request, "confirm", "confirm")
    question = {
        "question": request.question,
        "approvers": request.approvers,
        "expires": request.expires or 86400,
        "channel": request.channel,
    }
    entry |= {"mode": "confirm", "body": values.text(question), "digest": values.digest(question)}
    entry["repeatable"] = True
    try:
        allow_start(rules, sender, request, entry)
        place = await core.place(sender, request.delivery)
        principal = rules.principals.get(sender)
        if not principal or not (place or principal.send or principal.tools or principal.channels):
            raise ReachError("denied", f"{sender} has no grants, and so nothing to ask about.")
        for name in request.approvers:
            if name not in rules.config.users:
                raise ReachError("invalid", f"approvers: {name!r} is not a user in reach.yaml.")
        if request.channel:
            rules.require("channels", request.channel, sender, place.user if place else sender)
    except ReachError as error:
        entry["refusal"] = refusal(error)
    return await admit(core, "act", entry)


async def _own_action(core: Core, sender: str, id: str, place: Place | None) -> Action:
    """An action that the sender made, began the trace of, or is working in the trace of."""
    action = await core.views.action(id)
    if action is None or not (
        sender in (action.by, action.user)
        or (place is not None and place.trace == action.trace)
        or core.rules.grants.has_role(sender, "operator")
    ):
        raise ReachError("not_found", f"{sender} has no action {id!r}. It may have expired.")
    return action


async def job(core: Core, sender: str, request: Job) -> None:
    place = await core.place(sender, request.delivery)
    action = await _own_action(core, sender, request.action_id, place)
    if request.do == "wait":
        entry = envelope(core.rules, sender, request)
        await core.ledger.run("wait", entry | {"id": action.id, "mode": "wait"})
    elif request.do == "status":
        answer(core, sender, request, action.state)
    elif sender in (action.by, action.user) or core.rules.grants.has_role(sender, "operator"):
        stopped = await core.ledger.run("stop_action", {"id": action.id, "by": sender})
        answer(core, sender, request, stopped)
    else:
        raise ReachError("denied", f"Only {action.by} and {action.user} may cancel this action.")
