"""Model calls within one task's budget. Each is recorded, so a replay does not make it again."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import msgspec

from reachbus.agents import Context, ReachError
from reachbus.agents.planner import loose_json
from reachbus.agents.planner.models import Model, Reply
from reachbus.agents.planner.parser import ParseError, ToolCall, parse
from reachbus.agents.planner.prompts import Function, Prompt, as_json
from reachbus.config.planner import MODEL_NOTE, Planner

CORRECTIONS = 3  # how often in a row a refusal goes back to the model

_T = TypeVar("_T")


class OverBudget(ReachError):
    pass


class Thinker:
    def __init__(self, ctx: Context, model: Model, settings: Planner, began: float) -> None:
        self.ctx = ctx
        self.settings = settings
        self.began = began
        self.deadline = began + settings.budget.time
        self.tokens = 0
        self._model = model

    @classmethod
    async def start(cls, ctx: Context, model: Model, settings: Planner) -> Self:
        await ctx.note(MODEL_NOTE + settings.model)
        return cls(ctx, model, settings, await ctx.step("began", time.time))

    def seconds_left(self) -> float:
        """Call it only inside a step: a replay must get past what is recorded, however late."""
        if (left := self.deadline - time.time()) <= 0:
            raise self.out_of_time()
        return left

    def out_of_time(self) -> OverBudget:
        return OverBudget("expired", f"The budget of {self.settings.budget.time:g} s is used up.")

    def prompt(
        self, role: str, state: Any, functions: Sequence[Function] = (), *, form: bool = False
    ) -> Prompt:
        system = f"{role}\n\n{self.settings.instructions}".strip()
        return Prompt(system, as_json(state), functions, form)

    async def think(
        self,
        prompt: Callable[[], Prompt],
        temperature: float | None,
        read: Callable[[Reply], _T],
        kind: type[_T],
    ) -> _T:
        """What `read` makes of the reply. Its `ParseError` is recorded, and raised, too."""

        async def ask() -> dict[str, Any]:
            if self.tokens >= (budget := self.settings.budget.tokens):
                raise OverBudget("failed", f"The budget of {budget:,} tokens is used up.")
            try:
                async with asyncio.timeout(self.seconds_left()):
                    reply = await self._model.ask(prompt(), temperature)
            except TimeoutError:
                raise self.out_of_time() from None
            try:
                return {"tokens": reply.tokens, "value": read(reply)}
            except ParseError as error:
                return {"tokens": reply.tokens, "error": str(error)}

        recorded = await self.ctx.step("model", ask)
        self.tokens += recorded["tokens"]
        if "error" in recorded:
            raise ParseError(recorded["error"])
        return msgspec.convert(recorded["value"], kind)

    async def fill_in(
        self,
        role: str,
        state: dict[str, Any],
        form: Function,
        kind: type[_T],
        check: Callable[[_T], None],
    ) -> _T:
        """Have the model fill in a form, again if it does not fit or `check` raises."""

        def read(reply: Reply) -> _T:
            try:
                value = msgspec.convert(_fields(reply), kind)
            except msgspec.ValidationError as error:
                raise ParseError(f"{error}.") from None
            check(value)
            return value

        shown = dict(state)
        for _ in range(1 + CORRECTIONS):
            try:
                return await self.think(
                    lambda: self.prompt(role, shown, [form], form=True),
                    self.settings.temperature.plan,
                    read,
                    kind,
                )
            except ParseError as error:
                shown["your_last_reply_was_refused"] = cause = str(error)
                await self.ctx.note(f"The model's reply was refused: {cause}")
        raise ReachError("failed", f"The model could not {form.name.replace('_', ' ')}: {cause}")


def _fields(reply: Reply) -> Any:
    """From a call of the form, or from JSON in the text."""
    moves = parse(reply.text, reply.calls, cut_off=reply.cut_off)
    if len(moves) == 1 and isinstance(moves[0], ToolCall):
        return moves[0].args
    found = list(loose_json.find_json(loose_json.without_thoughts(reply.text)))
    if len(found) != 1:
        raise ParseError("Give the fields as one JSON object.")
    return found[0].value
