"""The console acts for a principal by writing to that principal's own outbox.

So the gateway checks grants and roles as it does for any other client.
"""

import asyncio
from collections.abc import Collection
from typing import Any

from reachbus.agents import Client
from reachbus.bus import subjects
from reachbus.bus.connection import Connection
from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link

_COMMAND_SECONDS = 35  # the gateway gives the audit service 30


class Principals:
    def __init__(self, hub: Connection) -> None:
        self._hub = hub
        self._links: dict[str, Link] = {}
        self._changing = asyncio.Lock()

    async def link(self, name: str) -> Link:
        if name not in self._links:
            async with self._changing:
                if name not in self._links:
                    link = Link(self._hub, name)
                    await link.open()
                    self._links[name] = link
        return self._links[name]

    async def command(self, principal: str, name: str, /, **params: Any) -> Any:
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                return await Client(await self.link(principal)).command(name, **params)
        except TimeoutError:
            message = "No gateway answers. A change that you asked for may still be made."
            raise ReachError("timeout", message) from None

    async def keep_only(self, names: Collection[str]) -> None:
        """A removed principal has no outbox, and its link would try to write to it for ever."""
        removed = {name: self._links.pop(name) for name in self._links.keys() - names}
        outboxes = set(map(subjects.outbox, removed))
        self._hub.abandon(outboxes.__contains__)
        await asyncio.gather(*(link.close() for link in removed.values()))
