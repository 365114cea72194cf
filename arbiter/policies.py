"""Turns a closed round into a verdict. The same round always gives the same one.

Under every policy, a tie goes to the proposal that arrived first.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from reachbus.bus.rounds import Proposal, Round, Ruling, Verdict
from reachbus.config.expressions import ExpressionError, evaluate

_Outcome = tuple[list[Proposal], str]  # best first, and why


def decide(round: Round) -> Verdict:
    vetoes = [each for each in round.proposals if each.stance == "veto"]
    offered = [each for each in round.proposals if each.stance == "for"]
    standing = [each for each in offered if not any(_bars(veto, each) for veto in vetoes)]
    notes = [f"{veto.agent} vetoed: {veto.reason[:200] or 'no reason given'}." for veto in vetoes]
    # A judge is bound by vetoes. An operator who overrides another policy is not.
    ruled_by_policy = round.rules.policy in ("judge", "person")
    ruled = round.ruling and _ruled(round.ruling, standing if ruled_by_policy else offered)
    if ruled:
        ranking, reason = ruled
    elif not standing:
        ranking, reason = [], "Nobody wins: no proposal stands."
    else:
        ranking, reason = _POLICIES[round.rules.policy](round, standing)
    return Verdict(round.id, [each.action_id for each in ranking], " ".join([reason, *notes[:10]]))


def _bars(veto: Proposal, proposal: Proposal) -> bool:
    """A veto bars what has all its arguments: with only the resource's key, the whole round."""
    return all(
        name in proposal.args and str(proposal.args[name]) == str(value)
        for name, value in veto.args.items()
    )


def _ruled(ruling: Ruling, proposals: list[Proposal]) -> _Outcome | None:
    """Nothing, if the answer names no proposal: that counts as silence."""
    answer = {"winner": ruling.answer} if isinstance(ruling.answer, str) else ruling.answer
    if not isinstance(answer, dict) or "winner" not in answer:
        return None
    why = f": {str(answer['reason'])[:1000]}" if answer.get("reason") else "."
    if answer["winner"] is None:
        return [], f"{ruling.by} ruled that nobody wins{why}"
    chosen = [each for each in proposals if answer["winner"] in (each.agent, each.action_id)]
    return (chosen, f"{ruling.by} chose {chosen[0].agent}{why}") if chosen else None


def _first(_round: Round, proposals: list[Proposal]) -> _Outcome:
    return proposals, f"{proposals[0].agent} proposed first."


def _priority(round: Round, proposals: list[Proposal]) -> _Outcome:
    places = {agent: place for place, agent in enumerate(round.rules.priority)}
    ranking = sorted(proposals, key=lambda each: places.get(each.agent, len(places)))
    return ranking, f"{ranking[0].agent} has the highest priority."


def _highest(scored: list[tuple[float, Proposal]], measure: str) -> _Outcome:
    scored = sorted(scored, key=lambda pair: -pair[0])
    (best, winner), others = scored[0], scored[1:]
    reason = f"{winner.agent} wins with {measure} of {best:g}"
    if others and others[0][0] == best:
        reason += f", level with {others[0][1].agent} but earlier"
    elif others:
        reason += f" against {others[0][1].agent}'s {others[0][0]:g}"
    return [each for _, each in scored], reason + (f": {winner.reason}" if winner.reason else ".")


def _capped(round: Round, proposal: Proposal) -> float:
    cap = round.rules.caps.get(proposal.agent, round.rules.max_score)
    return proposal.score if cap is None else min(proposal.score, cap)


def _score(round: Round, proposals: list[Proposal]) -> _Outcome:
    return _highest([(_capped(round, each), each) for each in proposals], "a score")


def _vote(round: Round, proposals: list[Proposal]) -> _Outcome:
    """Equal proposals are votes for one thing. The default quorum is a majority of the votes."""
    camps: dict[bytes, list[Proposal]] = {}
    for each in proposals:
        camps.setdefault(msgspec.json.encode((each.tool, each.args), order="sorted"), []).append(
            each
        )
    quorum = round.rules.quorum or len(proposals) // 2 + 1
    ordered = sorted(camps.values(), key=len, reverse=True)
    most = len(ordered[0])
    if most < quorum:
        return [], f"Nobody wins: the most votes for one proposal were {most}, short of {quorum}."
    ranking = [camp[0] for camp in ordered if len(camp) >= quorum]
    return ranking, f"{ranking[0].agent}'s proposal has {most} of {len(proposals)} votes."


def _rule(round: Round, proposals: list[Proposal]) -> _Outcome:
    """The rule gives each proposal a number; `true` is 0. `false` or an error bars it."""
    scored, trouble = [], ""
    for each in proposals:
        known: dict[str, Any] = msgspec.structs.asdict(each) | {
            "score": float(_capped(round, each))
        }
        try:
            value = evaluate(round.rules.rule or "", known)
        except ExpressionError as error:
            value, trouble = False, f" ({error})"
        if value is True or (type(value) in (int, float) and math.isfinite(value)):
            scored.append((0.0 if value is True else float(value), each))
    if not scored:
        return [], f"Nobody wins: the rule bars every proposal{trouble}."
    return _highest(scored, "a value by the rule")


def _silence(round: Round, proposals: list[Proposal]) -> _Outcome:
    who = "The judge" if round.rules.policy == "judge" else "The deciders"
    if round.rules.on_silence == "nobody":
        return [], f"Nobody wins: {who.lower()} named no proposal in time."
    ranking, reason = _POLICIES[round.rules.on_silence](round, proposals)
    return ranking, f"{who} named no proposal in time. {reason}"


_POLICIES: dict[str, Callable[[Round, list[Proposal]], _Outcome]] = {
    "first": _first,
    "priority": _priority,
    "score": _score,
    "vote": _vote,
    "rule": _rule,
    "judge": _silence,
    "person": _silence,
}
