"""From a request in plain words to a checked task, before anything runs."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from reachbus.agents import ReachError
from reachbus.agents.planner import prompts
from reachbus.agents.planner.catalogue import Catalogue
from reachbus.agents.planner.parser import ParseError
from reachbus.agents.planner.thinking import Thinker

Text = Annotated[str, Meta(min_length=1, max_length=2000)]
Texts = Annotated[list[Annotated[str, Meta(max_length=2000)]], Meta(max_length=100)]


class Intent(Struct):
    goal: Text
    targets: Texts
    action: Text
    time_range: Annotated[str, Meta(max_length=2000)] | None
    output_format: Text
    constraints: Texts
    needs: Texts
    missing: Texts


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _texts(description: str) -> dict[str, Any]:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_FORM = prompts.Function(
    "state_the_task",
    "State the task. Always reply by calling this.",
    prompts.object_of(
        goal=_text("What is to be achieved, in one sentence"),
        targets=_texts("The things, systems or people that it concerns"),
        action=_text("What to do, in order"),
        time_range={"type": ["string", "null"], "description": "The period that it concerns"},
        output_format=_text("The form of the answer, such as `a sentence`"),
        constraints=_texts("Conditions and limits in the request"),
        needs=_texts("Names from `available`"),
        missing=_texts("Abilities that nothing available has"),
    ),
)


async def understand(thinker: Thinker, catalogue: Catalogue, request: str) -> Intent:
    """Raises `denied` if the task takes something that this agent and user may not use."""
    ctx, limit = thinker.ctx, thinker.settings.tools_shown
    intent = await _state(thinker, catalogue, request, catalogue.choose([], request, limit))
    if intent.missing and await ctx.step("more tools", lambda: len(catalogue.tools) > limit):
        # The model saw only some tools, chosen by the user's words. Its own may find others.
        await ctx.note(f"Searching all tools for: {'; '.join(intent.missing)}"[:2000])
        shown = catalogue.choose(intent.needs, " ".join(intent.missing), limit)
        intent = await _state(thinker, catalogue, request, shown)
    if intent.missing:
        raise ReachError(
            "denied",
            f"Nothing was run. {ctx.chain[-1]}, working for {ctx.user}, has no tool or channel "
            f"for this: {'; '.join(intent.missing)}. Both need the grant in reach.yaml.",
        )
    return intent


async def _state(thinker: Thinker, catalogue: Catalogue, request: str, shown: list[str]) -> Intent:
    def check(intent: Intent) -> None:
        intent.missing = [each for each in intent.missing if each.strip()]
        unknown = [name for name in intent.needs if not catalogue.has(name)]
        if unknown and not intent.missing:
            raise ParseError(
                f"`needs` has what is not available: {', '.join(unknown)[:500]}. Use the names "
                "under `available`, or say under `missing` what is lacking."
            )
        intent.needs = list(map(catalogue.name, intent.needs))

    state = {
        "request": request,
        "now": datetime.fromtimestamp(thinker.began, UTC).isoformat(timespec="minutes"),
        "available": {
            "tools": catalogue.describe(shown),
            "channels": catalogue.channels,
            "topics": catalogue.topics,
        },
    }
    return await thinker.fill_in(prompts.PLAN, state, _FORM, Intent, check)
