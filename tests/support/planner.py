"""Scripts for the planner's model, one for each request."""

import itertools
import json
from dataclasses import dataclass

from support.models import Say, call

FINISH = call("finish", answer="The draft.")
ANSWER = "The answer."
_numbers = itertools.count()


def fields(**changes):
    return {
        "goal": "Keep the stock up",
        "targets": ["A001"],
        "action": "Check, then act",
        "time_range": None,
        "output_format": "a sentence",
        "constraints": [],
        "needs": [],
        "missing": [],
    } | changes


def intent(**changes):
    return call("state_the_task", **fields(**changes))


@dataclass
class Seen:
    """One request, as the model got it."""

    body: dict
    system: str
    state: dict
    phase: str

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def last(self):
        return self.state["recent_steps"][-1]


class Script:
    """A reply is a `Say`, or a function of `Seen` that gives one. The last one repeats."""

    def __init__(self, request, acts, plans, summary):
        self.request = request
        self.seen = []
        self._replies = {"plan": list(plans), "act": list(acts), "summarise": [summary]}

    def of(self, phase):
        return [seen for seen in self.seen if seen.phase == phase]

    def answer(self, seen):
        # By the task's own progress where it shows, so that a request made again gets the same.
        replies, turn = self._replies[seen.phase], len(self.of(seen.phase))
        if seen.phase == "act":
            turn = seen.last["step"] if seen.state["recent_steps"] else 0
        self.seen.append(seen)
        reply = replies[min(turn, len(replies) - 1)]
        return reply(seen) if callable(reply) else reply


class Scripts:
    def __init__(self):
        self._scripts = {}

    def add(self, *acts, plans=None, summary=None, request=None):
        """`acts[n]` is the reply once n steps are taken."""
        request = request or f"request {next(_numbers)}"
        script = Script(request, acts or [FINISH], plans or [intent()], summary or Say(ANSWER))
        self._scripts[request] = script
        return script

    def answer(self, body):
        system = _text(body.get("system") or body["messages"][0]["content"])
        state = json.loads(_text(body["messages"][-1]["content"]))
        phase = "summarise" if "draft" in state else "act" if "summary" in state else "plan"
        script = self._scripts[state.get("request") or state["contest"]]
        return script.answer(Seen(body, system, state, phase))


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
