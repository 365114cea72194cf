"""Several deliveries in one inbox message."""

import asyncio
import json
from collections import Counter

import pytest

from reachbus.agents import Agent, bundles
from reachbus.agents.client import open_link
from reachbus.bus import subjects
from reachbus.bus.puller import Puller
from reachbus.bus.requests import Done
from support.stack import Stack, eventually
from support.target import refused

FRAGILE = """
import os
from reachbus.agents import Agent, bundles

bundles.Pace.count_and_offer = lambda _: 32
agent = Agent()

@agent.on("fragile")
async def handle(ctx, body):
    if body == "poison":
        os._exit(1)
    return body

agent.run()
"""


@pytest.fixture(scope="module")
def stack():
    agents = {name: {"subscribes": [name]} for name in ("a", "plain", "twice", "fragile")}
    agents["fragile"]["run"] = "python fragile.py"
    config = {"users": {"alice": {"send": ["*"]}}, "agents": agents}
    with Stack(config, files={"fragile.py": FRAGILE}) as stack:
        yield stack


@pytest.mark.parametrize(
    ("places", "per_second", "offer"),
    [(64, 30, 1), (64, 100, 6), (64, 5000, 32), (1000, 5000, 32), (8, 5000, 4), (1, 5000, 1)],
)
def test_the_offer_follows_pace_and_room(monkeypatch, places, per_second, offer):
    times = [n / per_second for n in range(2 * per_second)]
    monkeypatch.setattr(bundles.time, "monotonic", iter([*times, 3.1]).__next__)
    pace = bundles.Pace(places)
    *_, busy, after_a_pause = [pace.count_and_offer() for _ in range(len(times) + 1)]
    monkeypatch.undo()
    assert (busy, after_a_pause) == (offer, 1)


async def test_only_an_agent_that_offers_gets_bundles_and_large_bodies_go_alone(stack, alice):
    inbox = asyncio.Queue()
    async with open_link(stack.creds("plain")) as link:
        puller = Puller(link.connection, subjects.inbox_stream("plain"), 100, inbox.put_nowait)
        await puller.start()

        async def sizes(bodies, then_offer):
            asked, found = asyncio.gather(*(alice.ask("plain", each) for each in bodies)), []
            while sum(map(len, found)) < len(bodies):
                puller.ack(message := await inbox.get())
                data = json.loads(message.data)
                found.append(data if isinstance(data, list) else [data])
            for delivery in (each for bundle in found for each in bundle):
                link.post(Done(delivery=delivery["id"], bundle=then_offer))
            await asked
            assert [each["body"] for bundle in found for each in bundle] == bodies
            return list(map(len, found))

        assert await sizes([*range(5)], then_offer=4) == [1] * 5

        async def comes_in_bundles():  # on a busy machine, an offer may lapse before it is used
            return await sizes([*range(10)], then_offer=4) == [4, 4, 2]

        await eventually(comes_in_bundles)
        assert await sizes(["x" * 40_000] * 2, then_offer=1) == [1, 1]
        assert await sizes([*range(3)], then_offer=1) == [1] * 3
        await puller.stop()


async def test_of_a_bundle_that_is_given_back_only_the_unfinished_run_again(
    stack, alice, monkeypatch
):
    monkeypatch.setattr(bundles.Pace, "count_and_offer", lambda _: 32)
    runs, agent = Counter(), Agent(grace=0)

    @agent.on("a")
    async def handle(ctx, body):
        runs[body] += 1
        if body.startswith("slow") and runs[body] == 1:
            await asyncio.Event().wait()
        return body

    async with stack.serve("a", agent):
        await alice.ask("a", "first")
        bodies = ["slow 1", "quick 1", "slow 2", "quick 2"]
        asks = [asyncio.create_task(alice.ask("a", body)) for body in bodies]
        await asyncio.wait(asks[1::2])
    async with stack.serve("a", agent):
        assert await asyncio.gather(*asks) == bodies
    assert [runs[body] for body in bodies] == [2, 1, 2, 1]


async def test_a_delivery_that_is_twice_in_a_bundle_runs_once_and_is_acknowledged(stack, alice):
    runs, agent, stream = [], Agent(), subjects.inbox_stream("twice")

    @agent.on("twice")
    async def handle(ctx, body):
        runs.append(body)

    asked = asyncio.create_task(alice.ask("twice", 1))
    async with stack.hub() as hub:
        streams = hub.nc.jsm()

        async def holds(count):
            return (await streams.stream_info(stream)).state.messages == count

        await eventually(lambda: holds(1))
        data = (await streams.get_msg(stream, 1)).data
        await streams.delete_msg(stream, 1)
        await hub.store(subjects.inbox("twice"), b"[%b,%b]" % (data, data))
        async with stack.serve("twice", agent):
            await asked
            await eventually(lambda: holds(0))
    assert runs == [1]


async def test_a_message_that_kills_its_agent_does_not_hold_up_those_before_it(alice):
    traces = []
    await alice.ask("fragile", "first")
    innocent, poison = (
        asyncio.create_task(alice.ask("fragile", body, on_trace=traces.append))
        for body in ("innocent", "poison")
    )
    assert await innocent == "innocent"
    await alice.cancel(traces[1])
    with refused("cancelled"):
        await poison
