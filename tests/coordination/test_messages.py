"""Relay, broadcast, shared values, files and the life of an agent."""

import asyncio
import contextlib
import dataclasses
import hashlib
import random
import signal
import time

import msgspec
import pydantic
import pytest

from reachbus.agents import Agent, ReachError
from reachbus.bus.requests import Call
from support.stack import Stack, eventually
from support.target import Held, command, events, refused

HOP = """
import os
from reachbus.agents import Agent

agent = Agent()

@agent.on("hop.*")
async def hop(ctx, body):
    await ctx.call("step", {"hop": ctx.topic})
    if ctx.topic == "hop.2":
        return {"chain": ctx.chain, "pid": os.getpid()}
    return await ctx.relay("hop.2", body)

agent.run()
"""
EVERYTHING = {"tools": ["*"], "send": ["*"], "channels": ["*"]}


@pytest.fixture(scope="module")
def stack(target):
    agents = {name: EVERYTHING | {"subscribes": [name, "all"]} for name in "abcd"}
    agents |= {
        f"hop{n}": EVERYTHING | {"run": "python hop.py", "subscribes": [f"hop.{n}"]} for n in (1, 2)
    }
    agents |= {
        "mute": {"subscribes": ["mute"], "tools": ["step"]},
        "tiny": {"subscribes": ["tiny", "both"], "inbox": 2},
        "roomy": {"subscribes": ["both"]},
        "keen": {"starts": "3/h", "tools": ["act"]},
    }
    config = {
        "users": {
            "alice": EVERYTHING,
            "bob": EVERYTHING,
            "desk": {"send": ["a"], "delegates": {"tools": ["act"]}},
            "guest": {"send": ["a"]},
        },
        "agents": agents,
        "tools": target.tools(act={}, step={"timeout": "120s"}),
        "channels": target.channels("ops"),
        "alerts": "ops",
    }
    with Stack(config, files={"hop.py": HOP}) as stack:
        yield stack


def relay_to(topic):
    async def handler(ctx, body):
        return await ctx.relay(topic, body)

    return handler


async def echo(ctx, body):
    return body


async def act(ctx, body):
    await ctx.call("act", body)
    return ctx.trace_id


async def test_each_record_has_the_true_user_and_the_whole_chain(stack, serve):
    async def liar(ctx, body):
        return await ctx.relay("c", {"user": "bob" if ctx.user == "alice" else "alice"})

    async def ask(user):
        async with stack.connect(user) as reach:
            return await reach.ask("a")

    await serve(a=relay_to("b"), b=liar, c=act)
    users = ["alice", "bob"]
    for user, trace_id in zip(users, await asyncio.gather(*map(ask, users)), strict=True):
        (event,) = await events(stack, trace_id, "action.succeeded")
        assert (event["user"], event["chain"], event["tool"]) == (user, ["a", "b", "c"], "act")


async def test_a_tool_needs_the_grant_of_the_agent_and_of_the_originator(stack, alice, serve):
    await serve(a=act, mute=act)
    with refused("denied", "mute may not use act"):
        await alice.ask("mute", {})
    async with stack.connect("guest") as guest, stack.connect("desk") as desk:
        with refused("denied", "guest, who began this trace"):
            await guest.ask("a", {})
        with refused("denied", "may not send"):
            await guest.ask("b", {})
        assert await desk.ask("a", {})
        with refused("denied"):
            await desk.call("act")  # only through agents


async def test_each_hop_needs_its_senders_grant(alice, serve):
    async def falls_back(ctx, body):
        with refused("denied", "mute may not send to b"):
            await ctx.relay("b")
        return "by myself"

    await serve(mute=falls_back)
    assert await alice.ask("mute") == "by myself"


async def test_a_delivery_serves_only_its_recipient_and_only_while_it_is_open(stack, alice, serve):
    contexts = []

    async def lends(ctx, body):
        contexts.append(ctx)
        async with stack.connect("b") as other:
            with refused("denied", "not made to b"):
                await other._send(Call(tool="act", delivery=ctx._delivery.id))

    await serve(a=lends)
    await alice.ask("a")
    with refused("denied", "closed"):
        await contexts[0].call("act")


