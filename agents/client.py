"""Acting from outside a handler. Each verb begins a trace."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from reachbus.agents.verbs import Verbs
from reachbus.bus import connection
from reachbus.bus.credentials import read_credentials
from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.bus.replies import Result
from reachbus.bus.requests import Request


class Client(Verbs):
    def __init__(self, link: Link) -> None:
        self._link = link

    @property
    def name(self) -> str:
        return self._link.principal

    async def cancel(self, trace_id: str) -> bool:
        """Call off what has not happened yet in a trace. False if nothing was left."""
        return bool(await self.command("cancel", trace=trace_id))

    async def rollback(self, trace_id: str) -> list[dict[str, Any]]:
        """Cancel a trace and undo its effects, latest first. Each entry says if it is `undone`."""
        return await self._roll_back(trace_id)

    async def _send(
        self,
        request: Request,
        timeout: float | None = None,
        *,
        waits: bool = False,
        on_trace: Callable[[str], None] | None = None,
    ) -> Result:
        request.announce = timeout is not None or on_trace is not None
        heard = (lambda interim: on_trace(interim.trace_id or "")) if on_trace else None
        return await self._link.request(request, timeout, heard)

    _once = _send


@contextlib.asynccontextmanager
async def open_link(credentials: str | Path | None) -> AsyncIterator[Link]:
    path = credentials or os.environ.get("REACH_CREDS")
    if not path:
        raise ReachError(
            "invalid",
            "REACH_CREDS is not set. Start this agent with `reach up`, or set it to the file "
            "that `reach creds NAME` gives.",
        )
    found = read_credentials(path)
    broker = await connection.connect(found.servers, found.seed, name=found.name, ca=found.ca)
    link = Link(broker, found.name)
    try:
        await link.open()
        yield link
    finally:
        await link.close()
        await broker.close()


@contextlib.asynccontextmanager
async def connect(credentials: str | Path | None = None) -> AsyncIterator[Client]:
    """Act as the principal of a credential file; by default, the one that REACH_CREDS names."""
    async with open_link(credentials) as link:
        yield Client(link)
