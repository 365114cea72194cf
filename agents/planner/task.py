"""One task, from its request to its answer.

A task that is delivered again runs from the top. Every turn that it takes depends only on recorded
steps, so it arrives where it stopped.
"""

import contextlib
from typing import Any

import msgspec
from msgspec import Struct

from reachbus.agents import ReachError
from reachbus.agents.planner import loose_json, prompts
from reachbus.agents.planner.acting import Actor
from reachbus.agents.planner.catalogue import FINISH, GIVE_UP, Catalogue
from reachbus.agents.planner.intent import Intent, understand
from reachbus.agents.planner.journal import Journal, Step, cut, target_of
from reachbus.agents.planner.models import Reply
from reachbus.agents.planner.parser import Move, ParseError, ToolCall, parse
from reachbus.agents.planner.thinking import CORRECTIONS, OverBudget, Thinker

_LONGEST_REQUEST = 20_000
_LONGEST_REMARK = 1000
_REPEATS = 3
_CAVEAT = (
    "The model repeated calls that had succeeded, and never said that it had finished. "
    "All that it planned to use was used, and the answer is written from those results."
)


class _GoingInCircles(Exception):
    """The work seems done, but the model does not say so, as is common with small ones."""


class _Decision(Struct):
    moves: list[Move] = []
    remark: str = ""  # what the model said beside its calls
    answer: str | None = None
    reason_to_give_up: str | None = None


def request_in(body: Any) -> str:
    """`{"request": TEXT}`, or text. Any other message is shown to the model as JSON."""
    text = body["request"] if isinstance(body, dict) and body.keys() == {"request"} else body
    request = text if isinstance(text, str) else prompts.as_json(text)
    if not text or not request.strip():
        raise ReachError("invalid", "The request is empty. Say what is to be done.")
    if len(request) > _LONGEST_REQUEST:
        raise ReachError("too_large", f"A request has at most {_LONGEST_REQUEST:,} characters.")
    return request


async def carry_out(thinker: Thinker, request: str) -> dict[str, Any]:
    catalogue = await Catalogue.of(thinker.ctx)
    intent = await understand(thinker, catalogue, request)
    await thinker.ctx.note(f"Goal: {intent.goal}\nPlan: {intent.action}")
    return await _Task(thinker, catalogue, request, intent).run()


