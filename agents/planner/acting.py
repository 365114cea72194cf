"""Carries out one move with the SDK's verbs, and says how it went."""

import time
from typing import Any

import msgspec
from msgspec import Struct

from reachbus.agents import ReachError
from reachbus.agents.planner.catalogue import ASK_AGENT, FIND_TOOLS, Catalogue
from reachbus.agents.planner.journal import Journal, State, Step, cut, target_of
from reachbus.agents.planner.parser import ApprovalRequest, ChannelMessage, Move, ToolCall
from reachbus.agents.planner.prompts import as_json
from reachbus.agents.planner.thinking import OverBudget, Thinker

_SAME_READS = 3  # of an idempotent tool with the same arguments, with other steps between
_FOUND = 8
_SHORTEST_WAIT = 2
# Any other code ends the task. In particular, a person's no is not something to route around.
_STATES: dict[str, State] = {
    "invalid": "refused",
    "too_large": "refused",
    "failed": "failed",
    "lost": "failed",
    "denied": "blocked",
    "not_found": "blocked",
    "unavailable": "blocked",
}


class _Question(Struct, forbid_unknown_fields=True):
    topic: str
    body: Any = None
    to: str | None = None


class _Search(Struct, forbid_unknown_fields=True):
    query: str


class Actor:
    def __init__(self, thinker: Thinker, catalogue: Catalogue, journal: Journal) -> None:
        self._thinker = thinker
        self._ctx = thinker.ctx
        self._catalogue = catalogue
        self._journal = journal

    async def act(self, move: Move) -> Step:
        """Recorded, so that a replay takes the same turn even where a refusal would now differ."""
        return msgspec.convert(await self._ctx.step("act", lambda: self._attempt(move)), Step)

    async def _attempt(self, move: Move) -> Step:
        try:
            if repeat := await self._repeat(move):
                return repeat
            if isinstance(move, ToolCall) and move.tool == FIND_TOOLS:
                found = self._catalogue.search(msgspec.convert(move.args, _Search).query, _FOUND)
                return Step("done", self._catalogue.describe(found), found)
            result = await self._settled(move)
        except msgspec.ValidationError as error:
            return Step("refused", f"{error}.")
        except ReachError as error:
            if isinstance(error, OverBudget) or error.code not in _STATES:
                raise
            state = _STATES[error.code]
            # Of a message, only a recipient or a file may be wrong; of a question, its addressee.
            if state == "blocked" and error.code != "unavailable" and self._is_granted(move):
                state = "failed"
            return Step(state, str(error))
        text, limit = as_json(result), self._thinker.settings.result_characters
        return Step("done", result if len(text) <= limit else cut(text, limit))

    def _is_granted(self, move: Move) -> bool:
        target = target_of(move)
        return target in self._catalogue.channels or target in self._catalogue.topics

    async def _repeat(self, move: Move) -> Step | None:
        journal, target = self._journal, target_of(move)
        if target in journal.blocked:
            return Step("repeated", f"{target} is blocked. Take another route, or give up.")
        if not (earlier := journal.earlier(move)):
            return None
        since = [step.state for _, step in journal.entries[earlier[-1] + 1 :]]
        before = journal.entries[earlier[-1]][1]
        if "done" in since and len(earlier) < _SAME_READS:
            # Something may have changed in between, so it can be worth reading or trying again.
            is_tool = isinstance(move, ToolCall) and move.tool in self._catalogue.tools
            if is_tool and await self._ctx.command("is_idempotent", tool=target):
                return None
        return Step(
            "repeated",
            f"Not run: step {earlier[-1] + 1} was the same call, and is {before.state}. "
            f"Go on from its outcome: {cut(as_json(before.result), 1000)}",
        )

    async def _settled(self, move: Move) -> Any:
        """The model never hears `unknown`: whatever it then tried might repeat the effect."""
        await self._ctx.step("in time", self._thinker.seconds_left)
        try:
            try:
                return await self._perform(move, self._patience())
            except ReachError as error:
                if error.code != "unknown" or not error.action_id or error.place:
                    raise
                await self._ctx.note(
                    f"{target_of(move)} may have taken effect. Waiting for an operator to say: "
                    f"reach resolve {error.action_id}"
                )
                return await self._ctx.job(error.action_id).wait(self._patience())
        except ReachError as error:
            if error.code != "timeout" or error.place:
                raise
            stopped = error.action_id and await self._ctx.job(error.action_id).cancel()
            fate = "was called off" if stopped else "may still take effect"
            late = self._thinker.out_of_time()
            raise OverBudget(late.code, f"{late.message} {target_of(move)} {fate}.") from None

    def _patience(self) -> float:
        """However late, a replay must hear of an action that waits, so as to call it off."""
        return max(self._thinker.deadline - time.time(), _SHORTEST_WAIT)

    async def _perform(self, move: Move, timeout: float) -> Any:
        ctx = self._ctx
        if isinstance(move, ChannelMessage):
            receipt = await ctx.notify(
                move.channel,
                move.text,
                title=move.title,
                to=move.to,
                files=move.files or (),
                timeout=timeout,
            )
            return {"message": receipt.state}
        if isinstance(move, ApprovalRequest):
            approvers = self._thinker.settings.approvers or [ctx.user]
            agreed = await ctx.confirm(move.question, approvers=approvers, timeout=timeout)
            return {"approved": agreed}
        if move.tool == ASK_AGENT:
            asked = msgspec.convert(move.args, _Question)
            return await ctx.ask(asked.topic, asked.body, to=asked.to, timeout=timeout)
        return await ctx.call(move.tool, move.args, timeout=timeout)
