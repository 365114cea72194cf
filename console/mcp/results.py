"""Outcomes as MCP tool results, worded for a model."""

import base64
import contextlib
import mimetypes
from typing import Any

import msgspec
from mcp import types

from reachbus.agents.files import Files
from reachbus.bus.errors import ReachError
from reachbus.bus.replies import Result

_INLINE_BYTES = 4 << 20  # of all files in one result

_ADVICE = {
    "unknown": " Do not try it another way. The same call again reports what became of this one.",
    "timeout": " Call again with exactly the same arguments; that does not repeat it.",
    "rejected": " Do not ask again unless the user tells you to.",
}
_JOINED = (
    "This is the outcome of an earlier identical call, which had not been answered. "
    "Nothing was done twice. Call once more only if it should happen again."
)


def _text(value: Any) -> types.TextContent:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return types.TextContent(type="text", text=text)


def _meta(**facts: str | None) -> dict[str, Any]:
    return {f"reach/{name}": value for name, value in facts.items() if value}


def failure(error: ReachError) -> types.CallToolResult:
    return types.CallToolResult(
        content=[_text(f"{error}{_ADVICE.get(error.code, '')}")],
        is_error=True,
        _meta=_meta(code=error.code, trace_id=error.trace_id, action_id=error.action_id),
    )


def unfinished(interim: Result) -> types.CallToolResult:
    """An error, so that no program takes it for the tool's result."""
    message = f"The call has not finished: it is waiting for {interim.waiting}, and goes on."
    return failure(ReachError("timeout", message, interim.trace_id, interim.action_id))


def joined(answer: types.CallToolResult) -> types.CallToolResult:
    answer.content.append(_text(_JOINED))
    answer.meta = {**(answer.meta or {}), "reach/joined": True}
    return answer


async def success(result: Result, value: Any, files: Files) -> types.CallToolResult:
    parts = value if isinstance(value, list) and any(map(_is_file, value)) else [value]
    content, room = [], _INLINE_BYTES
    for part in parts:
        block: types.ContentBlock = _text(part)
        if _is_file(part) and part["size"] <= room:
            with contextlib.suppress(ReachError):  # not a file of the caller's after all
                data = await files.get(part["file"])
                if (room := room - len(data)) >= 0:
                    block = _inline(part, data)
        content.append(block)
    return types.CallToolResult(
        content=content,
        structured_content=value if isinstance(value, dict) else None,
        _meta=_meta(trace_id=result.trace_id, action_id=result.action_id),
    )


def _is_file(value: Any) -> bool:
    """Whether this is how tools describe a file that they made."""
    match value:
        case {"file": str(reference), "name": str(), "size": int()}:
            return reference.startswith("file_") and len(reference) < 64
    return False


def _inline(file: dict[str, Any], data: bytes) -> types.ContentBlock:
    kind = mimetypes.guess_type(file["name"])[0] or "application/octet-stream"
    kind = kind.replace("/x-wav", "/wav")
    encoded = base64.b64encode(data).decode()
    if kind.startswith("image/"):
        return types.ImageContent(type="image", data=encoded, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(type="audio", data=encoded, mime_type=kind)
    blob = types.BlobResourceContents(uri=f"reach:{file['file']}", mime_type=kind, blob=encoded)
    return types.EmbeddedResource(type="resource", resource=blob)
