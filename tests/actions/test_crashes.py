"""Handlers and gateways that die or stall at the worst moment."""

import asyncio
import secrets
import signal

import pytest

from reachbus.agents import Agent, ReachError
from reachbus.bus.subjects import INBOX_ACK_WAIT
from support.stack import Stack, eventually
from support.target import DROP, Held, Status, awaiting_approval, command, events, refused

REFUNDER = """
from reachbus.agents import Agent

agent = Agent()

@agent.on("refund")
async def refund(ctx, body):
    await ctx.notify("mail", "Your refund is on its way.")
    return await ctx.call("refund", body)

agent.run()
"""


@pytest.fixture(scope="module")
def stack(target):
    everything = {"tools": ["*"], "channels": ["*"], "send": ["*"]}
    slow = {"timeout": "120s"}
    config = {
        "users": {"alice": everything, "bob": {}},
        "agents": {
            "refunder": everything | {"run": "python refunder.py", "subscribes": ["refund"]},
            "worker": everything | {"subscribes": ["work"]},
            "listener": {"subscribes": ["news"]},
        },
        "tools": target.tools(
            refund={"approval": {"approvers": ["bob"], "channel": "cards"}},
            pay=slow,
            read={"http": {"method": "GET"}},
            keyed=slow | {"http": {"idempotency_header": "Idempotency-Key"}},
            traced=slow | {"read_back": {"tool": "read"}},
        ),
        "channels": target.channels("mail", "cards", "ops"),
        "alerts": "ops",
    }
    with Stack(config, files={"refunder.py": REFUNDER}) as stack:
        yield stack


@pytest.fixture
def work(stack, target, alice):
    """Asks a handler, which is told how many runs came before. One that raises is run again."""
    target.answer("pay", lambda args: args)

    async def ask(handler):
        agent, runs = Agent(), iter(range(100))

        @agent.on("work")
        async def numbered(ctx, body):
            return await handler(ctx, next(runs))

        async with stack.serve("worker", agent):
            return await alice.ask("work")

    return ask


async def test_a_handler_killed_while_it_waits_repeats_nothing(stack, target, alice):
    asking = asyncio.create_task(alice.ask("refund", {"amount": 5}))
    request = await awaiting_approval(stack, tool="refund")
    await target.reached("cards")
    stack.kill("refunder")
    await command(stack, "approve", by="bob", id=request["id"])
    assert await asking == {"ok": True}
    assert [len(target.hits[name]) for name in ("mail", "cards", "refund")] == [1, 1, 1]


async def test_a_replay_gets_recorded_results_in_any_order(target, work):
    async def handler(ctx, run):
        order = [1, 1, 2] if run == 0 else [2, 1, 1]
        results = [await ctx.call("pay", {"n": n}) for n in order]
        assert run > 0
        return [*results, await ctx.call("pay", {"n": 3})]

    assert await work(handler) == [{"n": n} for n in (2, 1, 1, 3)]
    assert target.args("pay") == [{"n": n} for n in (1, 1, 2, 3)]


async def test_a_new_call_waits_for_the_recorded_ones_to_be_matched(target, work):
    async def handler(ctx, run):
        if run == 0:
            await ctx.call("pay", {"n": 1})
            raise RuntimeError
        return await asyncio.gather(ctx.call("pay", {"n": 2}), ctx.call("pay", {"n": 1}))

    assert await work(handler) == [{"n": 2}, {"n": 1}]
    assert len(target.hits["pay"]) == 2


@pytest.mark.parametrize(
    "act",
    [
        lambda ctx, run: ctx.call("pay", {"run": run}),
        lambda ctx, run: ctx.call("pay", key=secrets.token_hex()),
        lambda ctx, run: ctx.notify("mail", f"Run {run}"),
        lambda ctx, run: ctx.publish("news", run),
    ],
    ids=["arguments", "key", "notification", "message"],
)
async def test_a_replay_that_differs_is_a_conflict(target, work, act):
    async def handler(ctx, run):
        await ctx.call("read", {"run": run})  # an idempotent call may differ
        await act(ctx, run)
        raise RuntimeError

    with refused("conflict", "ctx.step"):
        await work(handler)
    assert len(target.hits["pay"]) <= 1


async def test_a_step_makes_a_replay_the_same(target, work):
    async def handler(ctx, run):
        async def draw():
            await ctx.call("pay", {"inside": True})
            return secrets.token_hex()

        await ctx.call("pay", {"token": await ctx.step("draw", draw)})
        await ctx.shared.update("runs", lambda count: count + 1, 0)
        await ctx.note("Drew a token.")
        assert run > 0
        await ctx.call("pay", {"after": True})
        return [await ctx.shared.get("runs"), ctx.trace_id]

    runs, _ = await work(handler)
    assert (runs, len(target.hits["pay"])) == (1, 3)


