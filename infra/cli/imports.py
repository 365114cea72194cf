"""Connecting what a team already has: OpenAPI documents and MCP servers."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import CONFIG, ConfigOption, run
from reachbus.infra.terminal import safe

commands = typer.Typer()
importing = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(
    importing, name="import", help="Print a `tools:` section for an existing system."
)

Prefix = Annotated[str, typer.Option(help="Put this and a dot before each tool's name.")]


def _repeated(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text} May be repeated.")


@importing.command()
def openapi(
    file: Annotated[Path, typer.Argument(help="JSON or YAML, or - for standard input.")],
    base_url: Annotated[str | None, typer.Option(help="Replaces the document's server.")] = None,
    tag: Annotated[list[str] | None, _repeated("--tag", "TAG", "Only these.")] = None,
    operation: Annotated[
        list[str] | None, _repeated("--operation", "GLOB", "Only these ids, or like 'GET /pets*'.")
    ] = None,
    prefix: Prefix = "",
    auth: Annotated[
        bool, typer.Option("--auth", help="Add its credentials, as variables.")
    ] = False,
) -> None:
    """From OpenAPI 3.0, 3.1 or Swagger 2. What is left out is listed on standard error."""
    from reachbus.adapters.tools.openapi import Options, import_openapi

    if base_url and not base_url.startswith(("http://", "https://", "${")):
        raise ReachError("invalid", "--base-url must start with http:// or https://")
    with _explained(f"Cannot import {file}"):
        content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        imported = import_openapi(
            content, Options(base_url, tag or (), operation or (), prefix, auth)
        )
    skipped = (f"Skipped {what}: {why}" for what, why in imported.skipped.items())
    _print_tools(imported.tools, [*skipped, *imported.notes])


@importing.command()
def mcp(
    server: Annotated[list[str], typer.Argument(help="Its URL, or after -- its command.")],
    env: Annotated[list[str] | None, _repeated("--env", "NAME=VALUE", "For a command.")] = None,
    header: Annotated[list[str] | None, _repeated("--header", "NAME:VALUE", "For a URL.")] = None,
    prefix: Prefix = "",
    config: ConfigOption = CONFIG,
) -> None:
    """From an MCP server. Write secrets as '${VARIABLE}', and they stay variables."""
    import shlex

    from reachbus.adapters.tools.mcp.catalogue import as_tools, offered

    remote = len(server) == 1 and server[0].startswith(("http://", "https://", "${"))
    command = shlex.split(server[0]) if len(server) == 1 else server
    section: dict[str, Any] = {"url": server[0]} if remote else {"command": command}
    for key, pairs, mark in (("env", env, "="), ("headers", header, ":")):
        for name, _, value in (pair.partition(mark) for pair in pairs or ()):
            section.setdefault(key, {})[name.strip()] = value.strip()
    site = _site(config)
    with _explained("Cannot import"):
        definitions = run(offered(section, site.variables(), site.folder))
    _print_tools(as_tools(definitions, section, prefix), [])


@commands.command()
def accept(
    tool: str,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    config: ConfigOption = CONFIG,
) -> None:
    """Show how a held MCP tool has changed, and accept its new definition."""
    from difflib import unified_diff

    from reachbus.adapters.tools.mcp.acceptance import Acceptance
    from reachbus.adapters.tools.mcp.catalogue import offered
    from reachbus.adapters.tools.mcp.server import digest
    from reachbus.adapters.tools.mcp.tool import upstream_name
    from reachbus.config.loader import ConfigFile

    site = _site(config)
    with _explained(f"Cannot review {tool}"):
        spec = ConfigFile(config).config.tools.get(tool)
        if not spec or spec.kind != "mcp":
            raise ReachError("not_found", f"{config} has no MCP tool named {tool}.")
        definitions = run(offered(spec.settings, site.variables(), site.folder))
    if not (found := definitions.get(upstream_name(tool, spec.settings.get("tool")))):
        raise ReachError("not_found", f"The MCP server no longer offers {tool}.")
    acceptance = Acceptance(site.state, tool)
    if (before := acceptance.read()) == found:
        print(f"{safe(tool)} has not changed.")
        return
    old, new = (json.dumps(d, indent=2, ensure_ascii=False).split("\n") for d in (before, found))
    for line in unified_diff(old, new, "accepted", "on the server", lineterm=""):
        print(safe(line))
    if not yes:
        typer.confirm("Accept this definition?", abort=True)
    acceptance.write(found)
    print(f"Accepted on this host. For gateways on others, apply `definition: {digest(found)}`.")


def _site(config: Path) -> Any:
    """Enough of one to find the folder's variables and state."""
    from reachbus.config.site import Site

    return Site(config.resolve().parent, [], "", "")


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    from reachbus.adapters.faults import Fault

    try:
        yield
    except (OSError, ValueError, Fault) as error:
        raise ReachError("invalid", f"{doing}: {error}") from None


def _print_tools(tools: dict[str, Any], remarks: Iterable[str]) -> None:
    from reachbus.adapters.tools.writing import as_yaml

    for remark in remarks:
        print(safe(remark), file=sys.stderr)
    if not tools:
        raise ReachError("invalid", "There is nothing that can be imported.")
    sys.stdout.buffer.write(as_yaml(tools).encode())
    print(
        f"Imported {len(tools):,} tools. Grant them to agents to put them to use.", file=sys.stderr
    )
