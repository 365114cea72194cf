"""Tasks for a planner, and schedules."""

import asyncio
import contextlib
import sys
from typing import TYPE_CHECKING, Annotated, Any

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
    with_client,
)
from reachbus.infra.terminal import safe
from reachbus.infra.trace_tree import clock

if TYPE_CHECKING:
    from reachbus.agents import Client

commands = typer.Typer()

_POLL_SECONDS = 0.2


@commands.command()
def task(
    request: Annotated[str, typer.Argument(help="What to do, in plain words.")],
    planner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, where you may use several.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="The same key joins the same task.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print its id, and leave.")] = False,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """Give a planner a task. Shows its progress, and prints the answer."""

    async def work(reach: "Client") -> dict[str, Any]:
        topic, name = await _planner(reach, planner)
        began: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def on_trace(id: str) -> None:
            if not began.done():
                began.set_result(id)

        asking = asyncio.create_task(
            reach.ask(topic, {"request": request}, to=name, key=key, on_trace=on_trace)
        )
        ends: list[asyncio.Future[Any]] = [began, asking]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        id = began.result() if began.done() else None  # none if refused, or finished earlier
        if id and detach:
            asking.cancel()
            return {"id": id}
        if id:
            await _follow(reach, id, asking)
        result = await asking
        return {"id": id, **(result if isinstance(result, dict) else {"answer": result})}

    outcome = with_client(config, as_, work)
    if json:
        print_json(outcome)
    else:
        print(safe(outcome.get("answer", outcome["id"]), keep_lines=True))


async def _planner(reach: "Client", wanted: str | None) -> tuple[str, str]:
    from reachbus.config.planner import task_topic

    if wanted:
        return task_topic(wanted), wanted
    topics = (await reach.command("grants"))["topics"]
    names = [name for topic in topics for name in topics[topic] if topic == task_topic(name)]
    if not names:
        raise ReachError(
            "denied",
            f"{reach.name} may give no planner a task. Use --as with a user who has "
            f'`send: ["{task_topic("*")}"]`, and declare an agent with a `planner:` section.',
        )
    if len(names) > 1:
        raise ReachError("invalid", f"Choose with --planner: {', '.join(names)}.")
    return task_topic(names[0]), names[0]


async def _follow(reach: "Client", id: str, asking: "asyncio.Task[Any]") -> None:
    """Progress goes to standard error. The answer does not wait long for the audit service."""
    _tell(f"task {id}")

    async def show() -> None:
        after = 0
        while True:
            last_look = asking.done()
            with contextlib.suppress(ReachError):
                page = await reach.command("trace", id=id, after=after)
                after = page["next"]
                for line in filter(None, map(_progress, page["events"])):
                    _tell(line)
            if last_look:
                return
            await asyncio.wait([asking], timeout=_POLL_SECONDS)

    showing = asyncio.create_task(show())
    try:
        await asyncio.wait([asking])
        await asyncio.wait([showing], timeout=3)
    except asyncio.CancelledError:
        _tell(f"The task goes on. To stop it: reach tasks {id} --cancel")
        asking.cancel()
        raise
    finally:
        showing.cancel()


def _tell(line: str) -> None:
    print(safe(line), file=sys.stderr, flush=True)


def _progress(event: dict[str, Any]) -> str | None:
    family, _, state = event["type"].partition(".")
    if family == "note":
        return f"  {event['chain'][-1]}: {str(event['body']).replace(chr(10), ' ')}"
    if family == "action":
        target = event.get("tool") or event.get("channel") or "the question"
        how = f" (reach approve {event['action_id']})" if state == "awaiting_approval" else ""
        return f"    {target}: {state.replace('_', ' ')}{how}"
    return None


@commands.command()
def tasks(
    id: Annotated[str | None, typer.Argument(help="Show this one in full.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Call it off.")] = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Call it off, and undo its effects.")
    ] = False,
    state: Annotated[str | None, typer.Option(help="List only those in this state.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="List only this one's.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="List at most this many.")] = 20,
    config: ConfigOption = CONFIG,
    as_: AsOption = OPERATOR,
    json: JsonOption = False,
) -> None:
    """List tasks, or show, cancel or roll back one."""
    from reachbus.infra.cli.audit import collect

    if id is None:
        if cancel or rollback:
            raise ReachError("invalid", "Name the task: reach tasks ID --cancel.")
        rows = with_client(
            config,
            as_,
            lambda r: collect(r, "tasks", "tasks", "before", limit, state=state, user=user),
        )
        rows = rows if json else [row | {"time": clock(row["time"])} for row in rows]
        print_rows(rows, ["id", "time", "user", "state", "request"], json, empty="No tasks.")
        return

    async def work(reach: "Client") -> dict[str, Any]:
        found: dict[str, Any] = await reach.command("task", id=id)
        if not (cancel or rollback):
            return found
        if rollback:
            effects = await reach.rollback(id)
        elif not await reach.cancel(id):
            raise ReachError("conflict", "The task has ended, and has nothing left to call off.")
        await asyncio.sleep(_POLL_SECONDS)  # a result can overtake its event
        found |= await reach.command("task", id=id)
        return found | {"effects": effects} if rollback else found

    found = with_client(config, as_, work)
    if json:
        print_json(found)
    else:
        _show(found)
    if left := [effect for effect in found.get("effects", ()) if not effect["undone"]]:
        causes = " ".join(f"{effect['tool']}: {effect.get('reason')}" for effect in left)
        raise ReachError("failed", f"Not everything was undone. {causes}")


def _show(task: dict[str, Any]) -> None:
    print(safe(f"task {task['id']}  {task['state']}  by {task['user']}, with {task['planner']}"))
    print(safe(f"request: {task['request']}"), end="\n\n")
    changes = [change | {"time": clock(change["time"])} for change in task["changes"]]
    print_rows(changes, ["time", "state", "model", "config"], as_json=False)
    if error := task["error"]:
        print(safe(f"\n{error.get('code')}: {error.get('message')}", keep_lines=True))
    if (result := task["result"]) is not None:
        answer = result.get("answer", result) if isinstance(result, dict) else result
        print(safe(f"\n{answer}", keep_lines=True))
        if isinstance(result, dict) and "caveat" in result:
            print(safe(f"\n{result['caveat']}"))


@commands.command()
def schedules(
    config: ConfigOption = CONFIG, as_: AsOption = OPERATOR, json: JsonOption = False
) -> None:
    """List schedules, with their next and last firing."""
    rows = with_client(config, as_, lambda reach: reach.command("schedules"))
    if not json:
        for row in rows:
            last = row["last"] or {}
            row |= {
                "when": row["cron"] or row["at"],
                "last": f"{last['state']} {last['due']}" if last else None,
                "trace": last.get("trace_id"),
            }
    print_rows(rows, ["name", "user", "when", "next", "last", "trace"], json, empty="No schedules.")
