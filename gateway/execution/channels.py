"""A notification's steps: intent, then one send, alone or as a digest."""

import time
from typing import Any

import msgspec
import structlog

from reachbus.adapters.channels.message import Accepted, Card, Item
from reachbus.adapters.channels.switchboard import BoundChannel
from reachbus.adapters.faults import Fault
from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Notification
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.gateway.execution import lookups, retries
from reachbus.gateway.execution.retries import Report, Traits
from reachbus.gateway.files import ActionFiles
from reachbus.ledger.records import Action, DecidedCard

_log = structlog.get_logger()


async def step(core: Core, action: Action, leased_until: float) -> Any:
    rules, name = core.rules, action.target
    channel = core.switchboard.get(name)
    traits = Traits(channel.spec.retries, key_window=channel.key_window if channel.keyed else 0)
    if action.intent == action.fence:
        return await _send(core, action, channel, traits, leased_until)
    if action.unreported and action.noticed != action.intent:
        return retries.after_interruption(action, traits, time.time())
    if action.stage == "read_back" or (action.doubt and not traits.may_repeat(action, time.time())):
        return retries.park(action)

    if action.by != subjects.SYSTEM:
        rules.require("channels", name, action.by, action.user)
    elif not channel.spec.enabled:
        raise ReachError("denied", f"{name} is disabled in reach.yaml.")
    parts = channel.cost([await _item(core, action)]) if channel.rates else 1
    plan = rules.channel_plan(name, channel, action.by, max(parts - action.progress, 1))
    begin = {"id": action.id, "fence": action.fence, "version": rules.version, "plan": plan}
    return await core.ledger.run("begin", begin)


async def _item(core: Core, action: Action) -> Item:
    message = msgspec.json.decode(action.args, type=Notification)
    files = ActionFiles(core, action)
    return Item(
        action.id,
        message,
        action.trace,
        action.user,
        action.chain,
        [await files.get(reference) for reference in message.files],
        action.source_tool,
        values.parse(action.source),
        msgspec.json.decode(action.card, type=Card) if action.card else None,
    )


async def _send(
    core: Core, action: Action, channel: BoundChannel, traits: Traits, leased_until: float
) -> Report:
    riders = [each for each in await core.views.actions(action.riders) if each.carrier == action.id]
    items = [await _item(core, each) for each in (action, *riders)]
    if time.monotonic() > leased_until:
        return retries.after_lapse(action)
    try:
        accepted = await channel.send(items, lookups.key(action), action.progress)
    except Fault as fault:
        report = retries.after_fault(action, fault, traits, time.time())
        report.pop("healthy", None)  # a channel has no breaker: its messages wait instead
        return report
    return {"state": "succeeded", "result": values.text(receipt(accepted))}


def receipt(accepted: Accepted) -> dict[str, Any]:
    return {
        "state": "accepted" if accepted.verified else "unverified",
        "message_id": accepted.message_id,
        "detail": accepted.detail,
    }


async def update_card(core: Core, decided: DecidedCard) -> None:
    card = msgspec.json.decode(decided.card, type=Card)
    sent = msgspec.json.decode(decided.sent, type=Accepted)
    try:
        await core.switchboard.get(decided.channel).settle(card, sent, decided.outcome)
    except (Fault, ReachError) as error:
        _log.warning(
            "card.not_updated", trace_id=decided.trace, channel=decided.channel, error=str(error)
        )