class _Task:
    def __init__(self, thinker: Thinker, catalogue: Catalogue, request: str, intent: Intent):
        self._thinker = thinker
        self._catalogue = catalogue
        self._request = request
        self._intent = intent
        self._journal = Journal(intent.action)
        self._actor = Actor(thinker, catalogue, self._journal)
        self._stated = msgspec.structs.asdict(intent)
        del self._stated["needs"], self._stated["missing"]

    async def run(self) -> dict[str, Any]:
        journal = self._journal
        caveat = {}
        try:
            draft = await self._work()
        except _GoingInCircles:
            draft, caveat = "\n".join(journal.lines("done")), {"caveat": _CAVEAT}
        except ReachError as error:
            done = ", ".join(journal.targets("done")) or "nothing"
            # A task that ends so has nothing to gain from a replay, and so is no dead letter.
            code = "failed" if error.code == "unknown" else error.code
            raise ReachError(code, f"{error.message} Done so far: {done}.") from None
        await self._thinker.ctx.note(
            caveat.get("caveat", "The goal is reached. Writing the answer.")
        )
        return {
            "answer": await self._summarise(draft, caveat),
            **caveat,
            "intent": self._stated,
            "done": journal.targets("done"),
            "problems": journal.targets("failed", "blocked"),
            "steps": len(journal.entries),
            "tokens": self._thinker.tokens,
        }

    async def _work(self) -> str:
        thinker, journal = self._thinker, self._journal
        while True:
            try:
                decision = await thinker.think(
                    self._prompt, thinker.settings.temperature.act, self._decide, _Decision
                )
            except ParseError as error:
                self._require_step()
                await self._record(None, Step("refused", str(error)))
                continue
            if decision.reason_to_give_up is not None:
                raise ReachError("failed", f"The model gave up: {decision.reason_to_give_up}")
            if decision.answer is not None:
                return decision.answer
            journal.next = decision.remark or journal.next
            for move in decision.moves:
                self._require_step()
                mended = f" (mended: {', '.join(move.repairs)})" if move.repairs else ""
                note = f"Step {len(journal.entries) + 1}: {target_of(move)[:256]}{mended}."
                await thinker.ctx.note(f"{note} {decision.remark}".strip())
                await self._record(move, step := await self._actor.act(move))
                # The model chose the rest without knowing of this, or the person's answer.
                if step.state != "done" or target_of(move) == "approval":
                    break

    def _require_step(self) -> None:
        if len(self._journal.entries) >= (budget := self._thinker.settings.budget.steps):
            raise OverBudget("failed", f"The budget of {budget} steps is used up.")

    async def _record(self, move: Move | None, step: Step) -> None:
        journal = self._journal
        journal.add(move, step)
        if step.state != "done":
            # A repeat's text quotes a result in part, which could slip past redaction.
            cause = "" if step.state == "repeated" else f": {step.result}"
            await self._thinker.ctx.note(f"Step {len(journal.entries)} {step.state}{cause}")
        if journal.in_a_row("refused") > CORRECTIONS:
            message = f"The model's call was still refused after {CORRECTIONS} corrections"
            raise ReachError("failed", f"{message}: {step.result}")
        if journal.count("repeated") >= _REPEATS:
            needs, done = set(self._intent.needs), set(journal.targets("done"))
            if (
                needs
                and needs <= done
                and not journal.targets("failed", "blocked")
                and set(journal.targets("refused")) <= done
            ):
                raise _GoingInCircles
            raise ReachError("failed", "The model kept repeating itself.")

    def _state(self) -> dict[str, Any]:
        return {"request": self._request, "task": self._stated, **self._journal.shown()}

    def _prompt(self) -> prompts.Prompt:
        journal, intent = self._journal, self._intent
        shown = self._catalogue.choose(
            [*journal.found, *intent.needs],
            f"{self._request} {intent.goal} {intent.action}",
            self._thinker.settings.tools_shown,
        )
        functions = self._catalogue.functions(shown, journal.blocked)
        return self._thinker.prompt(prompts.ACT, self._state(), functions)

    def _decide(self, reply: Reply) -> _Decision:
        text = loose_json.without_thoughts(reply.text)
        moves: list[Move] = []
        for move in parse(reply.text, reply.calls, cut_off=reply.cut_off):
            if not isinstance(move, ToolCall) or move.tool not in (FINISH, GIVE_UP):
                moves.append(move)
            elif moves:
                break  # it cannot know yet how its calls will go
            elif move.tool == FINISH:
                return _Decision(answer=str(move.args.get("answer", "")))
            else:
                return _Decision(reason_to_give_up=str(move.args.get("reason", "")))
        if not moves:
            # Prose may be an answer, an excuse or an announcement. Only `finish` means success.
            raise ParseError("There was no call. Call a tool, or `finish`, or `give_up`.")
        for move in moves:
            if isinstance(move, ToolCall):
                move.tool = self._catalogue.name(move.tool)
        return _Decision(moves, cut(text, _LONGEST_REMARK) if reply.calls else "")

    async def _summarise(self, draft: str, caveat: dict[str, str]) -> str:
        """The work is done, so the draft will do if the budget or the reply falls short."""
        thinker = self._thinker

        def read(reply: Reply) -> str:
            if reply.cut_off:
                raise loose_json.cut_off()
            return loose_json.without_thoughts(reply.text)

        def prompt() -> prompts.Prompt:
            return thinker.prompt(prompts.SUMMARISE, self._state() | {"draft": draft} | caveat)

        with contextlib.suppress(ParseError, OverBudget):
            temperature = thinker.settings.temperature.summarise
            return await thinker.think(prompt, temperature, read, str) or draft
        return draft
