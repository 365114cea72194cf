"""Rules on a contest's round."""

from typing import Any

import msgspec
from msgspec import Struct

from reachbus.agents.planner import prompts
from reachbus.agents.planner.parser import ParseError
from reachbus.agents.planner.thinking import Thinker
from reachbus.bus.rounds import Round


class Ruling(Struct):
    winner: str | None
    reason: str


async def judge(thinker: Thinker, round: Round) -> Ruling:
    candidates = list(dict.fromkeys(p.agent for p in round.proposals if p.stance == "for"))
    form = prompts.Function(
        "give_a_ruling",
        "Give your ruling. Always reply by calling this.",
        prompts.object_of(
            reason={"type": "string"},
            winner={"type": ["string", "null"], "enum": [*candidates, None]},
        ),
    )

    def check(ruling: Ruling) -> None:
        if ruling.winner not in (*candidates, None):
            raise ParseError(f"`winner` is one of {', '.join(candidates)}, or null.")

    hidden = {"action_id", "trace_id"}
    proposals: list[dict[str, Any]] = msgspec.to_builtins(round.proposals)
    state = {
        "contest": round.contest,
        "resource": round.resource,
        "proposals": [{k: v for k, v in each.items() if k not in hidden} for each in proposals],
    }
    return await thinker.fill_in(prompts.JUDGE, state, form, Ruling, check)
