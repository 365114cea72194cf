"""Commands that approve, inspect and repair."""

from pathlib import Path
from typing import Annotated, Any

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
    print_rows,
    with_client,
)
from reachbus.infra.terminal import safe

commands = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID")]
Trace = Annotated[str, typer.Argument(metavar="TRACE")]
Name = Annotated[str, typer.Argument(metavar="AGENT|TOOL|CHANNEL")]
Limit = Annotated[int, typer.Option(help="List at most this many.")]
Reason = Annotated[str, typer.Option(help="Why; those affected are told.")]


def _command(config: Path, as_: str, command: str, /, **params: Any) -> Any:
    return with_client(config, as_, lambda reach: reach.command(command, **params))


def _say(value: Any, as_json: bool, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(safe(text))


@commands.command()
def approvals(
    config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """List what waits for approval."""
    rows = _command(config, as_, "approvals")
    columns = ["id", "tool", "user", "chain", "approvers", "args"]
    print_rows(rows, columns, json, empty="Nothing waits for approval.")


@commands.command()
def approve(
    id: Id, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Approve a request, as one of its approvers."""
    request = _command(config, as_, "approve", id=id)
    lacking = request["required"] - len(request["given"])
    _say(request, json, f"Approved. It waits for {lacking} more." if lacking else "Approved.")


@commands.command()
def reject(
    id: Id,
    reason: Reason = "",
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Reject a request, as one of its approvers."""
    _say(_command(config, as_, "reject", id=id, reason=reason), json, "Rejected.")


@commands.command()
def actions(
    state: Annotated[str | None, typer.Option(help="Such as running or unknown.")] = None,
    limit: Limit = 10_000,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """List actions, newest first."""
    state = state and state.replace("-", "_").replace(" ", "_")
    rows = _command(config, as_, "actions", state=state, limit=limit)
    print_rows(rows, ["id", "tool", "channel", "state", "trace_id"], json, empty="No actions.")
    if len(rows) == limit:
        typer.echo(f"These are the newest {limit}; there may be more.", err=True)


@commands.command()
def resolve(
    id: Id,
    succeeded: Annotated[
        str | None, typer.Option(metavar="JSON", help="It took effect, with this result.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="It had no effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="It had no effect; run it again.")] = False,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Settle an action whose outcome is unknown. Look at its target first."""
    said = {"succeeded": succeeded is not None, "failed": failed, "retry": retry}
    if sum(said.values()) != 1:
        raise ReachError("invalid", "Give exactly one of --succeeded JSON, --failed and --retry.")
    result = None if succeeded is None else parse_json(succeeded)
    outcome = max(said, key=said.__getitem__)
    action = _command(config, as_, "resolve", id=id, outcome=outcome, result=result)
    _say(action, json, f"{id} is {action['state']}.")


@commands.command("dead-letters")
def dead_letters(
    limit: Limit = 5000,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """List what could not be delivered."""
    rows = _command(config, as_, "dead_letters", limit=limit)
    columns = ["id", "agent", "channel", "trace_id", "reason"]
    print_rows(rows, columns, json, empty="No dead letters.")


@commands.command()
def replay(
    id: Id, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Deliver a dead letter again. What its handler already did is not repeated."""
    _command(config, as_, "replay", id=id)
    _say({"id": id}, json, "Replayed.")


@commands.command()
def discard(
    id: Id, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Drop a dead letter. The audit trail keeps it."""
    _command(config, as_, "discard", id=id)
    _say({"id": id}, json, "Discarded.")


@commands.command()
def cancel(
    trace: Trace, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Call off what has not happened yet in a trace."""
    stopped = _command(config, as_, "cancel", trace=trace)
    _say(
        {"changed": stopped},
        json,
        "Cancelled." if stopped else "The trace had nothing left to cancel.",
    )


@commands.command()
def rollback(
    trace: Trace, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Cancel a trace and undo its effects, latest first. Waits for any approvals."""
    effects = with_client(config, as_, lambda reach: reach.rollback(trace))
    print_rows(effects, ["id", "tool", "undone", "reason"], json, empty="Nothing to undo.")
    if left := sum(not effect["undone"] for effect in effects):
        raise ReachError("failed", f"{left} of {len(effects)} effects were not undone.")


@commands.command()
def pause(
    name: Name, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Hold back the work of an agent, tool or channel. Nothing is lost."""
    changed = _command(config, as_, "pause", name=name)
    _say({"changed": changed}, json, "Paused." if changed else "It was paused already.")


@commands.command()
def resume(
    name: Name, config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Let what was paused go on."""
    changed = _command(config, as_, "resume", name=name)
    _say({"changed": changed}, json, "Resumed." if changed else "It was not paused.")


@commands.command()
def agents(
    config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """Show which agents are live, their topics and their backlog."""
    rows = _command(config, as_, "agents")
    print_rows(rows, ["name", "live", "paused", "backlog", "topics"], json, empty="No agents.")


@commands.command()
def contests(
    config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """List the rounds under way: open, in decision or holding."""
    rounds = _command(config, as_, "contests")
    rows = [
        {**round, "agent": each["agent"], "args": each["args"]}
        for round in rounds
        for each in round["proposals"]
    ]
    columns = ["id", "contest", "phase", "agent", "args"]
    print_rows(rounds if json else rows, columns, json, empty="No round is under way.")


@commands.command()
def decide(
    round: Annotated[str, typer.Argument(metavar="ROUND")],
    winner: Annotated[str | None, typer.Argument(metavar="AGENT")] = None,
    nobody: Annotated[bool, typer.Option("--nobody", help="Let no proposal go ahead.")] = False,
    reason: Reason = "",
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Choose a round's winner, as a decider or an operator."""
    if (winner is None) != nobody:
        raise ReachError("invalid", "Name the winning agent, or give --nobody.")
    _command(config, as_, "decide", round=round, winner=winner, reason=reason)
    _say({"round": round, "winner": winner}, json, "Decided.")
