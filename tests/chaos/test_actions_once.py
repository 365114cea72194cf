"""Non-idempotent actions through two gateways, while every part is killed or paused."""

import asyncio
import random
import time

import pytest

from support import chaos_orders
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

# The pauses outlast a gateway's lease of 3 s, and the 6 s that an agent has for a sign of life.
FAULTS = [
    *[(name, None) for name in ("gateway", "gateway2", "buyer", "redis", "nats")],
    *[("gateway", 5), ("gateway2", 5), ("buyer", 8), ("redis", 4), ("nats", 4)],
]


async def test_no_effect_is_repeated_and_no_action_is_lost():
    chance, total = random.Random(SEED), 10_000 if FULL else 1000
    faults = FAULTS * (10 if FULL else 1)
    chance.shuffle(faults)
    async with Target(slowest=0.2) as target:
        with Stack(chaos_orders.config(target), files=chaos_orders.FILES) as stack:
            monkey = Monkey(stack)
            await monkey.start("gateway2")
            async with stack.connect("alice") as alice, stack.connect("operator") as operator:
                orders, share = chaos_orders.Orders(alice, target), total // len(faults)
                for name, pause in faults:
                    await monkey.recovered(name)
                    sending = asyncio.create_task(orders.send(share, 0.4))
                    # Strike while attempts are under way, and often before the last has healed.
                    goal = target.requests + chance.randrange(10, share // 2)
                    await reaches(lambda: target.requests, goal, 6)
                    await monkey.strike(name, pause)
                    await sending
                await monkey.recovered()
                counts = await orders.judge(operator)
            assert_no_fault_logged(stack.logs())
            stack.cli("audit", "verify")
    assert counts["actions"] == total
    report(f"Actions under crashes, seed {SEED}", counts | monkey.done)


@pytest.mark.parametrize("gateways", [1, 2] if FULL else [2])
async def test_work_resumes_after_a_gateway_dies(gateways):
    """From the kill until the target sees the last of the interrupted calls again."""
    seconds = []
    async with Target() as target:
        config = chaos_orders.config(target) | {"agents": {}}
        with Stack(config) as stack:
            monkey = Monkey(stack)
            if gateways == 2:
                await monkey.start("gateway2")
            async with stack.connect("alice") as alice:
                while len(seconds) < (5 if FULL else 1):
                    if (took := await _interrupt(target, monkey, alice)) is not None:
                        seconds.append(round(took, 2))
                    await asyncio.sleep(5 * FULL)  # or `reach up` takes it for a crash loop
            await monkey.recovered()
    assert set(target.effects.values()) == {1}
    report(f"Resuming with {gateways} gateway(s)", {"seconds": seconds})


async def _interrupt(target, monkey, alice):
    """None if the other gateway happened to have all the calls."""
    killed, before, calls = asyncio.Event(), target.requests, []
    target.before_answer = lambda _: killed.wait()
    for number in range(before, before + 20):
        calls.append(asyncio.create_task(alice.call("keyed", {"n": f"keyed-{number}"})))
        await eventually(lambda number=number: target.requests > number)
    await monkey.strike("gateway")
    began = time.monotonic()
    killed.set()
    await asyncio.gather(*calls)
    return time.monotonic() - began if target.requests > before + 20 else None


async def test_a_gateway_does_not_blame_the_target_for_its_own_stall():
    async with Target() as target:
        config = chaos_orders.config(target) | {"agents": {}}
        config["tools"]["plain"]["timeout"] = "3s"
        with Stack(config) as stack:
            async with stack.connect("alice") as alice:
                target.before_answer = lambda _: asyncio.sleep(60)
                names = [f"plain-{number}" for number in range(8)]
                calls = asyncio.gather(*(chaos_orders.place(alice, name) for name in names))
                await eventually(lambda: target.requests == len(names))
                with stack.paused("gateway"):
                    await asyncio.sleep(4)  # past its lease, and its calls' time-outs
                assert {code for _, code, _ in await calls} == {"unknown"}
                target.before_answer = None
                await alice.call("plain", {"n": "the breaker is closed"})
