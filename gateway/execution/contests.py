"""Enters a checked proposal in its resource's round."""

from typing import Any

from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.bus.errors import ReachError
from reachbus.bus.rounds import Proposal, Rules
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.ledger.records import Action

_PLAIN_CALL = {"score": 0, "reason": "", "stance": "for"}
_TIME_TO_DECIDE = {"judge": 60, "person": 86400}


def has_stance(action: Action, stance: str) -> bool:
    return bool((values.parse(action.proposal) or _PLAIN_CALL)["stance"] == stance)


def _same_resource(value: Any) -> Any:
    """7, 7.0 and "7" reach the same record at most targets, so they must meet in one round."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int | float) else value


async def enter(core: Core, action: Action, args: dict[str, Any], tool: BoundTool | None) -> None:
    name = core.rules.contest_of.get(action.target)
    if name is None:
        raise ReachError("invalid", f"{action.target} is no longer in a contest.")
    contest = core.rules.config.contests[name]
    resource = {field: args.get(field) for field in contest.key}
    proposal = Proposal(
        action_id=action.id,
        agent=action.by,
        tool=action.target,
        args=args,
        user=action.user,
        trace_id=action.trace,
        **values.parse(action.proposal) or _PLAIN_CALL,
    )
    decide_within = _TIME_TO_DECIDE.get(contest.policy)
    await core.ledger.run(
        "enter",
        {
            "id": action.id,
            "fence": action.fence,
            "ballot": values.text(proposal),
            "pitch": {
                "score": proposal.score,
                "stance": proposal.stance,
                "reason": proposal.reason,
            },
            "effect_digest": tool and values.digest(action.target, args),
            "idempotent": tool and tool.idempotent,
            "round": {
                "key": values.digest(name, list(map(_same_resource, resource.values()))),
                "contest": name,
                "resource": values.text(resource),
                "rules": values.text(
                    Rules(**contest.model_dump(include={*Rules.__struct_fields__}))
                ),
                "window": contest.window,
                "hold": contest.window if contest.hold is None else contest.hold,
                "expect": contest.expect or None,
                "first_wins": contest.policy == "first" and not contest.vetoes and tool is not None,
                "runner_up_goes": contest.on_failure == "next",
                "decide_within": decide_within and (contest.decide_within or decide_within),
                "judge": contest.judge if contest.policy == "judge" else None,
                "deciders": contest.deciders,
                "channel": contest.channel,
            },
        },
    )
