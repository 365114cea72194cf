"""The MCP server. It keeps no state, so any console can take any request."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from reachbus.agents import Client
from reachbus.agents.encoding import decode, encode, fingerprint
from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.bus.replies import Result
from reachbus.bus.requests import Call
from reachbus.console.mcp import results
from reachbus.console.pending import Pending

Context = ServerRequestContext[Any, Any]

_KEY = "reach/key"
_COMMAND_SECONDS = 35
_PROGRESS_SECONDS = 5
_FIRST_PROGRESS = 0.5
_NO_OUTCOME = ("timeout", "unknown")
_INSTRUCTIONS = (
    "These tools act on real systems, and every call is recorded. Some wait for a person's "
    "approval or for a long job. If a call says that it has not finished, call it again with "
    "exactly the same arguments: that waits for the same action and does not repeat it."
)


@dataclass(frozen=True)
class Peer:
    """Who makes a request."""

    link: Link
    wait: float  # seconds for which a call is held open
    is_gone: Callable[[], bool] = lambda: False


def build(peer_of: Callable[[Context], Awaitable[Peer]]) -> Server[Any]:
    async def list_tools(ctx: Context, _params: Any) -> types.ListToolsResult:
        try:
            tools = await _command(await peer_of(ctx), "tools")
        except ReachError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from error
        return types.ListToolsResult(tools=list(map(_describe, tools)))

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await _call(ctx, await peer_of(ctx), params)
        except ReachError as error:
            return results.failure(error)

    return Server(
        "agent-reach",
        version=version("reachbus"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _describe(tool: dict[str, Any]) -> types.Tool:
    schema = tool["parameters"] if isinstance(tool["parameters"], dict) else {}
    return types.Tool(
        name=tool["name"],
        description=tool["description"] or tool["name"],
        input_schema={"properties": {}, **schema, "type": "object"},
    )


async def _command(peer: Peer, name: str, /, **params: Any) -> Any:
    try:
        return await asyncio.wait_for(Client(peer.link).command(name, **params), _COMMAND_SECONDS)
    except TimeoutError:
        raise ReachError("unavailable", "No gateway answers.") from None


async def _call(
    ctx: Context, peer: Peer, params: types.CallToolRequestParams
) -> types.CallToolResult:
    tool, args = params.name, encode(params.arguments or {})
    given: Any = (params.meta or {}).get(_KEY)
    for what, text in (("The tool's name", tool), (_KEY, "-" if given is None else given)):
        if not (isinstance(text, str) and 0 < len(text) <= 256):
            raise ReachError("invalid", f"{what} is text of 1 to 256 characters.")
    digest, fresh = fingerprint(tool, args), secrets.token_hex(16)
    key = given or await _command(peer, "call_key", tool=tool, digest=digest, key=fresh)
    try:
        result = await _follow(ctx, peer, Call(tool=tool, args=args, key=key))
    except ReachError as error:
        if error.code in _NO_OUTCOME:
            raise
        answer = results.failure(error)
    else:
        if result.waiting:
            return results.unfinished(result)
        answer = await results.success(result, decode(result.value), Client(peer.link).files)
    if not given and not peer.is_gone():
        with contextlib.suppress(ReachError):  # the next call then joins this one, and says so
            await _command(peer, "call_answered", digest=digest, key=key)
    return answer if given or key == fresh else results.joined(answer)


async def _follow(ctx: Context, peer: Peer, call: Call) -> Result:
    ends, pause = time.monotonic() + peer.wait, _FIRST_PROGRESS
    with Pending(peer.link, call) as pending:
        for step in itertools.count(1):
            result = await pending.wait(max(min(pause, ends - time.monotonic()), 0))
            apart = peer.is_gone() or peer.link.connection.ended.done()
            if not result.waiting or time.monotonic() >= ends or apart:
                break
            await ctx.session.report_progress(step, message=f"Waiting for {result.waiting}.")
            pause = min(pause * 2, _PROGRESS_SECONDS)
    return result
