"""A task is an `ask` of a planner's topic."""

from reachbus.agents.encoding import encode
from reachbus.bus.errors import ReachError
from reachbus.bus.requests import Send
from reachbus.config.planner import task_topic
from reachbus.console.access import Caller
from reachbus.identity.grants import Grants


def planners_for(caller: Caller) -> list[str]:
    grants = Grants(caller.config)
    return [p for p in caller.config.planners if grants.may_send(caller.name, task_topic(p))]


def task_message(caller: Caller, request: str, planner: str | None, key: str) -> Send:
    usable = planners_for(caller)
    if planner is None and len(usable) > 1:
        raise ReachError("invalid", f"planner: choose one of {', '.join(usable)}.")
    planner = planner or next(iter(usable), None)
    if planner not in usable:
        message = f"{caller.name} may use no such planner. Grant `task.NAME` under `send`."
        raise ReachError("denied", message)
    assert planner is not None
    body = encode({"request": request})
    return Send(verb="ask", topic=task_topic(planner), to=planner, body=body, key=key)
