"""The SDK's verbs, from a shell."""

from typing import Annotated

import typer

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

commands = typer.Typer()

Value = Annotated[str, typer.Argument(metavar="[JSON]", help="A value, or - for standard input.")]
Timeout = Annotated[float | None, typer.Option(help="Stop waiting after this many seconds.")]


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
    result = with_client(config, as_, lambda r: r.call(tool, value, key=key, timeout=timeout))
    print_json(result, indent=None if json else 2)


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
    answer = with_client(config, as_, lambda r: r.ask(topic, value, to=to, timeout=timeout))
    print_json(answer, indent=None if json else 2)
