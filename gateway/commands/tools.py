"""What a caller may use, and the state of tools and channels."""

import secrets
from typing import Any, get_args

from reachbus.adapters.channels.message import Item
from reachbus.adapters.faults import Fault, Uncertain
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Notification
from reachbus.config.model import Role
from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.gateway.execution.channels import receipt


@command()
async def tools(caller: Caller) -> list[dict[str, Any]]:
    rules = caller.core.rules
    place = await caller.core.place(caller.name, caller.delivery)
    originator = place.user if place else caller.name
    usable = [
        name
        for name, tool in rules.config.tools.items()
        if tool.enabled and not rules.grants.lacking("tools", name, caller.name, originator)
    ]
    return await caller.core.toolbox.describe(usable)


@command()
async def grants(caller: Caller) -> dict[str, Any]:
    """The caller's roles, and the channels and topics that it may use here."""
    rules = caller.core.rules
    place = await caller.core.place(caller.name, caller.delivery)
    originator = place.user if place else caller.name
    topics: dict[str, list[str]] = {}
    for name, agent in rules.config.agents.items():
        for topic in agent.subscribes:
            if name != caller.name and rules.grants.may_send(caller.name, topic):
                topics.setdefault(topic, []).append(name)
    return {
        "name": caller.name,
        "roles": [role for role in get_args(Role) if caller.has_role(role)],
        "topics": topics,
        "channels": {
            name: channel.description
            for name, channel in rules.config.channels.items()
            if channel.enabled
            and not rules.grants.lacking("channels", name, caller.name, originator)
        },
    }


@command("operator")
async def tool_states(caller: Caller) -> list[dict[str, Any]]:
    views, declared = caller.core.views, caller.core.rules.config.tools
    paused, breakers = await views.paused(), await views.open_breakers(list(declared))
    return [
        {
            "name": name,
            "kind": tool.kind,
            "description": tool.description,
            "enabled": tool.enabled,
            "paused": f"tool:{name}" in paused,
            "breaker": "open" if is_open else "closed",
        }
        for (name, tool), is_open in zip(declared.items(), breakers, strict=True)
    ]


@command("operator", once=True)
async def test_channel(caller: Caller, channel: str, to: list[str] | None = None) -> Any:
    """One trial send, past the ledger's queue, so that a failure is reported and not retried."""
    if channel not in caller.core.rules.config.channels:
        raise ReachError("not_found", f"There is no channel named {channel!r}.")
    bound, id = caller.core.switchboard.get(channel), secrets.token_hex(16)
    message = Notification("If you can read this, the channel works.", "Trial message", to or [])
    bound.check(message)
    try:
        return receipt(await bound.send([Item(id, message, id, caller.name, [], [])], id))
    except Fault as fault:
        raise ReachError(
            "unknown" if isinstance(fault, Uncertain) else "failed", str(fault)
        ) from None
