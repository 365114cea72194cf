"""Admits messages between agents, and the ends of deliveries."""

import re
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.bus.requests import Done, Resume, Send
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import Envelope, admit, allow_start, envelope, refusal
from reachbus.gateway.core import Core
from reachbus.gateway.rules import Rules

_TOPIC = re.compile(r"[^\s*?\[\]\x00-\x1f\x7f]+")
_MAX_ERROR = 4000
_CRASHES = {"delay": 0, "crashed": 1, "released": -1}


def require_send(rules: Rules, sender: str, topic: str) -> None:
    if not _TOPIC.fullmatch(topic):
        raise ReachError("invalid", f"{topic!r} is not a topic: it has a space or a wildcard.")
    if not rules.grants.may_send(sender, topic):
        raise ReachError(
            "denied", f"{sender} may not send to {topic}. Grant it under `send` in reach.yaml."
        )


def _route(
    rules: Rules, sender: str, verb: str, topic: str, to: str | None, entry: Envelope
) -> None:
    require_send(rules, sender, topic)
    subscribers = rules.grants.subscribers(topic)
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
    entry["recipients"] = recipients
    entry["inboxes"] = [rules.config.agents[name].inbox for name in recipients]
    entry["limits"] = rules.loop_limits(topic)


def message_id(sender: str, request: Send) -> str:
    return "msg_" + values.digest(sender, request.verb, request.topic, request.key or request.id)


async def send(core: Core, sender: str, request: Send) -> Any:
    rules, verb, topic = core.rules, request.verb, request.topic
    entry = envelope(rules, sender, request)
    entry["id"] = message_id(sender, request)
    entry["verb"], entry["topic"], entry["group"] = verb, topic, f"{verb} {topic}"
    entry["deadline"] = request.deadline
    try:
        body, entry["body"] = values.read(request.body)
        entry["digest"] = values.digest(body, request.to)
        allow_start(rules, sender, request, entry)
        _route(rules, sender, verb, topic, request.to, entry)
        if request.deadline and request.delivery:
            raise ReachError("invalid", "A `deadline` is set where a trace begins. Use `timeout`.")
        if verb == "publish":
            entry["window"] = entry["limits"]["duplicate_window"]
        elif verb == "broadcast":
            if request.timeout is None:
                raise ReachError("invalid", "A broadcast needs a `timeout`.")
            entry["timeout"], entry["quorum"] = request.timeout, request.quorum
    except ReachError as error:
        entry["refusal"] = refusal(error)
    return await admit(core, "send", entry)


async def done(core: Core, sender: str, request: Done) -> Any:
    rules = core.rules
    if request.delivery is None:
        raise ReachError("invalid", "`done` needs the `delivery` that it closes.")
    entry = envelope(rules, sender, request)
    entry["bundle"] = request.bundle
    if error := request.error:
        entry["crashed"] = request.crashed
        entry["error"] = {
            "code": error.code,
            "message": error.message[:_MAX_ERROR],
            "place": error.place and error.place[:400],
            "action": error.action_id and error.action_id[:64],
        }
        return await core.ledger.run("done", entry)
    try:
        entry["topic"] = request.topic
        _, entry["body"] = values.read(request.body)
        if request.topic is not None:
            _route(rules, sender, "ask", request.topic, request.to, entry)
    except ReachError as refused:
        entry["refusal"] = refusal(refused)
    return await core.ledger.run("done", entry)


async def resume(core: Core, sender: str, request: Resume) -> None:
    if request.delivery is None:
        raise ReachError("invalid", "`resume` needs a `delivery`.")
    entry = envelope(core.rules, sender, request)
    await core.ledger.run("resume", entry | {"crashes": _CRASHES[request.after]})