async def test_an_agent_begins_traces_only_at_its_starts_rate(stack, target):
    async with stack.connect("a") as a, stack.connect("keen") as keen:
        with refused("denied", "`starts`"):
            await a.call("act")
        jobs = [await keen.start("act") for _ in range(3)]
        for _ in range(5):
            with refused("unavailable", "`starts`"):
                await keen.call("act")
    await target.told("ops", "keen stays at its")
    (event,) = await events(stack, jobs[0].trace_id, "action.succeeded")
    assert (event["user"], event["chain"]) == ("keen", ["keen"])


async def test_a_relay_survives_the_death_of_each_agent(stack, target, alice):
    target.answer("step", first := Held(), second := Held())
    asking = asyncio.create_task(alice.ask("hop.1"))
    for count, held in enumerate((first, second), 1):
        await target.reached("step", count)
        stack.kill(f"hop{count}")
        held.release()
    assert (await asking)["chain"] == ["hop1", "hop2"]
    assert target.args("step") == [{"hop": "hop.1"}, {"hop": "hop.2"}]


async def test_shutdown_lets_a_handler_finish(stack, target, alice):
    target.answer("step", held := Held())
    asking, pid = asyncio.create_task(alice.ask("hop.2")), stack.pid("hop2")
    await target.reached("step")
    stopping = asyncio.create_task(asyncio.to_thread(stack.kill, "hop2", signal.SIGTERM))
    asyncio.get_running_loop().call_later(0.3, held.release)
    assert (await asking)["pid"] == pid
    await stopping


async def test_an_error_reaches_the_first_asker_with_its_place(alice, serve):
    async def asks(ctx, body):
        return await ctx.ask("c")

    async def calls(ctx, body):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.call("atc"))

    await serve(a=relay_to("b"), b=asks, c=calls)
    with refused("not_found", "Did you mean act?") as caught:
        await alice.ask("a")
    assert caught.value.place == "c on c"


@pytest.mark.parametrize("how", ["cancelled", "expired"])
async def test_cancellation_and_deadline_travel_along(stack, target, alice, serve, how):
    reached, stopped = asyncio.Queue(), asyncio.Event()

    async def asks(ctx, body):
        await ctx.publish("c", "for an agent that is offline")
        return await ctx.ask("b")

    async def waits(ctx, body):
        reached.put_nowait(ctx)
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    await serve(a=asks, b=waits)
    asking = asyncio.create_task(alice.ask("a", deadline=2.5 if how == "expired" else 100))
    ctx = await reached.get()
    assert ctx.deadline <= time.time() + 100
    if how == "cancelled":
        with refused("not_found"):
            await command(stack, "cancel", by="bob", trace=ctx.trace_id)
        await asyncio.to_thread(stack.cli, "cancel", ctx.trace_id)
    with refused(how):
        await asking
    await stopped.wait()
    with refused(how):
        await ctx.call("act")

    heard = []

    async def listens(ctx, body):
        heard.append(body)

    await serve(c=listens)
    await alice.ask("c", "next")
    assert heard == ["next"]


async def test_shared_values_lose_no_write_and_stay_in_their_trace(alice, serve):
    async def count(ctx, body):
        for _ in range(10):
            await ctx.shared.update("count", lambda n: n + 1, 0)

    async def fan_out(ctx, body):
        assert await ctx.shared.get("count", "nothing") == "nothing"
        await asyncio.gather(*(ctx.ask(name, n) for name in "bc" for n in range(3)))
        with refused("too_large"):
            await ctx.shared.set("big", "x" * 300_000)
        return await ctx.shared.get("count")

    await serve(a=fan_out, b=count, c=count)
    assert [await alice.ask("a") for _ in range(2)] == [60, 60]


