"""Channels, and whether the people who must decide or repair would ever hear of it."""

from reachbus.adapters.channels.switchboard import BoundChannel
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Notification
from reachbus.config.model import Config
from reachbus.infra.doctor.findings import Finding, Findings, some
from reachbus.infra.doctor.reach import Network

_WITHOUT_RECEIPTS = {"apprise"}


def check(config: Config, channels: dict[str, BoundChannel], network: Network) -> Findings:
    for name, channel in channels.items():
        at, spec = f"channels.{name}", channel.spec
        if not channel.rates:
            message = "Nothing limits how much is sent here. Add a `rate`."
            yield Finding("warning", "no-limit", at, message)
        if spec.kind in _WITHOUT_RECEIPTS:
            message = "Its service gives no receipt, so every send ends as `unverified`."
            yield Finding("warning", "no-receipt", at, message)
        if spec.recipients == ["*"]:
            message = "Whoever may use it can write to anyone. Narrow `recipients`."
            yield Finding("warning", "broad-grant", f"{at}.recipients", message)

    def heard(at: str, name: str | None, who: str) -> Findings:
        if name is None:
            message = f"No channel tells {who}, who must think of looking. Name one."
            yield Finding("warning", "unheard", at, message)
        elif cause := _why_silent(config, channels, name):
            yield Finding("problem", "unheard", at, f"{name} cannot tell {who}: {cause}")

    yield from heard("alerts", config.alerts, "operators")
    for name, tool in config.tools.items():
        if tool.enabled and (approval := tool.approval):
            at = f"tools.{name}.approval"
            yield from heard(at, approval.channel, some(approval.approvers))
            askers = [each for each in approval.approvers if network.allows(each, "tools", name)]
            all_must_agree = len(set(approval.approvers)) == approval.required
            if askers and all_must_agree and not approval.allow_requester:
                message = f"Too few others can approve for {some(askers)}. Add an approver."
                yield Finding("warning", "unapprovable", at, message)
    for name, contest in config.contests.items():
        if contest.policy == "person":
            yield from heard(f"contests.{name}", contest.channel, some(contest.deciders))


def _why_silent(config: Config, channels: dict[str, BoundChannel], name: str) -> str | None:
    if name not in channels:
        return "it is unusable." if config.channels[name].enabled else "it is disabled."
    try:
        channels[name].check(Notification("Cards and alerts name no recipient."))
    except ReachError as error:
        return f"it has no recipient of its own ({error.message})"
    return None
