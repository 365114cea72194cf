"""Small cases, sent beside a load, for the promises that the load itself does not touch."""

import asyncio
import contextlib
import json
from collections import Counter

from reachbus.agents import Agent, ReachError
from reachbus.agents.client import open_link
from reachbus.bus import subjects
from reachbus.config.model import Loops
from support import chaos_loops
from support.stack import eventually

BIDDERS = {"ann": 1, "ben": 2}  # and their scores
PING_PONG = {"n0": ["to.n2"], "n2": ["to.n0"]}


def extend(config, target):
    keyed = target.tool("keyed", idempotency_header="Idempotency-Key")
    config["users"]["alice"]["send"] = ["*"]
    config["users"] |= {"bob": {}, "mallory": {}}
    config["agents"] |= {name: {"subscribes": ["bid"], "tools": ["price"]} for name in BIDDERS}
    config["agents"] |= {name: chaos_loops.CONFIG[name] for name in PING_PONG}
    config["tools"] |= {"price": keyed, "refund": keyed | {"approval": {"approvers": ["bob"]}}}
    contest = {"tools": ["price"], "key": ["n"], "expect": list(BIDDERS), "window": "1h", "hold": 0}
    return config | {"contests": {"price": contest}}


def _bidder(name):
    agent = Agent(grace=0)

    @agent.on("bid")
    async def bid(ctx, n):
        return (await ctx.propose("price", {"n": n, "by": name}, score=BIDDERS[name])).winner

    return agent


class Promises:
    def __init__(self, stack, target):
        self._stack, self._target = stack, target
        self._cases, self._loops, self._exits = [], {}, contextlib.AsyncExitStack()
        self.ended = Counter()  # the states that their actions must end in

    async def __aenter__(self):
        enter, stack = self._exits.enter_async_context, self._stack
        agents = {name: _bidder(name) for name in BIDDERS}
        agents |= {name: chaos_loops.with_sdk(name, self._heard) for name in PING_PONG}
        for name, agent in agents.items():
            await enter(stack.serve(name, agent))
        self._alice, self._bob, self._mallory = [
            await enter(stack.connect(name)) for name in ("alice", "bob", "mallory")
        ]
        self._forger = (await enter(open_link(stack.creds("mallory")))).connection
        return self

    async def __aexit__(self, *_):
        await self._exits.aclose()

    def _heard(self, shape, _trace, chain):
        self._loops.setdefault(shape, set()).add(tuple(chain))

    def send(self):
        number = len(self._cases)
        cases = (self._identity, self._least_privilege, self._approval, self._loop, self._contest)
        self._cases.append(asyncio.gather(*(case(f"{case.__name__}-{number}") for case in cases)))
        self.ended.update(succeeded=2, lost=1)

    async def _identity(self, n):
        call = {"op": "call", "id": n, "tool": "refund", "args": {"n": n}}
        self._forger.send(subjects.outbox("alice"), json.dumps(call).encode())

    async def _least_privilege(self, n):
        with contextlib.suppress(ReachError):
            await self._mallory.call("price", {"n": n})

    async def _approval(self, n):
        job = await self._alice.start("refund", {"n": n})

        async def waits():
            return await job.state() == "awaiting_approval"

        await eventually(waits, 600)
        shown = (await self._bob.command("approval", id=job.id))["args"]
        assert not self._target.effects[n]
        while await waits():
            try:
                await self._bob.command("approve", id=job.id)
            except ReachError as error:  # its gateway was killed in the middle of it
                assert error.code == "unknown", error
        await job.wait()
        assert (self._target.effects[n], self._target.bodies[n]) == (1, shown)

    async def _loop(self, n):
        await self._alice.publish(
            "to.n0", {"shape": n, "verb": "publish", "graph": PING_PONG, "words": ""}
        )

    async def _contest(self, n):
        assert (await self._alice.broadcast("bid", n, timeout=3600)).replies == dict.fromkeys(
            BIDDERS, "ben"
        )
        assert (self._target.effects[n], self._target.bodies[n]["by"]) == (1, "ben")

    async def judge(self, operator):
        await asyncio.gather(*self._cases)

        async def all_quiet():
            return not any(agent["backlog"] for agent in await operator.command("agents"))

        await eventually(all_quiet, 300)
        count = len(self._cases)
        assert sum(self._target.effects.values()) == 2 * count
        assert await operator.command("approvals") == []
        assert [len(each) for each in self._loops.values()] == [Loops().feedback + 3] * count
        return {"cases of each other promise": count}
