"""Contests: the rounds that are under way, and past verdicts."""

from typing import Any

from fastapi import APIRouter, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.console.access import Caller
from reachbus.console.pages import history
from reachbus.console.pages.rendering import page, redirect
from reachbus.console.pages.session import Form, Visitor

router = APIRouter()

_VERDICTS = 20
_PROPOSALS = 10  # of each
_UNDECIDED = ("open", "judging", "deciding")


@router.get("/contests")
async def contests(request: Request, caller: Visitor) -> Response:
    rounds = [each for each in await caller.command("contests") if each["phase"] in _UNDECIDED]
    return await page(request, "contests", rounds=rounds[:50], verdicts=await _verdicts(caller))


async def _verdicts(caller: Caller) -> list[dict[str, Any]]:
    contested = {tool for contest in caller.config.contests.values() for tool in contest.tools}
    tools = [tool for tool in await history.busiest(caller, "tool") if tool in contested]
    rounds: dict[str, dict[str, Any]] = {}
    said: dict[str, dict[str, Any]] = {}  # by action; each event has its own trace's proposals
    for event in await history.latest(caller, "tool", tools):
        if event["type"] == "contest.decided":  # there is one in each trace that took part
            rounds.setdefault(event["span"], event)
            entries = event["detail"].get("proposals", [])
            said |= {entry["action_id"]: entry for entry in entries if "score" in entry}
    events = list(rounds.values())[:_VERDICTS]
    shown = [event["detail"].get("proposals", [])[:_PROPOSALS] for event in events]
    ids = [entry["action_id"] for each in shown for entry in each]
    for id, kept in (await caller.command("proposals", ids=ids)).items():  # with the arguments
        said[id] = kept | said.get(id, {})
    return [
        event["detail"]
        | {"event": event, "resource": event.get("body")}
        | {"proposals": [entry | said.get(entry["action_id"], {}) for entry in each]}
        for event, each in zip(events, shown, strict=True)
    ]


@router.post("/contests/{id}")
async def decide(caller: Visitor, form: Form, id: str) -> Response:
    if not ("winner" in form or "nobody" in form):
        raise ReachError("invalid", "Choose a proposal, or none of them.")
    await caller.command(
        "decide", round=id, winner=form.get("winner"), reason=form.get("reason", "")
    )
    return redirect("/contests", done="decide")
