"""Contested rounds, while the arbiters are killed."""

import asyncio
import contextlib
import random

import pytest

from reachbus.agents import Agent
from support.chaos import PATIENCE, SEED, Monkey, Target, assert_no_fault_logged, reaches, report
from support.stack import Stack, eventually

pytestmark = pytest.mark.timeout(PATIENCE)

ROUNDS = 1000
BIDDERS = ["ann", "ben", "cat"]


def bidder(name):
    agent = Agent()

    @agent.on("bid")
    async def bid(ctx, body):
        args = {"n": body["n"], "by": name}
        outcome = await ctx.propose("price", args, score=body["scores"][name])
        return [outcome.won, outcome.winner, outcome.reason]

    return agent


async def test_each_round_has_exactly_one_effect():
    chance = random.Random(SEED)
    scores = {
        f"sku-{n}": dict(zip(BIDDERS, chance.sample(range(100), 3), strict=True))
        for n in range(ROUNDS)
    }
    async with Target() as target, contextlib.AsyncExitStack() as exits:
        contest = {"tools": ["price"], "key": ["n"], "expect": BIDDERS, "window": PATIENCE}
        config = {
            "users": {"alice": {"send": ["bid"], "tools": ["price"]}},
            "agents": {name: {"subscribes": ["bid"], "tools": ["price"]} for name in BIDDERS},
            "tools": {"price": target.tool("price")},
            "contests": {"price": contest | {"hold": 0}},
        }
        stack = exits.enter_context(Stack(config))
        monkey = Monkey(stack)
        await monkey.start("arbiter2")
        for name in BIDDERS:
            await exits.enter_async_context(stack.serve(name, bidder(name)))
        alice = await exits.enter_async_context(stack.connect("alice"))
        operator = await exits.enter_async_context(stack.connect("operator"))

        asked, skus = {}, list(scores)

        def ask(wave):
            for sku in skus[wave::5]:
                body = {"n": sku, "scores": scores[sku]}
                asked[sku] = asyncio.create_task(alice.broadcast("bid", body, timeout=PATIENCE))

        async def all_closed():
            phases = [round["phase"] for round in await operator.command("contests")]
            return len(phases) + target.requests >= len(asked) and "open" not in phases

        # One dies with rounds in hand that it has not looked at; the others in full flight.
        with stack.paused("arbiter"):
            ask(0)
            await eventually(all_closed)
            await monkey.strike("arbiter")
        for wave, victim in enumerate(["arbiter2", "arbiter"] * 2, 1):
            await monkey.recovered(victim)
            ask(wave)
            await reaches(lambda: target.requests, target.requests + chance.randrange(1, 30), 10)
            await monkey.strike(victim)
        await monkey.recovered()

        for sku, asking in asked.items():
            best, replies = max(BIDDERS, key=scores[sku].get), (await asking).replies
            assert (target.effects[sku], target.bodies[sku]["by"]) == (1, best)
            for name in BIDDERS:
                won, winner, reason = replies[name]
                assert (won, winner) == (name == best, best)
                assert f"{best} wins with a score of {scores[sku][best]}" in reason
        assert target.requests == ROUNDS
        assert_no_fault_logged(stack.logs())
    report("Contests", {"rounds": len(asked), "effects": target.requests, **monkey.done})
