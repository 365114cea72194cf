"""Reading and checking the audit trail."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import (
    CONFIG,
    OPERATOR,
    AsOption,
    ConfigOption,
    JsonOption,
    print_json,
    print_rows,
    run,
    with_client,
)
from reachbus.infra.trace_tree import clock, draw_event, draw_trace

if TYPE_CHECKING:
    from reachbus.agents import Client
    from reachbus.audit.archive import Archive

commands = typer.Typer()
offline = typer.Typer(
    help="Verify or export the archive. Nothing needs to be running.", no_args_is_help=True
)
commands.add_typer(offline, name="audit")

Limit = Annotated[int, typer.Option(min=1, help="Show at most this many.")]
Filter = Annotated[str | None, typer.Option(metavar="NAME", help="Only events with this one.")]
TraceFilter = Annotated[str | None, typer.Option(metavar="ID", help="Only this trace.")]
ArchiveOption = Annotated[
    str | None,
    typer.Option(metavar="FILE|URL", help="An SQLite file or PostgreSQL URL, not the project's."),
]


def _complete(event: dict[str, Any]) -> dict[str, Any]:
    """With the fields that every printed event has."""
    always: dict[str, Any] = {"trace_id": None, "user": None, "chain": []}
    return event | {name: empty for name, empty in always.items() if name not in event}


async def collect(
    reach: "Client", what: str, key: str, cursor: str, limit: int, **params: Any
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    while len(rows) < limit:
        page = await reach.command(what, limit=min(limit - len(rows), 10_000), **params)
        rows += page[key]
        if not page["more"]:
            break
        params[cursor] = page["next"]
    return rows


async def whole_trace(reach: "Client", id: str) -> list[dict[str, Any]]:
    return await collect(reach, "trace", "events", "after", sys.maxsize, id=id)


@commands.command()
def trace(
    id: str,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long values.")] = False,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Draw a trace as a tree, with timings."""
    events = with_client(config, as_, lambda reach: whole_trace(reach, id.strip()))
    if json:
        print_json(list(map(_complete, events)))
    else:
        print(draw_trace(events, full=full))


@commands.command()
def traces(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one's.")] = None,
    limit: Limit = 20,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """List recent traces, newest first."""
    rows = with_client(
        config, as_, lambda reach: collect(reach, "traces", "traces", "before", limit, user=user)
    )
    for row in () if json else rows:
        row |= {"time": clock(row["time"]), "about": row["topic"] or row["tool"] or row["channel"]}
    print_rows(rows, ["trace_id", "time", "user", "about"], json, empty="There are no traces.")


@commands.command()
def search(
    text: Annotated[list[str], typer.Argument(help="Words that must all occur in one event.")],
    limit: Limit = 50,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Find events by the words in them, newest first."""
    words = " ".join(text)
    events = with_client(
        config, as_, lambda reach: collect(reach, "search", "events", "before", limit, text=words)
    )
    if json:
        print_json(list(map(_complete, events)))
        return
    for event in events:
        print(draw_event(event, around=max(words.split(), key=len)))
    if not events:
        print("No event has all of these words.")
    elif len(events) == limit:
        print(f"These are the newest {limit}; --limit shows more.", file=sys.stderr)


@commands.command()
def tail(
    after: Annotated[
        int | None, typer.Option(metavar="SEQ", min=0, help="Start after this event; 0 for all.")
    ] = None,
    agent: Filter = None,
    user: Filter = None,
    tool: Filter = None,
    trace: TraceFilter = None,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Print events as they happen, until interrupted."""

    async def follow(reach: "Client") -> None:
        async for found in reach.events(
            after=after, agent=agent, user=user, tool=tool, trace=trace
        ):
            event = msgspec.to_builtins(found)
            if json:
                print_json(_complete(event), indent=None)
            else:
                print(draw_event(event), flush=True)

    with contextlib.suppress(KeyboardInterrupt):
        with_client(config, as_, follow)


def _folder(config: Path) -> Path:
    from reachbus.audit.chain import audit_folder
    from reachbus.infra.project import Project

    return audit_folder(Project(config).state)


@contextlib.asynccontextmanager
async def _opened(config: Path, given: str | None) -> AsyncIterator["Archive"]:
    from reachbus.audit.archive import Archive
    from reachbus.audit.database import ArchiveError, open_database
    from reachbus.audit.schema import require_archive
    from reachbus.config.site import MissingVariable, resolve
    from reachbus.infra.project import Project

    try:
        if given is None:
            project = Project(config)
            url = resolve(project.read().config.servers.archive, project.variables())
        else:
            url = given if "://" in given else None
        db = open_database(url, Path(given) if given else _folder(config))
        async with contextlib.aclosing(db):
            await require_archive(db)
            yield Archive(db)
    except (ArchiveError, MissingVariable) as error:
        raise ReachError("unavailable", str(error)) from error


@offline.command()
def verify(
    key: Annotated[
        str | None, typer.Option(metavar="FILE|HEX", help="The public key, not the project's.")
    ] = None,
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A copy of checkpoint.json that you kept; repeatable."),
    ] = None,
    archive: ArchiveOption = None,
    config: ConfigOption = CONFIG,
    json: JsonOption = False,
) -> None:
    """Check that no event was edited, removed or reordered."""
    from reachbus.audit import chain, verification

    folder, files = _folder(config), list(checkpoint or ())
    # Where the project's key is, its checkpoint must be too, or removing it would hide a cut.
    if key is None or (archive is None and (folder / chain.CHECKPOINT).exists()):
        files.append(folder / chain.CHECKPOINT)

    async def check() -> verification.Intact:
        async with _opened(config, archive) as opened:
            public = chain.read_public_key(key or str(folder / chain.PUBLIC_KEY))
            return await verification.verify(opened, public, [*map(chain.read_checkpoint, files)])

    try:
        intact = run(check())
    except verification.Altered as altered:
        if json:
            print_json({"intact": False, "seq": altered.seq, "message": str(altered)})
        sys.exit(f"The audit trail was altered. {altered}")
    if json:
        print_json({"intact": True, **msgspec.to_builtins(intact), "checkpoints": len(files)})
    else:
        print(f"Intact: {intact.events:,} events, up to {intact.last_seq} (hash {intact.hash}).")
    if not files:
        print("Without --checkpoint, events cut off the end cannot be noticed.", file=sys.stderr)


@offline.command()
def export(
    after: Annotated[int, typer.Option(metavar="SEQ", min=0, help="Start after this event.")] = 0,
    trace: TraceFilter = None,
    archive: ArchiveOption = None,
    config: ConfigOption = CONFIG,
    json: JsonOption = True,
) -> None:
    """Print events, whole, as JSON lines."""
    from reachbus.audit.blocks import as_event

    async def write() -> None:
        async with _opened(config, archive) as opened:
            if (gone := (await opened.start()).seq) > after:
                print(f"Retention has removed the events up to {gone}.", file=sys.stderr)
            async for block in opened.forward(after, trace):
                for seq, event in block.numbered():
                    if seq > after and trace in (None, event.trace_id):
                        fields = msgspec.to_builtins(as_event(seq, event))
                        print_json(_complete(fields), indent=None)

    run(write())
