"""One tool of an MCP server. It runs only while its definition is the accepted one."""

import asyncio
from base64 import b64decode
from mimetypes import guess_extension
from typing import Any, Self

import msgspec
from pydantic import model_validator
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import NotSent, Refused, Uncertain
from reachbus.adapters.tools.adapter import Adapter, Args, Setup, actor, keep_file, trace_headers
from reachbus.adapters.tools.fields import HeaderName, HeaderValue
from reachbus.adapters.tools.mcp.acceptance import Acceptance
from reachbus.adapters.tools.mcp.server import Address, Definition, Server, digest
from reachbus.adapters.tools.secrets import header_secrets

_UNKNOWN_METHOD, _BAD_PARAMS = -32601, -32602


class McpSettings(Address):
    tool: str | None = None  # its name on the server; the default is the last part of ours
    definition: str | None = None  # the accepted one; the default is the first seen on this host
    clean_errors: bool = False  # an error from this tool means that it did nothing
    pass_trace: bool = False
    headers_for: dict[str, dict[HeaderName, HeaderValue]] = {}  # by the agent or user that acts

    @model_validator(mode="after")
    def _headers_need_http(self) -> Self:
        if self.headers_for and not self.url:
            raise ValueError("`headers_for` needs a `url`")
        return self

    def address(self, name: str | None = None) -> Address:
        """With this principal's credentials; else with the common ones, or the first one's."""
        common = self.headers or next(iter(self.headers_for.values()), {})
        headers = self.headers_for.get(name or "", common)
        return Address(command=self.command, env=self.env, url=self.url, headers=headers)


def upstream_name(name: str, given: str | None) -> str:
    return given or name.rpartition(".")[2]


class McpTool(Adapter[McpSettings]):
    Settings = McpSettings
    times_itself = True

    def __init__(self, settings: McpSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._upstream = upstream_name(setup.name, settings.tool)
        self._definition: Definition | None = None
        self._server = self._share(settings.address())
        self._own = {name: self._share(settings.address(name)) for name in settings.headers_for}
        if settings.url:
            self.target = f"{URL(settings.url).host}:{URL(settings.url).port}"

    def _share(self, address: Address) -> Server:
        setup = self.setup
        setup.secrets.add(*header_secrets(address.headers))
        return setup.share(
            ("mcp", address.model_dump_json()),
            lambda: Server(address, setup.site.folder, setup.secrets),
        )

    async def open(self) -> None:
        await self._look(self._server)

    async def _look(self, server: Server) -> None:
        await server.refresh()
        if (found := server.tools.get(self._upstream)) is None:
            offered = ", ".join(list(server.tools)[:20])
            raise NotSent(f"the MCP server has no tool {self._upstream}; it has: {offered}")
        if found == self._definition:
            return
        self._require_accepted(found)
        if self._definition is not None:
            raise NotSent("its definition has changed since the arguments were checked")
        self._definition = found
        self.description = self.setup.secrets.text(found["description"])
        self.parameters = self.setup.secrets.value(found["parameters"])
        self.read_only = found["read_only"]
        self.idempotent = found["read_only"] or found["idempotent"]

    def _require_accepted(self, found: Definition) -> None:
        acceptance = Acceptance(self.setup.site.state, self.setup.name)
        if (accepted := acceptance.read()) == found:
            return
        pinned = self.settings.definition
        if pinned == digest(found) or (pinned is None and accepted is None):
            acceptance.write(found)
            return
        raise NotSent(
            "it is held, because its definition on the MCP server has changed. "
            f"An operator can review and accept that with `reach accept {self.setup.name}`"
        )

    def outdated(self) -> bool:
        return self._server.tools.get(self._upstream) != self._definition

    async def act(self, args: Args, attempt: Attempt, session: None) -> Any:
        if self._own and not self.settings.headers and actor(attempt) not in self._own:
            raise Refused(
                f"the tool has no credentials for {actor(attempt)}; add them to `headers_for`"
            )
        server = self._own.get(actor(attempt), self._server)
        await self._look(server)  # servers need not announce a change, nor their own death
        from mcp.shared.exceptions import MCPError, SessionNotFoundError

        meta: Any = trace_headers(attempt) if self.settings.pass_trace else None
        try:
            with server.calling() as client:
                call = client.call_tool(self._upstream, args, meta=meta)
                result = await asyncio.wait_for(call, self.setup.timeout)
        except SessionNotFoundError:
            raise NotSent("the MCP server has forgotten the session") from None
        except MCPError as error:
            if error.code in (_UNKNOWN_METHOD, _BAD_PARAMS):
                raise Refused(error.message) from None
            raise Uncertain(f"the MCP call failed: {error.message}") from None
        if result.is_error:
            said = " ".join(block.text for block in result.content if block.type == "text")
            clean = self.read_only or self.settings.clean_errors
            raise Refused(said) if clean else Uncertain(said, answered=True)
        if result.structured_content is not None:
            return result.structured_content
        parts = [await self._part(block, attempt) for block in result.content]
        return parts[0] if len(parts) == 1 else parts

    async def _part(self, block: Any, attempt: Attempt) -> Any:
        content = block.resource if block.type == "resource" else block
        if (text := getattr(content, "text", None)) is not None:
            try:
                return msgspec.json.decode(text) if text.startswith(("{", "[")) else text
            except (ValueError, RecursionError):
                return text
        if data := getattr(content, "data", None) or getattr(content, "blob", None):
            kind = content.mime_type or ""  # Python 3.11 knows WAV only as audio/x-wav
            name = block.type + (".wav" if kind == "audio/wav" else guess_extension(kind) or "")
            return await keep_file(name, b64decode(data), attempt, self.setup.secrets)
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