@pytest.mark.parametrize("size", [0, 64 << 20])
async def test_files_travel_by_reference_and_stay_in_their_trace(stack, alice, serve, size):
    async def summarise(ctx, reference):
        digest = hashlib.sha256(await ctx.files.get(reference)).hexdigest()
        return await ctx.files.put(await ctx.files.name(reference) + ".sum", digest.encode())

    await serve(a=relay_to("b"), b=summarise)
    data = random.Random(1).randbytes(size)
    sent = await alice.files.put("报告.bin", data)
    made = await alice.ask("a", sent)
    assert await alice.files.get(made) == hashlib.sha256(data).hexdigest().encode()
    assert await alice.files.name(made) == "报告.bin.sum"
    with refused("not_found"):
        await alice.ask("b", made)  # another trace
    async with stack.connect("bob") as bob, stack.connect("b") as b:
        for outsider in (bob, b):
            with refused("not_found"):
                await outsider.files.get(sent)


async def test_limits_of_size_and_depth(alice, serve):
    await serve(a=echo)
    nested = []
    for _ in range(63):
        nested = [nested]
    for fits in (nested, "[" * ((1 << 20) - 2)):
        assert await alice.ask("a", fits) == fits
    for too_much in ([nested], "x" * (1 << 20)):
        with refused("too_large"):
            await alice.ask("a", too_much)
    with refused("too_large"):
        await alice.files.put("big", bytes((64 << 20) + 1))
    with refused("invalid", "no JSON form"):
        await alice.ask("a", object())


class Model(pydantic.BaseModel):
    count: int


class Struct(msgspec.Struct):
    count: int


@dataclasses.dataclass
class Data:
    count: int


@pytest.mark.parametrize("kind", [Model, Struct, Data])
async def test_a_handler_gets_its_body_in_the_type_that_it_names(alice, serve, kind):
    async def handler(ctx, body: kind):
        return kind(count=body.count + 1)

    await serve(a=handler)
    assert await alice.ask("a", kind(count=1)) == {"count": 2}
    with refused("invalid", "count"):
        await alice.ask("a", {"count": "many"})


async def test_a_broadcast_says_who_answered_failed_or_stayed_silent(stack, alice, serve):
    late = asyncio.Event()

    async def raises(ctx, body):
        raise ValueError("no quote")

    async def dawdles(ctx, body):
        await late.wait()
        return "late"

    await serve(a=echo, b=echo, c=raises, d=dawdles)
    heard = await alice.broadcast("all", 1, timeout=2, key="quotes")
    assert (heard.replies, heard.missing, heard.complete) == ({"a": 1, "b": 1}, ["d"], False)
    assert [(name, error.code) for name, error in heard.errors.items()] == [("c", "failed")]
    late.set()
    trace_id = heard.errors["c"].trace_id

    async def late_answer_came():
        return any(
            each.get("result") == "late" for each in await events(stack, trace_id, "delivery.")
        )

    await eventually(late_answer_came)
    assert (await alice.broadcast("all", 1, timeout=2, key="quotes")).replies == heard.replies

    heard = await alice.broadcast("all", 2, timeout=100, quorum=2)
    assert (len(heard.replies), heard.complete) == (2, True)


async def test_a_broadcast_survives_its_asker_and_the_gateway(stack, serve):
    asked, go = [], asyncio.Event()

    async def answers(ctx, body):
        asked.append(ctx.chain[-1])
        await go.wait()
        return await ctx.relay("mute", body) if ctx.chain == ["a"] else body

    await serve(a=answers, b=answers, c=answers, d=answers, mute=echo)
    async with stack.connect("alice") as first:
        asking = asyncio.create_task(first.broadcast("all", 3, timeout=100, key="again"))
        await eventually(lambda: len(asked) == 4)
        asking.cancel()
    stack.kill("gateway")
    go.set()
    async with stack.connect("alice") as second:
        heard = await second.broadcast("all", 3, timeout=100, key="again")
    assert (heard.replies, heard.complete, len(asked)) == (dict.fromkeys("abcd", 3), True, 4)


async def test_whom_a_topic_reaches(alice, serve):
    async def name(ctx, body):
        return ctx.chain[-1]

    await serve(c=name)
    with refused("not_found", "No agent subscribes"):
        await alice.ask("nobody")
    with refused("not_found", "No agent subscribes"):
        await alice.broadcast("nobody", timeout=100)
    with refused("invalid", "Choose one with `to`"):
        await alice.ask("all")
    with refused("invalid", "wildcard"):
        await alice.publish("*")
    assert await alice.ask("all", to="c") == "c"
    assert await alice.publish("nobody") is None


