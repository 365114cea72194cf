"""Admits messages between agents, and the ends of deliveries."""

from collections.abc import Awaitable
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.bus.requests import Done, Resume, Send
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import admit, allow_start, envelope, refusal
from reachbus.gateway.core import Core

_MAX_ERROR = 4000
_CRASHES = {"delay": 0, "crashed": 1, "released": -1}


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
        entry["route"] = rules.route(sender, verb, topic, request.to)
        if request.deadline and request.delivery:
            raise ReachError("invalid", "A `deadline` is set where a trace begins. Use `timeout`.")
        if verb == "publish":
            entry["window"] = rules.loop_limits(topic)["duplicate_window"]
        elif verb == "broadcast":
            if request.timeout is None:
                raise ReachError("invalid", "A broadcast needs a `timeout`.")
            entry["timeout"], entry["quorum"] = request.timeout, request.quorum
    except ReachError as error:
        entry["refusal"] = refusal(error)
    return await admit(core, "send", entry)


def done(core: Core, sender: str, request: Done) -> Awaitable[Any]:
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
        return core.ledger.run("done", entry)
    try:
        entry["topic"] = request.topic
        _, entry["body"] = values.read(request.body)
        if request.topic is not None:
            entry["route"] = rules.route(sender, "ask", request.topic, request.to)
    except ReachError as refused:
        entry["refusal"] = refusal(refused)
    return core.ledger.run("done", entry)


async def resume(core: Core, sender: str, request: Resume) -> None:
    if request.delivery is None:
        raise ReachError("invalid", "`resume` needs a `delivery`.")
    entry = envelope(core.rules, sender, request)
    await core.ledger.run("resume", entry | {"crashes": _CRASHES[request.after]})
