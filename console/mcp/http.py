"""MCP's Streamable HTTP transport, for requests whose token has been checked."""

import contextlib
from collections.abc import AsyncIterator

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reachbus.console.mcp.server import Context, Peer, build


async def _peer_of(ctx: Context) -> Peer:
    assert ctx.request is not None
    state = ctx.request.scope["state"]
    caller = state["caller"]
    return Peer(await caller.link(), caller.config.console.mcp_wait, lambda: "gone" in state)


@contextlib.asynccontextmanager
async def running() -> AsyncIterator[ASGIApp]:
    manager = StreamableHTTPSessionManager(build(_peer_of), stateless=True)

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> Message:
            message = await receive()
            if message["type"] == "http.disconnect":
                scope["state"]["gone"] = True
            return message

        await manager.handle_request(scope, watch, send)

    async with manager.run():
        yield handle
