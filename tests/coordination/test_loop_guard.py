"""Each limit by itself. tests/chaos has whole topologies, under kills."""

import asyncio
import secrets

import pytest

from reachbus.agents import ReachError
from support.stack import Stack
from support.target import command, events, refused

EVERYTHING = {"tools": ["*"], "send": ["*"], "channels": ["*"]}


@pytest.fixture(scope="module")
def stack(target):
    config = {
        "users": {"alice": EVERYTHING},
        "agents": {name: EVERYTHING | {"subscribes": [f"{name}.*"]} for name in "ab"},
        "tools": target.tools(act={"undo": {"tool": "unact"}}, unact={}),
        "channels": target.channels("ops", "team"),
        "alerts": "ops",
        "loops": {
            "deliveries": 60,
            "calls": 10,
            "topics": {"*.long": {"feedback": 40, "hops": 50}, "*.tick": {"duplicate_window": 0}},
        },
    }
    with Stack(config) as stack:
        yield stack


@pytest.fixture
async def ping_pong(stack, alice, serve):
    """Two agents relay to each other until they are cut off. Gives the hops and the event."""
    hops = []

    async def run(topic):
        async def handler(ctx, body):
            hops.append(ctx.chain)
            other = "b" if ctx.chain[-1] == "a" else "a"
            return await ctx.relay(f"{other}.{topic()}", secrets.token_hex())

        await serve(a=handler, b=handler)
        with refused("suppressed", "loop guard") as caught:
            await alice.ask(f"a.{topic()}")
        (event,) = await events(stack, caught.value.trace_id, "loop.cut")
        return len(hops), event

    return run


async def test_feedback_is_cut_with_one_event_and_alert_that_name_the_cycle(
    stack, target, ping_pong
):
    hops, event = await ping_pong(lambda: "talk")
    assert (hops, event["detail"]["limit"]) == (3 + 20, "feedback")
    assert event["detail"]["cycle"] == ["b", "a", "b"]
    await target.told("ops", event["trace_id"])
    assert await command(stack, "dead_letters") == []


async def test_fresh_topics_run_out_of_hops(ping_pong):
    hops, event = await ping_pong(secrets.token_hex)
    assert (hops, event["detail"]["limit"]) == (32, "hops")


async def test_a_topic_can_have_limits_of_its_own(ping_pong):
    hops, _ = await ping_pong(lambda: "long")
    assert hops == 3 + 40


async def test_an_open_delivery_spends_its_traces_budget_and_can_still_reply(alice, serve):
    async def floods(ctx, body):
        for sent in range(1000):
            try:
                await ctx.ask("b.echo", sent)
            except ReachError as error:
                return [sent, error.code]
        return None

    async def echo(ctx, body):
        return body

    await serve(a=floods, b=echo)
    assert await alice.ask("a.flood") == [59, "suppressed"]


async def test_calls_run_out_but_compensation_passes(target, alice, serve):
    async def handler(ctx, body):
        for _ in range(10):
            await ctx.call("act")
        with refused("suppressed", "`calls`"):
            await ctx.call("act")
        return len(await ctx.rollback())

    await serve(a=handler)
    assert await alice.ask("a.act") == len(target.hits["unact"]) == 10


async def test_a_replay_is_not_counted_twice(alice, serve):
    runs = []

    async def handler(ctx, body):
        runs.append([await ctx.call("act", {"n": n}) for n in range(10)])
        assert len(runs) == 3
        return "done"

    await serve(a=handler)
    assert await alice.ask("a.act") == "done"


async def test_equal_content_goes_out_once_per_window_and_trace(stack, target, alice, serve):
    async def repeats(ctx, body):
        for topic in ("b.news", "b.news", "b.tick", "b.tick"):
            await ctx.publish(topic, {"same": True})
        receipts = await asyncio.gather(*(ctx.notify("team", "Same.") for _ in range(3)))
        assert len({receipt.id for receipt in receipts}) == 1
        return ctx.trace_id

    await serve(a=repeats)
    for trace_id in [await alice.ask("a.go") for _ in range(2)]:
        sent = await events(stack, trace_id, "message.sent")
        assert [event["topic"] for event in sent] == ["a.go", "b.news", "b.tick", "b.tick"]
        assert len(await events(stack, trace_id, "message.duplicate")) == 3
    assert len(target.hits["team"]) == 2
