"""A trace's files, as tools and channels reach them."""

import secrets
from typing import Any

from reachbus.adapters.attempt import File
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import FILE_CHUNK, check_file
from reachbus.gateway.core import Core
from reachbus.ledger.records import Action


def describe(id: str, name: str, size: int) -> dict[str, Any]:
    check_file(size)
    return {"id": id, "name": name, "size": size, "chunks": max(-(-size // FILE_CHUNK), 1)}


class ActionFiles:
    def __init__(self, core: Core, action: Action) -> None:
        self._core = core
        self._action = action

    async def get(self, reference: str) -> File:
        views = self._core.views
        file = await views.file(reference)
        if file is None or file.trace != self._action.trace:
            raise ReachError("not_found", f"{reference[:80]!r} is not a file of this trace.")
        chunks = [await views.chunk(reference, index) or b"" for index in range(file.chunks)]
        return File(file.name, b"".join(chunks))

    async def put(self, name: str, data: bytes) -> str:
        action, id = self._action, f"file_{secrets.token_hex(16)}"
        place = {"id": action.id, "trace": action.trace, "user": action.user, "chain": action.chain}
        entry = describe(id, name[:256], len(data))
        entry |= {"by": action.by, "place": place}
        for index in range(entry["chunks"]):
            chunk = data[index * FILE_CHUNK : (index + 1) * FILE_CHUNK]
            refusal = await self._core.ledger.run("put_tool_file", entry | {"index": index}, chunk)
            if refusal:
                raise ReachError(refusal["code"], refusal["message"])
        return id

    async def list(self) -> dict[str, str]:
        return {file.id: file.name for file in await self._core.views.files(self._action.trace)}
