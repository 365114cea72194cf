"""What the commands share: options, a connected client, and printing.

    @commands.command()
    def approvals(
        config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
    ) -> None:
        rows = with_client(config, as_, lambda reach: reach.command("approvals"))
        print_rows(rows, ["id", "tool", "args"], json, empty="Nothing waits for approval.")

A `ReachError` that leaves a command is printed on standard error, and the exit status is 1.
"""

import json
import unicodedata
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.infra.terminal import safe

if TYPE_CHECKING:
    from reachbus.agents import Client

T = TypeVar("T")

CONFIG = Path("reach.yaml")
OPERATOR = subjects.OPERATOR

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", metavar="FILE", help="The project's reach.yaml.")
]
AsOption = Annotated[
    str,
    typer.Option("--as", metavar="NAME", help="Act as this principal, or by this credential file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_EXTRAS = {
    "server": "aiohttp aiosmtplib cel cronsim cryptography dotenv fastapi httpx "
    "httpx_aiohttp jinja2 jmespath jsonschema jsonschema_rs pydantic redis regex ruamel structlog "
    "uvicorn yaml yarl",
    "browser": "playwright",
    "llm": "pydantic_ai",
    "mcp": "mcp",
    "postgres": "asyncpg",
}


def missing_extra(error: ModuleNotFoundError) -> str | None:
    module = (error.name or "").partition(".")[0]
    for extra, modules in _EXTRAS.items():
        if module in modules.split():
            return (
                f"This needs the `{extra}` extra ({module} is missing). "
                f"Install reachbus[{extra}] from where you installed reachbus."
            )
    return None


def run(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


def with_client(config: Path, as_: str, work: Callable[["Client"], Awaitable[T]]) -> T:
    """Run `work` with an SDK client that is connected as the principal `as_`."""
    from reachbus.agents import connect
    from reachbus.infra.project import Project

    file = Path(as_) if as_.endswith(".json") else Project(config).credentials_of(as_)

    async def connected() -> T:
        async with connect(file) as reach:
            return await work(reach)

    return run(connected())


def parse_json(text: str) -> Any:
    """A JSON value from the command line; `-` reads it from standard input."""
    try:
        return json.loads(typer.get_binary_stream("stdin").read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        advice = """Quote it for the shell, like '{"sku": "A001"}'."""
        raise ReachError("invalid", f"The value is not JSON: {error}. {advice}") from error


def print_json(value: Any, *, indent: int | None = 2) -> None:
    print(safe(json.dumps(value, ensure_ascii=False, indent=indent), keep_lines=True), flush=True)


def print_rows(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool, *, empty: str = ""
) -> None:
    """Print whole rows as JSON, or the named columns as a table. Nothing is cut short."""
    if as_json:
        print_json(rows)
        return
    if not rows:
        print(empty or "Nothing to show.")
        return
    table = [[name.upper() for name in columns]]
    table += [[_cell(row.get(name)) for name in columns] for row in rows]
    widths = [min(max(map(_width, column)), 60) for column in zip(*table, strict=True)]
    for line in table:
        cells = (text + " " * (n - _width(text)) for text, n in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return safe(", ".join(value)) or "-"
    return safe(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
