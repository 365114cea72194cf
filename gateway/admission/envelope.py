"""What the ledger is told about every request.

A refusal goes to the ledger too, which applies it only if the request has not run before.
"""

import asyncio
import re
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.bus.requests import Request
from reachbus.gateway.core import Core
from reachbus.gateway.rules import Rules

Envelope = dict[str, Any]

_FILE = re.compile(r"file_[0-9a-f]{32}")
# A handler that runs again gets this long to repeat its earlier calls before a new one is refused.
_MATCHING_PAUSES = (0.05, 0.15, 0.3, 0.5)


def envelope(rules: Rules, sender: str, request: Request) -> Envelope:
    """Each field costs the ledger time, so those that say nothing are left out."""
    entry = {"version": rules.version, "by": sender, "request": request.id}
    if request.reply:
        entry["address"] = request.reply
    if request.announce:
        entry["announce"] = True
    if request.delivery:
        entry["delivery"] = request.delivery
    if request.run:
        entry["run"] = request.run
    if sender in rules.config.agents:
        entry["is_agent"] = True
    if request.step:
        entry["step"] = request.step
    return entry


def refusal(error: ReachError) -> dict[str, str]:
    return {"code": error.code, "message": error.message}


def allow_start(rules: Rules, sender: str, request: Request, entry: Envelope) -> None:
    """Raise unless the request names a delivery, or its sender may begin a trace."""
    if request.delivery is not None:
        return
    if agent := rules.config.agents.get(sender):
        if agent.starts is None:
            raise ReachError(
                "denied",
                f"{sender} may act only on a message that it is handling. "
                "To let it begin traces, give it a `starts` rate in reach.yaml.",
            )
        entry["starts"] = agent.starts.model_dump()
    if "file_" in entry["body"]:
        entry["files"] = _FILE.findall(entry["body"])[:1000]


async def admit(core: Core, op: str, entry: Envelope) -> Any:
    outcome = await core.ledger.run(op, entry)
    for pause in _MATCHING_PAUSES if outcome == "unmatched" else ():
        await asyncio.sleep(pause)
        entry["last_try"] = pause == _MATCHING_PAUSES[-1]
        if (outcome := await core.ledger.run(op, entry)) != "unmatched":
            break
    return outcome


async def refuse(core: Core, sender: str, request: Request, error: ReachError) -> None:
    entry = envelope(core.rules, sender, request)
    await core.ledger.run("refuse", entry | {"refusal": refusal(error)})
