"""Ways in: tokens, login links and MCP."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import (
    CONFIG,
    OPERATOR,
    ConfigOption,
    JsonOption,
    print_json,
    print_rows,
    run,
)

if TYPE_CHECKING:
    from reachbus.ledger.tokens import Token

commands = typer.Typer()

_LONGEST = 3650 * 86400


def _seconds(option: str, text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from reachbus.config.units import Duration

    try:
        if (seconds := TypeAdapter(Duration).validate_python(text)) <= _LONGEST:
            return float(seconds)
    except ValidationError:
        pass
    raise ReachError("invalid", f"{option} takes a time like 90s, 12h or 30d, up to 3650d.")


def _row(token: "Token") -> dict[str, Any]:
    from reachbus.infra.trace_tree import clock

    times = {"issued": clock(token.issued), "expires": clock(token.expires)}
    return {"id": token.id, "name": token.name, "kind": token.kind, **times}


@commands.command()
def login(
    name: Annotated[str, typer.Argument(metavar="[NAME]")] = OPERATOR,
    config: ConfigOption = CONFIG,
) -> None:
    """Print a link to the console. It works once, within ten minutes."""
    from reachbus.infra.logins import login_link
    from reachbus.infra.project import Project

    print(run(login_link(Project(config), name)))


@commands.command()
def token(
    name: str,
    expires: Annotated[str, typer.Option(metavar="TIME", help="Like 12h or 90d.")] = "30d",
    config: ConfigOption = CONFIG,
    json: JsonOption = False,
) -> None:
    """Print a bearer token for the HTTP API and MCP."""
    from reachbus.infra.logins import bearer_token
    from reachbus.infra.project import Project

    secret, issued = run(bearer_token(Project(config), name, _seconds("--expires", expires)))
    if json:
        print_json({"token": secret, **_row(issued)})
    else:
        print(secret)


@commands.command()
def tokens(config: ConfigOption = CONFIG, json: JsonOption = False) -> None:
    """List the tokens, sessions and login links that still work."""
    from reachbus.infra.logins import open_tokens
    from reachbus.infra.project import Project

    async def listed() -> list[dict[str, Any]]:
        async with open_tokens(Project(config)) as (kept, _, _):
            return list(map(_row, await kept.all()))

    columns = ["id", "name", "kind", "issued", "expires"]
    print_rows(run(listed()), columns, json, empty="There are no tokens or sessions.")


@commands.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="TOKEN|ID|NAME")], config: ConfigOption = CONFIG
) -> None:
    """End one token, or all tokens and sessions of a principal."""
    from reachbus.infra.logins import open_tokens
    from reachbus.infra.project import Project

    async def revoked() -> int:
        async with open_tokens(Project(config)) as (kept, _, _):
            shown = await kept.find("token", which)
            found = [each for each in await kept.all() if which in (each.id, each.name)]
            await kept.revoke(found := [shown] if shown else found)
            return len(found)

    if not (count := run(revoked())):
        raise ReachError("not_found", "No token or session matches that. See `reach tokens`.")
    print(f"Revoked {count}.")


@commands.command()
def mcp(
    as_: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="A principal or a credential file."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long a call is held open.")
    ] = 50,
    config: ConfigOption = CONFIG,
) -> None:
    """Serve a principal's tools to an MCP client. Uses standard input and output."""
    from reachbus.console.mcp.stdio import serve
    from reachbus.infra.project import Project

    if as_ is None and not os.environ.get("REACH_CREDS"):
        raise ReachError("invalid", "Say whose tools to serve, with --as NAME or REACH_CREDS.")
    file = None
    if as_:
        file = Path(as_) if as_.endswith(".json") else Project(config).credentials_of(as_)
    run(serve(file, wait))
