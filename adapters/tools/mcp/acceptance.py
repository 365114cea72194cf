"""Which definition of an MCP tool an operator has accepted."""

from pathlib import Path
from urllib.parse import quote

import msgspec

from reachbus.adapters.tools.mcp.server import Definition
from reachbus.adapters.tools.saved import save_privately


class Acceptance:
    """The definition of a tool that was accepted on this host."""

    def __init__(self, state: Path, name: str) -> None:
        self._path = state / "mcp" / f"{quote(name, safe='')}.json"

    def read(self) -> Definition | None:
        return msgspec.json.decode(self._path.read_bytes()) if self._path.exists() else None

    def write(self, definition: Definition) -> None:
        save_privately(self._path, msgspec.json.encode(definition))
