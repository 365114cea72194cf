"""Who is there, and the pause switch."""

import asyncio
import secrets
import time
from typing import Any

import msgspec

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.bus.replies import Result
from reachbus.gateway import values
from reachbus.gateway.commands.dispatch import Caller, command

_ROLL_CALL_SECONDS = 1.0


@command("operator")
async def agents(caller: Caller) -> list[dict[str, Any]]:
    """Asks the agents' processes to speak up, so that idle ones cost nothing in between."""
    core, roll_call = caller.core, secrets.token_hex(8)
    declared = core.rules.config.agents
    question = msgspec.json.encode([Result(roll_call=roll_call)])
    for name in declared:
        core.connection.send(subjects.results(name, subjects.EVERY_PROCESS), question)
    expected = sum(max(agent.replicas, 1) for agent in declared.values())
    deadline = time.monotonic() + _ROLL_CALL_SECONDS
    present: list[dict[str, Any]] = []
    while len(present) < expected and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        present = await core.views.present(roll_call)
    processes: dict[str, list[dict[str, Any]]] = {name: [] for name in declared}
    for process in present:
        processes.get(process.pop("agent"), []).append(process)
    backlogs, paused = await core.views.backlogs(list(declared)), await core.views.paused()
    return [
        {
            "name": name,
            "live": bool(processes[name]),
            "processes": processes[name],
            "topics": agent.subscribes,
            "backlog": backlog,
            "paused": f"principal:{name}" in paused,
        }
        for (name, agent), backlog in zip(declared.items(), backlogs, strict=True)
    ]


@command()
async def present(caller: Caller, roll_call: str, host: str, pid: int, handling: int) -> None:
    facts = {"agent": caller.name, "host": host[:100], "pid": pid, "handling": handling}
    process = f"{caller.name} {host[:100]} {pid}"
    await caller.core.ledger.run(
        "present", {"roll_call": roll_call[:16], "process": process, "facts": values.text(facts)}
    )


@command("operator", once=True)
async def pause(caller: Caller, name: str) -> bool:
    return await _switch(caller, name, True)


@command("operator", once=True)
async def resume(caller: Caller, name: str) -> bool:
    return await _switch(caller, name, False)


async def _switch(caller: Caller, name: str, on: bool) -> bool:
    """`name` may begin with `agent:`, `tool:` or `channel:`. False if it was so already."""
    rules = caller.core.rules
    kind, _, rest = name.replace("agent:", "principal:", 1).partition(":")
    known = [*rules.gate_names(), *await caller.core.views.paused()]
    gates = {gate for gate in known if name == gate.partition(":")[2] or gate == f"{kind}:{rest}"}
    if not gates:
        raise ReachError("not_found", f"There is no agent, tool or channel named {name!r}.")
    if len(gates) > 1:
        raise ReachError("invalid", f"Say which: agent:{name}, tool:{name} or channel:{name}.")
    order = {"gate": gates.pop(), "on": on, "by": caller.name}
    return bool(await caller.core.ledger.run("pause", order))