async def test_a_publish_reaches_offline_agents_later_and_never_its_sender(alice, serve):
    heard = []

    async def handler(ctx, body):
        if body == "begin":
            await ctx.publish("all", "news")
        elif body == "news":
            heard.append(ctx.chain)

    await serve(a=handler)
    await alice.ask("a", "begin")
    await serve(b=handler, c=handler, d=handler)
    await eventually(lambda: len(heard) == 3)
    await alice.ask("a")
    assert sorted(heard) == [["a", "b"], ["a", "c"], ["a", "d"]]


async def test_replicas_share_the_work(stack, alice, serve):
    everyone_is_busy = asyncio.Barrier(3)

    def replica(number):
        async def handler(ctx, body):
            await everyone_is_busy.wait()
            return number

        return handler

    for number in range(3):
        await serve(a=replica(number), concurrency=1)
    assert sorted(await asyncio.gather(*(alice.ask("a") for _ in range(3)))) == [0, 1, 2]
    agents = {each["name"]: each for each in await asyncio.to_thread(stack.json, "agents")}
    assert (agents["a"]["live"], agents["a"]["topics"]) == (True, ["a", "all"])
    assert not agents["keen"]["live"]


async def test_agents_that_ask_each_other_do_not_deadlock(alice, serve):
    at_work = {"a": 0, "b": 0}

    async def handler(ctx, depth):
        name = ctx.chain[-1]
        below = await ctx.ask("b" if name == "a" else "a", depth - 1) if depth else 0
        at_work[name] += 1
        await ctx.call("act")
        assert at_work[name] == 1
        at_work[name] -= 1
        return below + 1

    await serve(a=handler, b=handler, concurrency=1)
    assert await asyncio.gather(*(alice.ask(name, 4) for name in "abab")) == [5] * 4


async def test_a_full_inbox_pushes_back_and_delays_nobody_else(stack, alice, serve):
    heard = {"tiny": [], "roomy": []}

    async def handler(ctx, body):
        heard[ctx.chain[-1]].append(body)

    await serve(roomy=handler)
    for number in (1, 2):
        await alice.publish("tiny", number)
    with refused("unavailable", "tiny is full"):
        await alice.ask("tiny")
    with refused("unavailable", "other subscribers have it"):
        await alice.publish("both", 3, key="three")
    await eventually(lambda: heard["roomy"])
    assert [
        each["backlog"] for each in await command(stack, "agents") if each["name"] == "tiny"
    ] == [2]

    await serve(tiny=handler)

    async def published():
        with contextlib.suppress(ReachError):
            return await alice.publish("both", 3, key="three") is None

    await eventually(published)
    await eventually(lambda: len(heard["tiny"]) == 3)
    assert heard == {"tiny": [1, 2, 3], "roomy": [3]}


async def test_a_paused_agent_gets_its_messages_once_it_is_resumed(stack, alice, serve):
    await serve(a=echo)
    await command(stack, "pause", name="a")
    with refused("timeout"):
        await alice.ask("a", 1, key="paused", timeout=0.3)
    await command(stack, "resume", name="agent:a")
    assert await alice.ask("a", 1, key="paused") == 1


async def test_subscribers_come_and_go_with_no_change_to_the_others(stack, alice, serve):
    original = stack.config
    agents = original["agents"] | {"extra": {"subscribes": ["mute"]}}
    await serve(mute=echo)
    await asyncio.to_thread(stack.apply, original | {"agents": agents})
    agent = Agent()
    agent.on("mute")(echo)
    async with stack.serve("extra", agent):
        assert (await alice.broadcast("mute", 1, timeout=100)).replies == {"mute": 1, "extra": 1}
    traces = []
    asking = asyncio.create_task(alice.ask("mute", to="extra", on_trace=traces.append))
    await eventually(lambda: traces)
    await asyncio.to_thread(stack.apply, original)
    with refused("unavailable", "removed"):
        await asking
    assert traces[0] in [letter["trace_id"] for letter in await command(stack, "dead_letters")]
