"""The `reach` command."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import missing_extra
from reachbus.infra.terminal import safe

# The files of this folder, in the order of `reach --help`. Each has `commands = typer.Typer()`.
# All are imported for every command, so each imports what is slow inside its functions.
GROUPS = [
    "starting",
    "running",
    "hosting",
    "verbs",
    "tasks",
    "imports",
    "steering",
    "channels",
    "audit",
    "doctor",
    "console",
]

_SHARED_OPTIONS = {"-c": 2, "--config": 2, "--as": 2, "--json": 1}  # and their length in words


def main() -> None:
    app = typer.Typer(
        help="Agent-Reach acts for AI agents: once, within their rights, and with a trace.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_own_options)
    for group in GROUPS:
        app.add_typer(import_module(f"{__name__}.{group}").commands)
    try:
        app(_command_first(sys.argv[1:]), prog_name="reach")
    except ReachError as error:
        trace = f"\ntrace: {error.trace_id}" if error.trace_id else ""
        action = f"\naction: {error.action_id}" if error.action_id else ""
        sys.exit(safe(f"{error}{trace}{action}", keep_lines=True))
    except ModuleNotFoundError as error:
        if advice := missing_extra(error):
            sys.exit(advice)
        raise


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"reach {version('reachbus')}")
        raise typer.Exit


def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer reads the options of `reach` itself from this signature."""


def _command_first(words: list[str]) -> list[str]:
    """The shared options belong to each command, but people also write them before it."""
    start = 0
    while start < len(words) and words[start] in _SHARED_OPTIONS:
        start += _SHARED_OPTIONS[words[start]]
    return words[start:] + words[:start]
