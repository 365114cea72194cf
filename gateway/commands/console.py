"""What only the console asks: keys for MCP calls, and the proposals of a past round."""

from typing import Annotated, Any

from msgspec import Meta

from reachbus.bus.requests import Name, Token
from reachbus.gateway import values
from reachbus.gateway.commands.dispatch import Caller, command

_HARMLESS_SECONDS = 120  # longer would hand out stale readings


@command()
async def call_key(caller: Caller, tool: Name, digest: Token, key: Token) -> str:
    """The key of an identical call whose answer has not reached the caller, or else `key`.

    An MCP call carries no key, and one that is sent again looks like a new one.
    """
    core, rules = caller.core, caller.core.rules
    spec = rules.config.tools.get(tool)
    if spec is None or rules.grants.lacking("tools", tool, caller.name, caller.name):
        return key  # the call itself is then refused, and recorded
    bound = core.toolbox.ready(tool) or await core.toolbox.get(tool)
    harmless = bound.idempotent and not (spec.approval or spec.job)
    seconds = _HARMLESS_SECONDS if harmless else rules.config.retention.keys
    entry = {"call": f"{caller.name} {digest}", "key": key, "seconds": seconds}
    return str(await core.ledger.run("call_key", entry))


@command()
async def call_answered(caller: Caller, digest: Token, key: Token) -> None:
    await caller.core.ledger.run("call_answered", {"call": f"{caller.name} {digest}", "key": key})


@command()
async def proposals(
    caller: Caller, ids: Annotated[list[Name], Meta(max_length=200)]
) -> dict[str, dict[str, Any]]:
    """By action, as long as the ledger keeps them. Only an operator sees other users'."""
    return {
        action.id: {"state": action.state, "args": values.parse(action.args), **proposal}
        for action in await caller.core.views.actions(ids)
        if action.user == caller.name or caller.has_role("operator")
        if (proposal := values.parse(action.proposal))
    }
