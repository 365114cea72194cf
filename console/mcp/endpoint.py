"""/mcp: checks the caller, and only then loads the MCP SDK."""

from importlib.util import find_spec

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from reachbus.bus.errors import ReachError
from reachbus.console.access import access_of
from reachbus.console.lazy import Lazy


class Endpoint(Lazy):
    def __init__(self) -> None:
        super().__init__("reachbus.console.mcp.http")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        access = access_of(request)
        caller = request.state.caller = await access.bearer(request)
        origin = request.headers.get("origin")
        if origin is not None and origin != caller.config.console.public_url(access.site):
            raise ReachError("denied", "Pages of other sites may not use this endpoint.")
        if find_spec("mcp") is None:
            raise ReachError("unavailable", "This needs the `mcp` extra: install reachbus[mcp].")
        await super().__call__(scope, receive, send)
