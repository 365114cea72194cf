"""Loops of every shape end, and honest traffic beside them is left alone, while gateways die.

All limits are the defaults.
"""

import asyncio
import contextlib
import itertools
import random
from collections import defaultdict

import pytest

from reachbus.agents import Agent
from reachbus.config.model import Loops
from support import chaos_loops
from support.chaos import (
    FULL,
    PATIENCE,
    SEED,
    Monkey,
    Target,
    assert_no_fault_logged,
    reaches,
    report,
)
from support.stack import Stack, eventually

pytestmark = pytest.mark.timeout(PATIENCE)

ITEMS, TRACES, REVIEWS = 5000, 1000, 5
HONEST = {
    "writer": ["draft"],
    "reviewer": ["review"],
    "top": ["diamond"],
    "left": ["sides"],
    "right": ["sides"],
    "bottom": ["joined"],
    "planner": ["plan", "report"],
    "worker": ["item"],
    "greeter": ["hello"],
    "listener": ["greeting"],
}


def honest_agents(seen):
    """`seen` gathers sets, as a handler may run twice; the target counts the effects."""

    async def draft(ctx, body):
        await ctx.publish("review", {"round": body["round"] + 1})

    async def review(ctx, body):
        seen["reviews"].add(body["round"])
        if body["round"] < REVIEWS:
            await ctx.publish("draft", body)

    async def diamond(ctx, body):
        await ctx.publish("sides", body)

    async def sides(ctx, body):
        await ctx.publish("joined", body)

    async def joined(ctx, body):
        seen["diamond"].add(tuple(ctx.chain))

    async def plan(ctx, body):
        await asyncio.gather(*(ctx.publish("item", n) for n in range(ITEMS)))

    async def item(ctx, body):
        for tool in ("reserve", "ship"):
            await ctx.call(tool, {"n": f"{tool}-{body}"})
        await ctx.publish("report", body)

    async def report(ctx, body):
        seen["reports"].add(body)

    async def hello(ctx, body):
        await ctx.publish("greeting", body)

    async def greeting(ctx, body):
        seen["greetings"].add(ctx.trace_id)

    handlers, agents = locals(), {name: Agent(grace=0) for name in HONEST}
    for name, topics in HONEST.items():
        for topic in topics:
            agents[name].on(topic, concurrency=256)(handlers[topic])
    return agents


def feedback_in(chains):
    """Counted here from what the agents received, apart from the ledger's own count."""
    edges = [list(itertools.pairwise(chain)) for chain in chains]
    return sum(path[-1] in path[:-1] for path in edges if path)


async def test_loops_end_and_honest_messages_pass():
    chance, limits = random.Random(SEED), Loops()
    shapes = chaos_loops.shapes(chance, 60 if FULL else 8)
    seen, chains, traces = defaultdict(set), defaultdict(set), {}

    def heard(shape, trace, chain):
        traces[trace] = shape
        chains[shape].add(tuple(chain))

    async with Target() as target, contextlib.AsyncExitStack() as exits:
        grants = {"send": ["*"], "tools": ["*"]}
        keyed = target.tool("keyed", idempotency_header="Idempotency-Key")
        honest = {name: grants | {"subscribes": topics} for name, topics in HONEST.items()}
        config = {
            "users": {"alice": grants},
            "agents": chaos_loops.CONFIG | honest,
            "tools": {"reserve": keyed, "ship": keyed},
        }
        stack = exits.enter_context(Stack(config))
        monkey = Monkey(stack)
        await monkey.start("gateway2")
        for number, name in enumerate(chaos_loops.NODES):
            await exits.enter_async_context(
                chaos_loops.without_sdk(stack.creds(name), heard)
                if number % 2
                else stack.serve(name, chaos_loops.with_sdk(name, heard))
            )
        for name, agent in honest_agents(seen).items():
            await exits.enter_async_context(stack.serve(name, agent))
        alice = await exits.enter_async_context(stack.connect("alice"))
        operator = await exits.enter_async_context(stack.connect("operator"))

        starts = [("draft", {"round": 0}), ("diamond", "the same words"), ("plan", None)]
        starts += [("hello", "the same words")] * TRACES
        for shape, (verb, graph) in shapes.items():
            body = {"shape": shape, "verb": verb, "graph": graph, "words": ""}
            starts.append((f"to.{next(iter(graph))}", body))
        chance.shuffle(starts)
        sending = asyncio.gather(*(alice.publish(*start) for start in starts))
        for victim, looped, called in [
            ("gateway", 50, 0),
            ("gateway2", 500, 0),
            ("gateway", 0, ITEMS // 2),
            ("gateway2", 0, ITEMS),
        ]:
            await reaches(lambda: sum(map(len, chains.values())), looped, 60)
            await reaches(lambda: target.requests, called, 60)
            await monkey.strike(victim)
        await sending
        await monkey.recovered()

        async def all_quiet():
            return not any(agent["backlog"] for agent in await operator.command("agents"))

        await eventually(all_quiet, PATIENCE)

        assert seen["reviews"] == set(range(1, REVIEWS + 1))
        assert seen["diamond"] == {("top", "left", "bottom"), ("top", "right", "bottom")}
        assert len(seen["greetings"]) == TRACES
        assert seen["reports"] == set(range(ITEMS))
        assert list(target.effects.values()) == [1] * (2 * ITEMS)
        assert await operator.command("dead_letters") == []

        assert sorted(traces.values()) == sorted(shapes)
        for shape, received in chains.items():
            assert len(received) <= limits.deliveries, shape
            assert max(map(len, received)) <= limits.hops, shape
            assert feedback_in(received) <= limits.feedback, shape

        async def cuts():
            events = (await operator.command("events", after=0, type="loop.cut"))["events"]
            return len(events) >= len(shapes) and events

        events = await eventually(cuts, PATIENCE)
        assert sorted(event["trace_id"] for event in events) == sorted(traces)
        for event in events:
            cycle, (_, graph) = event["detail"]["cycle"], shapes[traces[event["trace_id"]]]
            assert cycle[0] == cycle[-1]
            assert all({f"to.{b}", "all"} & {*graph[a]} for a, b in itertools.pairwise(cycle))
        assert_no_fault_logged(stack.logs())

    sizes = {f"deliveries, {shape}": len(found) for shape, found in chains.items()}
    largest = max(sizes.pop(name) for name in list(sizes) if "random" in name)
    counts = {"loops cut": len(events), "deliveries, largest random graph": largest}
    report(f"Loops, seed {SEED}", counts | sizes | monkey.done)
