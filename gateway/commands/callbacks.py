"""Word from outside, passed on by the console: a job's end, or a click on an approval card.

The secrets that vouch for them are known only here.
"""

import ipaddress
from typing import Any

import msgspec

from reachbus.adapters.channels.webhook import verify
from reachbus.bus.errors import ReachError
from reachbus.config.site import resolve
from reachbus.gateway import values
from reachbus.gateway.commands.approvals import settle
from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.gateway.execution import jobs


class _JobCallback(msgspec.Struct):
    action_id: str  # within the signed body, so that it cannot be turned on another job
    state: str
    result: Any = None


def _is_allowed(source: str, allowed: list[str]) -> bool:
    try:
        address = ipaddress.ip_address(source)
    except ValueError:
        return not allowed
    return not allowed or any(address in ipaddress.ip_network(each) for each in allowed)


@command("operator")
async def job_callback(
    caller: Caller, id: str, headers: dict[str, str], body: bytes, source: str
) -> bool:
    """False for a genuine callback that came late or again."""
    core = caller.core
    action = await core.views.action(id)
    tool = action and action.kind == "tool" and core.rules.config.tools.get(action.target)
    rule = tool.job.callback if tool and tool.job else None
    if not (
        rule
        and _is_allowed(source, rule.sources)
        and verify(resolve(rule.secret, core.site.variables()), headers, body)
    ):
        raise ReachError("denied", "No job takes a callback with this signature from this source.")
    try:
        said = msgspec.convert(values.read(msgspec.Raw(body))[0], _JobCallback)
    except msgspec.ValidationError as error:
        raise ReachError("invalid", f"The callback's body: {error}") from error
    if said.action_id != id:
        raise ReachError("denied", "This callback was signed for another job.")
    if said.state not in ("succeeded", "failed"):
        raise ReachError("invalid", "The callback's `state` is `succeeded` or `failed`.")
    ending = {"state": "succeeded", "result": values.text(said.result)}
    if said.state == "failed":
        ending = jobs.failed(said.result)
    return bool(await core.ledger.run("complete_job", {"id": id, **ending}))


@command("operator")
async def channel_callback(
    caller: Caller, channel: str, headers: dict[str, str], body: bytes
) -> dict[str, Any]:
    core = caller.core
    if channel not in core.rules.config.channels:
        raise ReachError("not_found", f"There is no channel named {channel!r}.")
    reaction = await core.switchboard.get(channel).react(headers, body)
    reply = {
        "status": reaction.status,
        "body": reaction.body,
        "content_type": reaction.content_type,
    }
    if click := reaction.click:
        users = core.rules.config.users.items()
        name = next(
            (name for name, user in users if user.accounts.get(channel) == click.account), ""
        )
        try:
            if not name:
                raise ReachError(
                    "denied", f"No user has the account {click.account!r} on {channel}."
                )
            await settle(Caller(core, name), click.card_id, click.approve)
        except ReachError as error:
            reply["refused"] = error.message
    return reply
