"""One version of the configuration, in the forms that the gateway and the ledger ask for."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from reachbus.adapters.channels.switchboard import BoundChannel
from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config, TopicLoops
from reachbus.config.units import Rate
from reachbus.identity.grants import Grants, Kind, matches
from reachbus.ledger.client import setting

_TOPIC = re.compile(r"[^\s*?\[\]\x00-\x1f\x7f]+")
_SENDS_AT_ONCE = 16
_LIMITED_SENDS_AT_ONCE = 4


def _gate(name: str, rates: Iterable[Rate | None], at_once: int | None = None) -> dict[str, Any]:
    limits = [rate.model_dump() for rate in rates if rate]
    return {"name": name, "rates": limits or None, "max": at_once}


class Rules:
    def __init__(self, version: int, config: Config) -> None:
        self.version = version
        self.config = config
        self.principals = config.principals
        self.grants = Grants(config)
        self.contest_of = {
            tool: name for name, contest in config.contests.items() for tool in contest.tools
        }
        self.require = lru_cache(maxsize=4096)(self._require)
        self.tool_plan = lru_cache(maxsize=4096)(self._tool_plan)
        self.channel_plan = lru_cache(maxsize=4096)(self._channel_plan)
        self.route = lru_cache(maxsize=1024)(self._route)
        self.loop_limits = lru_cache(maxsize=4096)(self._loop_limits)

    def _require(self, kind: Kind, target: str, actor: str, originator: str) -> None:
        """Raise unless the tool or channel is there, enabled, and granted to both."""
        declared = getattr(self.config, kind)
        if target not in declared:
            usable = [
                name for name in declared if not self.grants.lacking(kind, name, actor, actor)
            ]
            close = difflib.get_close_matches(target, usable, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise ReachError("not_found", f"There is no {kind[:-1]} named {target!r}.{hint}")
        if lacking := self.grants.lacking(kind, target, actor, originator):
            who = lacking if lacking == actor else f"{lacking}, who began this trace,"
            raise ReachError(
                "denied", f"{who} may not use {target}. Grant it under `{kind}` in reach.yaml."
            )
        if not declared[target].enabled:
            raise ReachError("denied", f"{target} is disabled in reach.yaml.")

    def require_send(self, sender: str, topic: str) -> None:
        if not _TOPIC.fullmatch(topic):
            raise ReachError("invalid", f"{topic!r} is not a topic: it has a space or a wildcard.")
        if not self.grants.may_send(sender, topic):
            raise ReachError(
                "denied", f"{sender} may not send to {topic}. Grant it under `send` in reach.yaml."
            )

    def _route(self, sender: str, verb: str, topic: str, to: str | None) -> str:
        """Who gets the message, and within which limits."""
        self.require_send(sender, topic)
        subscribers = self.grants.subscribers(topic)
        recipients = [name for name in subscribers if name != sender]
        if to is not None:
            if to not in subscribers:
                raise ReachError("not_found", f"{to!r} does not subscribe to {topic}.")
            recipients = [to]
        elif verb == "ask":
            recipients = recipients or subscribers  # an agent may ask itself, but never by surprise
            if len(recipients) > 1:
                names = ", ".join(recipients[:20])
                raise ReachError(
                    "invalid", f"{names} subscribe to {topic}. Choose one with `to`, or broadcast."
                )
        if not recipients and verb != "publish":
            raise ReachError("not_found", f"No agent subscribes to {topic}.")
        inboxes = [self.config.agents[name].inbox for name in recipients]
        limits = self.loop_limits(topic)
        return setting({"recipients": recipients, "inboxes": inboxes, "limits": limits})

    def tool_gates(self, name: str, tool: BoundTool) -> list[dict[str, Any]]:
        gates = [_gate(f"tool:{name}", [tool.rate], tool.spec.concurrency)]
        if tool.target:
            hosts = (tool.target, tool.target.rpartition(":")[0])
            limited = [host for host in hosts if host in self.config.targets]
            gates += [_gate(f"target:{host}", [self.config.targets[host]]) for host in limited]
        return gates

    def _principal_gate(self, name: str) -> dict[str, Any]:
        principal = self.principals.get(name)
        return _gate(f"principal:{name}", [principal.rate if principal else None])

    def _tool_plan(self, name: str, tool: BoundTool, actor: str) -> str:
        """What the ledger must see satisfied before it writes an intent."""
        plan = {
            "gates": [self._principal_gate(actor), *self.tool_gates(name, tool)],
            "breaker": tool.spec.breaker.model_dump(),
            "fingerprint": tool.fingerprint,
            "idempotent": tool.idempotent,
        }
        return setting(plan)

    def _channel_plan(self, name: str, channel: BoundChannel, actor: str, cost: int) -> str:
        at_once = _LIMITED_SENDS_AT_ONCE if channel.rates else _SENDS_AT_ONCE
        plan = {
            "gates": [
                self._principal_gate(actor),
                _gate(f"channel:{name}", channel.rates, at_once),
            ],
            "cost": cost,
            "digest_bytes": channel.digest_bytes,
        }
        return setting(plan)

    def gate_names(self) -> list[str]:
        config = self.config
        declared: dict[str, Iterable[str]] = {
            "tool": config.tools,
            "channel": config.channels,
            "target": config.targets,
            "principal": self.principals,
        }
        return [f"{kind}:{name}" for kind, names in declared.items() for name in names]

    def _loop_limits(self, topic: str) -> dict[str, Any]:
        loops = self.config.loops
        glob = next((glob for glob in loops.topics if matches(topic, [glob])), "")
        own = loops.topics.get(glob, TopicLoops()).model_dump(exclude_none=True)
        return {
            **loops.model_dump(include=set(TopicLoops.model_fields)),
            **own,
            "feedback_count": f"feedback {glob}" if "feedback" in own else "feedback",
            "delivery_count": f"deliveries {glob}" if "deliveries" in own else "deliveries",
        }
