"""The SDK's verbs, from a shell."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import (
    CONFIG,
    OPERATOR,
    AsOption,
    ConfigOption,
    JsonOption,
    parse_json,
    print_json,
    with_client,
)

if TYPE_CHECKING:
    from reachbus.agents import Client

commands = typer.Typer()

Value = Annotated[str, typer.Argument(metavar="[JSON]", help="A value, or - for standard input.")]
Timeout = Annotated[float | None, typer.Option(help="Stop waiting after this many seconds.")]


def _act(config: Path, as_: str, json: bool, verb: Callable[["Client"], Awaitable[Any]]) -> None:
    try:
        print_json(with_client(config, as_, verb), indent=None if json else 2)
    except ReachError as error:
        if (as_, error.code) != (OPERATOR, "denied"):
            raise
        advice = "The operator only inspects and repairs. Act as a user, with --as NAME."
        raise ReachError("denied", advice, error.trace_id) from error


@commands.command()
def call(
    tool: str,
    args: Value = "{}",
    key: Annotated[str | None, typer.Option(help="The same key never runs twice.")] = None,
    timeout: Timeout = None,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Run a tool and print its result."""
    value = parse_json(args)
    _act(config, as_, json, lambda r: r.call(tool, value, key=key, timeout=timeout))


@commands.command()
def ask(
    topic: str,
    body: Value = "{}",
    to: Annotated[str | None, typer.Option(help="Which agent, where several subscribe.")] = None,
    timeout: Timeout = None,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Ask a topic's agent and print its answer."""
    value = parse_json(body)
    _act(config, as_, json, lambda r: r.ask(topic, value, to=to, timeout=timeout))
