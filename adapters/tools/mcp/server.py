"""The connection to one MCP server, which all of its tools share."""

import asyncio
import hashlib
import importlib
import logging
import shlex
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import msgspec
from pydantic import BeforeValidator, model_validator

from reachbus.adapters.faults import NotSent
from reachbus.adapters.tools.children import Chatter, environment
from reachbus.adapters.tools.fields import HeaderName, HeaderValue, Text, WebAddress
from reachbus.adapters.tools.secrets import Secrets
from reachbus.config.units import Section

if TYPE_CHECKING:
    from mcp import Client

Definition = dict[str, Any]
_CONNECTING = 30.0  # `npx` and `uvx` download a server before they start it
_LISTING = 10.0
_MOST_PAGES = 100


class Address(Section):
    command: (
        Annotated[
            list[Text], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
        ]
        | None
    ) = None
    env: dict[str, Text] = {}
    url: WebAddress | None = None
    headers: dict[HeaderName, HeaderValue] = {}

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command`, to start the server, or its `url`")
        return self


def digest(definition: Definition) -> str:
    return (
        "sha256-" + hashlib.sha256(msgspec.json.encode(definition, order="sorted")).hexdigest()[:32]
    )


class Server:
    def __init__(self, address: Address, folder: Path, secrets: Secrets) -> None:
        self._address = address
        self._folder = folder
        self._secrets = secrets
        self._client: Client | None = None
        self.tools: dict[str, Definition] = {}  # as last listed; empty while the server is down
        self._calls: list[Client] = []  # the connection of each call under way
        self._holder: asyncio.Task[None] | None = None
        self._closed = False
        self._leave = asyncio.Event()
        self._holders: set[asyncio.Task[None]] = set()
        self._listing: asyncio.Task[str | None] | None = None

    async def refresh(self) -> None:
        """List the tools, which proves that the server is there. Connects anew if need be."""
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(self._refresh())
        if problem := await asyncio.shield(self._listing):
            raise NotSent(problem)

    @contextmanager
    def calling(self) -> Iterator["Client"]:
        """The connection, which stays open for this call even if another replaces it."""
        if not (client := self._client):
            raise NotSent("the connection to the MCP server was lost")
        self._calls.append(client)
        try:
            yield client
        finally:
            self._calls.pop(next(n for n, used in enumerate(self._calls) if used is client))

    async def _refresh(self) -> str | None:
        problem = None
        for fresh in (False, True) if self._client else (True,):
            try:
                if fresh:
                    await self._connect()
                self.tools = await asyncio.wait_for(self._list(), _LISTING)
                return None
            except TimeoutError:
                # A server that is merely busy keeps its connection, and the calls on it.
                problem = "the MCP server does not answer"
                if not self._calls:
                    self._hang_up()
                break
            except Exception as error:
                self._hang_up()
                problem = f"the MCP server cannot be reached: {_cause(error)}"
        self.tools = {}
        return self._secrets.excerpt(problem or "")

    async def _list(self) -> dict[str, Definition]:
        assert self._client
        tools, cursor = {}, None
        for _ in range(_MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                hints = tool.annotations
                tools[tool.name] = {
                    "description": tool.description or "",
                    "parameters": tool.input_schema,
                    "output": tool.output_schema,
                    "read_only": bool(hints and hints.read_only_hint),
                    "idempotent": bool(hints and hints.idempotent_hint),
                }
            if not (cursor := page.next_cursor):
                break
        return tools

    async def _connect(self) -> None:
        try:
            await asyncio.to_thread(importlib.import_module, "mcp")  # it takes most of a second
        except ModuleNotFoundError:
            raise NotSent("install reachbus[mcp] to use MCP servers") from None
        for name in ("mcp", "httpx2"):  # they log addresses and messages, secrets and all
            logging.getLogger(name).setLevel(logging.CRITICAL)
        connected: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._leave = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(connected, self._leave))
        self._holders.add(self._holder)
        self._holder.add_done_callback(self._holders.discard)
        self._client = await asyncio.wait_for(connected, _CONNECTING)

    async def _hold(self, connected: "asyncio.Future[Client]", leave: asyncio.Event) -> None:
        """The SDK's contexts must be left by the task that entered them."""
        from mcp import Client

        chatter = Chatter("MCP server", self._secrets, logging.INFO)
        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack, chatter)
                client = Client(transport, cache=None, validate_tool_results=False)
                connected.set_result(await stack.enter_async_context(client))
                await leave.wait()
                while not self._closed and any(used is client for used in self._calls):
                    await asyncio.sleep(0.1)
        except Exception as error:
            if not connected.done():
                connected.set_exception(NotSent(_cause(error) + chatter.last_words()))
        finally:
            chatter.close()

    async def _transport(self, stack: AsyncExitStack, chatter: Chatter) -> Any:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        address = self._address
        if address.command:
            program, *words = address.command
            env = environment(address.env)
            start = StdioServerParameters(command=program, args=words, env=env, cwd=self._folder)
            return stdio_client(start, chatter.pipe)
        http = httpx2.AsyncClient(
            headers=address.headers,
            trust_env=False,
            timeout=httpx2.Timeout(None, connect=3),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
        )
        await stack.enter_async_context(http)
        return streamable_http_client(
            address.url or "", http_client=http, keep_open_on_network_error=True
        )

    def _hang_up(self) -> None:
        if self._holder and not self._client:
            self._holder.cancel()
        self._leave.set()
        self._client = self._holder = None

    async def close(self) -> None:
        self._closed = True
        if self._listing:
            self._listing.cancel()
        self._hang_up()
        if self._holders:
            await asyncio.wait(self._holders, timeout=10)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