@pytest.mark.parametrize("first", ["timeout", "unknown"])
async def test_an_identical_call_joins_an_unsettled_one(stack, target, work, first):
    async def handler(ctx, run):
        target.answer("pay", held := Held(DROP if first == "unknown" else {"paid": 1}))
        if first == "unknown":
            held.release()
        with refused(first) as caught:
            await ctx.call("pay", timeout=0.3 if first == "timeout" else None)
        held.release()
        if first == "unknown":
            id = caught.value.action_id
            await command(stack, "resolve", id=id, outcome="succeeded", result={"paid": 1})
        return await ctx.call("pay")

    assert await work(handler) == {"paid": 1}
    assert len(target.hits["pay"]) == 1


async def test_a_handler_that_keeps_failing_ends_in_a_dead_letter(stack, target, alice):
    agent, mended, finished = Agent(), asyncio.Event(), asyncio.Event()
    target.answer("pay", {})
    target.answer("keyed", Status(400), {})

    @agent.on("work")
    async def handler(ctx, body):
        await ctx.call("pay")
        try:
            await ctx.call("keyed")
        except ReachError:
            raise ValueError("out of paper") from None
        await mended.wait()
        finished.set()

    async with stack.serve("worker", agent):
        with refused("failed", "ValueError: out of paper (in worker on work)") as caught:
            await alice.ask("work")
        letters = await asyncio.to_thread(stack.json, "dead-letters")
        (letter,) = [each for each in letters if each["trace_id"] == caught.value.trace_id]
        await target.told("ops", letter["id"])
        mended.set()
        await asyncio.to_thread(stack.cli, "replay", letter["id"])
        await finished.wait()
    assert (len(target.hits["pay"]), len(target.hits["keyed"])) == (1, 2)
    assert letter not in await command(stack, "dead_letters")


async def test_a_gateway_killed_during_three_calls_repeats_no_effect(stack, target, alice):
    held = Held(DROP)
    for tool in ("pay", "keyed", "traced"):
        target.answer(tool, held, {"again": True})
    target.answer("read", {"found": True})
    calls = [asyncio.create_task(alice.call(tool)) for tool in ("pay", "keyed", "traced")]
    for tool in ("pay", "keyed", "traced"):
        await target.reached(tool)
    stack.kill("gateway")
    plain, keyed, traced = await asyncio.gather(*calls, return_exceptions=True)
    held.release()
    assert (plain.code, keyed, traced) == ("unknown", {"again": True}, {"found": True})
    assert (len(target.hits["pay"]), len(target.hits["traced"])) == (1, 1)
    assert len({hit.headers["Idempotency-Key"] for hit in target.hits["keyed"]}) == 1


async def test_a_gateway_that_is_told_to_stop_lets_its_attempts_finish(stack, target, alice):
    target.answer("pay", held := Held())
    calling = asyncio.create_task(alice.call("pay"))
    await target.reached("pay")
    stopping = asyncio.create_task(asyncio.to_thread(stack.kill, "gateway", signal.SIGTERM))
    asyncio.get_running_loop().call_later(0.5, held.release)
    assert await calling == {"ok": True}
    await stopping


async def test_a_stalled_gateway_neither_repeats_an_effect_nor_overwrites_a_result(
    stack, target, alice
):
    target.answer("keyed", stale := Held({"from": "stale"}), {"from": "successor"})
    target.answer("pay", stale)
    jobs = [await alice.start(tool) for tool in ("keyed", "pay", "pay")]
    await target.reached("keyed")
    await target.reached("pay", 2)
    stack.start_extra("gateway")
    with stack.paused("gateway"):
        assert await jobs[0].wait() == {"from": "successor"}
        await events(stack, jobs[1].trace_id, "action.unknown")
        await command(stack, "resolve", id=jobs[1].id, outcome="succeeded", result="by hand")
        stale.release()
    # Its own word on an attempt that nobody has settled is still good.
    assert await jobs[2].wait() == {"from": "stale"}
    assert [await job.wait() for job in jobs[:2]] == [{"from": "successor"}, "by hand"]
    assert len(target.hits["pay"]) == 2


async def test_work_that_outlasts_every_acknowledgement_wait_runs_once(stack, target, alice):
    agent, runs = Agent(), []
    target.answer("pay", held := Held())

    @agent.on("work")
    async def handler(ctx, body):
        runs.append(body)
        return await ctx.call("pay")

    async with stack.serve("worker", agent), stack.serve("worker", agent):
        asking = asyncio.create_task(alice.ask("work"))
        await eventually(lambda: runs)
        asyncio.get_running_loop().call_later(INBOX_ACK_WAIT + 1.5, held.release)
        assert await asking == {"ok": True}
    assert (len(runs), len(target.hits["pay"])) == (1, 1)
