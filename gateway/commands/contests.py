"""Rounds: seeing them, ruling on them, and taking the arbiter's verdict."""

from typing import Any

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.gateway import values
from reachbus.gateway.commands.dispatch import Caller, command
from reachbus.ledger.records import Round


async def _describe(caller: Caller, round: Round) -> dict[str, Any]:
    proposals = [
        {
            "action_id": action.id,
            "agent": action.by,
            "tool": action.target,
            "args": values.parse(action.args),
            "state": action.state,
            "trace_id": action.trace,
            **(values.parse(action.proposal) or {}),
        }
        for action in await caller.core.views.actions(round.proposals[:100])
    ]
    return {
        "id": round.id,
        "contest": round.contest,
        "resource": values.parse(round.resource),
        "phase": round.phase,
        "opened": round.opened,
        "deciders": round.deciders,
        "winner": round.winner,
        "reason": round.reason,
        "proposals": proposals,
    }


@command()
async def contests(caller: Caller) -> list[dict[str, Any]]:
    """The rounds that are open, being decided or holding their resource."""
    rounds = [
        round
        for round in await caller.core.views.rounds()
        if caller.name in round.deciders or caller.has_role("operator")
    ]
    rounds.sort(key=lambda round: round.opened)
    return [await _describe(caller, round) for round in rounds[:1000]]


@command(once=True)
async def decide(caller: Caller, round: str, winner: str | None, reason: str = "") -> None:
    """A decider's ruling, or an operator's override of any round that has no verdict yet."""
    core, overrides = caller.core, caller.has_role("operator")
    found = await core.views.round(round)
    if found is None:
        raise ReachError("not_found", f"There is no round {round!r}. See `reach contests`.")
    contest = core.rules.config.contests.get(found.contest)
    if not overrides and not (contest and caller.name in contest.deciders):
        raise ReachError("denied", f"{caller.name} is not among the deciders of {found.contest}.")
    proposers = [action.by for action in await core.views.actions(found.proposals)]
    if winner is not None and winner not in proposers:
        raise ReachError("invalid", f"{winner!r} proposed nothing; {', '.join(proposers)} did.")
    answer = values.text({"winner": winner, "reason": reason[:1000]})
    ruling = {"round": round, "by": caller.name, "answer": answer, "overrides": overrides}
    if not await core.ledger.run("rule", ruling):
        raise ReachError("conflict", f"This round is {found.phase}, and waits for no decision.")


@command()
async def verdict(caller: Caller, round: str, ranking: list[str], reason: str) -> bool:
    if caller.name != subjects.ARBITER:
        raise ReachError("denied", "Only the arbiter gives verdicts.")
    order = {"round": round, "ranking": ranking, "reason": reason}
    return bool(await caller.core.ledger.run("verdict", order))
