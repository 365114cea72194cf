"""What an operator does with an MCP server: import its tools, and review a changed one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reachbus.adapters.tools.mcp.server import Definition, Server, digest
from reachbus.adapters.tools.mcp.tool import McpSettings
from reachbus.adapters.tools.secrets import Secrets, referred_to
from reachbus.config.site import resolve


async def offered(
    section: dict[str, Any], variables: Mapping[str, str], folder: Path
) -> dict[str, Definition]:
    """The tools of the server that an `mcp:` section names."""
    settings = McpSettings.model_validate(resolve(section, variables))
    server = Server(settings.address(), folder, Secrets(referred_to(section, variables)))
    try:
        await server.refresh()
        return server.tools
    finally:
        await server.close()


def as_tools(
    definitions: dict[str, Definition], section: dict[str, Any], prefix: str
) -> dict[str, Any]:
    """Each is pinned to its definition. The schema stays with the server, where it can change."""
    start = f"{prefix.rstrip('.')}." if prefix else ""
    return {
        start + re.sub(r"[^\w.-]|^\W", "_", name): {
            "description": definition["description"],
            "mcp": section | {"tool": name, "definition": digest(definition)},
        }
        for name, definition in definitions.items()
        if "${" not in name  # it would be read as one of our variables
    }
