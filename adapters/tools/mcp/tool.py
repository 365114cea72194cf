"""One tool of an MCP server. It runs only while its definition is the accepted one."""

import asyncio
from base64 import b64decode
from mimetypes import guess_extension
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import NotSent, Refused, Uncertain
from reachbus.adapters.tools.adapter import Adapter, Args, Setup, keep_file, trace_headers
from reachbus.adapters.tools.mcp.server import Address, Definition, Server, digest
from reachbus.adapters.tools.saved import save_privately
from reachbus.adapters.tools.secrets import header_secrets

_UNKNOWN_METHOD, _BAD_PARAMS = -32601, -32602


class McpSettings(Address):
    tool: str | None = None  # its name on the server; the default is the last part of ours
    definition: str | None = None  # the accepted one; the default is the first seen on this host
    clean_errors: bool = False  # an error from this tool means that it did nothing
    pass_trace: bool = False


def upstream_name(name: str, given: str | None) -> str:
    return given or name.rpartition(".")[2]


class Acceptance:
    """The definition of a tool that was accepted on this host."""

    def __init__(self, state: Path, name: str) -> None:
        self._path = state / "mcp" / f"{quote(name, safe='')}.json"

    def read(self) -> Definition | None:
        return msgspec.json.decode(self._path.read_bytes()) if self._path.exists() else None

    def write(self, definition: Definition) -> None:
        save_privately(self._path, msgspec.json.encode(definition))


class McpTool(Adapter[McpSettings]):
    Settings = McpSettings
    times_itself = True

    def __init__(self, settings: McpSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._upstream = upstream_name(setup.name, settings.tool)
        self._definition: Definition | None = None
        self._server = setup.share(
            ("mcp", settings.model_dump_json(include=set(Address.model_fields))),
            lambda: Server(settings, setup.site.folder, setup.secrets),
        )
        if settings.url:
            self.target = f"{URL(settings.url).host}:{URL(settings.url).port}"
        setup.secrets.add(*header_secrets(settings.headers))

    async def open(self) -> None:
        await self._server.refresh()
        if (found := self._server.tools.get(self._upstream)) is None:
            offered = ", ".join(list(self._server.tools)[:20])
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
        await self.open()  # servers need not announce a change, nor their own death
        from mcp.shared.exceptions import MCPError, SessionNotFoundError

        meta: Any = trace_headers(attempt) if self.settings.pass_trace else None
        try:
            with self._server.calling() as client:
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
