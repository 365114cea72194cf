"""A replay is not taken for a change of mind because its requests arrive out of order."""

import asyncio

from reachbus.agents import Agent
from reachbus.bus.link import Link
from support.chaos import Target
from support.stack import Stack


async def test_a_new_call_may_overtake_the_repeats(monkeypatch):
    agent, runs, held, enqueue = Agent(), [], [], Link._enqueue

    def as_if_its_gateway_had_died(link, encoded):
        """The repeat goes on only once the call that overtook it is sent for the second time."""
        if len(runs) == 2 and b'"first"' in encoded and len(held) < 3:
            held[:1] = [encoded]
            return
        if b'"second"' in encoded and b'"call"' in encoded:
            held.append(encoded)
            if len(held) == 3:
                enqueue(link, held[0])
        enqueue(link, encoded)

    @agent.on("order")
    async def order(ctx, _body):
        runs.append(ctx)
        if len(runs) == 1:
            await ctx.call("plain", {"n": "first"})
            raise RuntimeError("It fails before its second call.")
        await asyncio.gather(*(ctx.call("plain", {"n": n}) for n in ("first", "second")))

    monkeypatch.setattr(Link, "_enqueue", as_if_its_gateway_had_died)
    async with Target() as target:
        config = {
            "users": {"alice": {"send": ["order"], "tools": ["plain"]}},
            "agents": {"buyer": {"subscribes": ["order"], "tools": ["plain"]}},
            "tools": {"plain": target.tool("plain")},
        }
        with Stack(config) as stack:
            async with stack.serve("buyer", agent), stack.connect("alice") as alice:
                await alice.ask("order")
    assert target.effects == {"first": 1, "second": 1}
