"""MCP on standard input and output. It needs only one principal's credential file."""

from pathlib import Path

from mcp.server.stdio import stdio_server

from reachbus.agents.client import open_link
from reachbus.console.mcp.server import Context, Peer, build


async def serve(credentials: Path | None, wait: float) -> None:
    async with open_link(credentials) as link, stdio_server() as (reading, writing):

        async def peer_of(_ctx: Context) -> Peer:
            return Peer(link, wait)

        server = build(peer_of)
        await server.run(reading, writing, server.create_initialization_options())
