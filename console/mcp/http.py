"""MCP's Streamable HTTP transport, for requests whose token has been checked."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reachbus.console.access import Caller
from reachbus.console.mcp.server import Context, Peer, build

_NOTICE_BYTES = 4096


@dataclass(eq=False)
class _Exchange:
    caller: Caller
    request_id: object = None
    gone: bool = False  # nobody reads its answer


async def _peer_of(ctx: Context) -> Peer:
    assert ctx.request is not None
    exchange: _Exchange = ctx.request.scope["state"]["exchange"]
    exchange.request_id, caller = ctx.request_id, exchange.caller
    return Peer(await caller.link(), caller.config.console.mcp_wait, lambda: exchange.gone)


def _cancelled_id(body: bytes) -> object:
    """Without sessions, the SDK cannot bring a cancellation to its request."""
    with contextlib.suppress(ValueError, RecursionError):
        match msgspec.json.decode(body):
            case {"method": "notifications/cancelled", "params": {"requestId": id}}:
                return id
    return None


@contextlib.asynccontextmanager
async def running() -> AsyncIterator[ASGIApp]:
    manager = StreamableHTTPSessionManager(build(_peer_of), stateless=True)
    exchanges: set[_Exchange] = set()

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        this = scope["state"]["exchange"] = _Exchange(scope["state"]["caller"])
        start = bytearray()

        async def watch() -> Message:
            message = await receive()
            if message["type"] == "http.disconnect":
                this.gone = True
                return message
            start.extend(message.get("body", b"")[: _NOTICE_BYTES - len(start)])
            if not message.get("more_body") and (id := _cancelled_id(bytes(start))) is not None:
                # Another client of this principal may use the same id. It is told to call again.
                for other in exchanges:
                    other.gone |= (other.caller.name, other.request_id) == (this.caller.name, id)
            return message

        exchanges.add(this)
        try:
            await manager.handle_request(scope, watch, send)
        finally:
            exchanges.remove(this)

    async with manager.run():
        yield handle
