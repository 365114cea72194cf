"""What a task has done so far, as the model sees it. It is built only from recorded steps."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from reachbus.agents.planner.parser import ChannelMessage, Move, ToolCall
from reachbus.agents.planner.prompts import as_json

_RECENT = 5
_FAILURES = 3  # of one tool, channel or topic, after which it is blocked
_LINE = 200

# `refused` is the model's own mistake, and `repeated` was not carried out.
State = Literal["done", "refused", "failed", "blocked", "repeated"]


class Step(Struct):
    state: State
    result: Any  # or the error
    found: list[str] = []  # tools, by a search


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… [{len(text) - length} more]"


def fields_of(move: Move) -> dict[str, Any]:
    return {
        k: v for k, v in msgspec.structs.asdict(move).items() if k != "repairs" and v is not None
    }


def target_of(move: Move) -> str:
    if isinstance(move, ToolCall):
        return str(move.args.get("topic")) if move.tool == "ask_agent" else move.tool
    return move.channel if isinstance(move, ChannelMessage) else "approval"


class Journal:
    def __init__(self, plan: str) -> None:
        self.entries: list[tuple[Move | None, Step]] = []  # no move: the reply was unreadable
        self.next = plan
        self.blocked: set[str] = set()
        self.found: list[str] = []

    def add(self, move: Move | None, step: Step) -> None:
        self.entries.append((move, step))
        self.found = [*step.found, *self.found]
        if move and step.state in ("failed", "blocked"):
            target = target_of(move)
            states = [each.state for m, each in self.entries if m and target_of(m) == target]
            if step.state == "blocked" or states.count("failed") >= _FAILURES:
                self.blocked.add(target)

    def in_a_row(self, state: State) -> int:
        count = 0
        while count < len(self.entries) and self.entries[-1 - count][1].state == state:
            count += 1
        return count

    def count(self, state: State) -> int:
        return sum(step.state == state for _, step in self.entries)

    def earlier(self, move: Move) -> list[int]:
        """The places of the identical moves that were carried out."""
        return [
            place
            for place, (other, step) in enumerate(self.entries)
            if other and step.state in ("done", "failed") and fields_of(other) == fields_of(move)
        ]

    def lines(self, *states: State) -> list[str]:
        return [
            f"{place}. {cut(as_json(fields_of(move)), _LINE) if move else 'Your reply'}"
            f" -> {step.state}: {cut(as_json(step.result), _LINE)}"
            for place, (move, step) in enumerate(self.entries, 1)
            if step.state in states
        ]

    def targets(self, *states: State) -> list[str]:
        return [target_of(move) for move, step in self.entries if move and step.state in states]

    def shown(self) -> dict[str, Any]:
        return {
            "summary": {
                "done": self.lines("done"),
                "next": self.next,
                "problems": self.lines("refused", "failed", "blocked", "repeated"),
                "blocked": sorted(self.blocked),
            },
            "recent_steps": [
                {
                    "step": place,
                    "call": move and fields_of(move),
                    "state": step.state,
                    "result" if step.state == "done" else "error": step.result,
                }
                for place, (move, step) in list(enumerate(self.entries, 1))[-_RECENT:]
            ],
        }
