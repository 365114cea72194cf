"""The latest events of some tools or channels, which the archive finds by their names."""

import asyncio
from collections.abc import Iterable
from typing import Any

from reachbus.console.access import Caller

_NAMES = 12
_EVENTS = 300  # for each


async def latest(caller: Caller, kind: str, names: Iterable[str]) -> list[dict[str, Any]]:
    """Newest first."""
    wanted = list(names)[:_NAMES]
    pages = await asyncio.gather(*(caller.command("search", text=n, limit=_EVENTS) for n in wanted))
    events = [
        event
        for name, found in zip(wanted, pages, strict=True)
        for event in found["events"]
        if event.get(kind) == name
    ]
    return sorted(events, key=lambda event: (event["time"], event["seq"]), reverse=True)


async def busiest(caller: Caller, kind: str) -> list[str]:
    """The tools or channels that the caller's view of the last week has, the busiest first."""
    rows = (await caller.command("traffic", seconds=7 * 86400))["actions"]
    declared = getattr(caller.config, f"{kind}s")
    return list(dict.fromkeys(row[kind] for row in rows if row[kind] in declared))
