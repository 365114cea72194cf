"""Schedules on a real installation."""

import asyncio
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from reachbus.ledger.client import Ledger
from support.stack import Stack, eventually

EVERY_SECOND = {"cron": "* * * * * *", "user": "alice", "topic": "tick"}
CONFIG = {
    "users": {"alice": {"send": ["tick*", "task.*"]}, "bob": {}},
    "agents": {
        "listener": {"subscribes": ["tick*"]},
        "assistant": {"planner": {"model": "m", "url": "http://127.0.0.1:1"}, "replicas": 0},
    },
    "channels": {"ops": {"webhook": {"url": "http://127.0.0.1:1"}}},
    "alerts": "ops",
}


@pytest.fixture(scope="module")
def stack():
    with Stack.faked(CONFIG) as stack:
        yield stack


def at(seconds_from_now):
    return datetime.fromtimestamp(time.time() + seconds_from_now, UTC).isoformat()


def apply(stack, **schedules):
    stack.apply(CONFIG | {"schedules": schedules})


async def command(stack, name, as_="operator", /, **params):
    async with stack.connect(as_) as reach:
        return await reach.command(name, **params)


async def events(stack, type, **equal):
    found = (await command(stack, "events", after=0, type=type))["events"]
    return [e for e in found if (e | e.get("detail", {})).items() >= equal.items()]


async def settled(stack):
    async def probe():
        listed = await command(stack, "schedules")
        return all(each["last"] for each in listed) and {each["name"]: each for each in listed}

    return await eventually(probe)


async def test_a_set_time_publishes_or_starts_a_task_as_its_user(stack):
    now = {"at": at(0), "user": "alice"}
    apply(
        stack,
        note=now | {"topic": "tick.note", "body": {"sku": "A001"}},
        chore=now | {"task": "检查库存"},
        forbidden=now | {"user": "bob", "topic": "tick.note"},
        past=now | {"at": at(-300), "topic": "tick.past"},
    )
    listed = await settled(stack)
    states = {name: each["last"]["state"] for name, each in listed.items()}
    assert states == {"note": "fired", "chore": "fired", "forbidden": "refused", "past": "missed"}
    assert {each["next"] for each in listed.values()} == {None}

    task = await command(stack, "task", "alice", id=listed["chore"]["last"]["trace_id"])
    assert (task["user"], task["request"], task["planner"]) == ("alice", "检查库存", "assistant")
    (sent,) = await eventually(lambda: events(stack, "message.sent", topic="tick.note"))
    assert (sent["user"], sent["body"]) == ("alice", {"sku": "A001"})
    assert sent["trace_id"] == listed["note"]["last"]["trace_id"]
    assert not await events(stack, "message.sent", topic="tick.past")

    alerts = ("forbidden was refused", "bob may not send", "past missed")
    await eventually(lambda: all(text in str(stack.notifications("ops")) for text in alerts))
    assert [each["name"] for each in await command(stack, "schedules", "bob")] == ["forbidden"]
    assert "fired" in stack.cli("schedules").stdout


async def test_each_time_fires_once_on_three_gateways(stack):
    extras = [stack.start_extra("gateway") for _ in range(2)]
    apply(stack, beat=EVERY_SECOND)

    async def enough():
        return len(await events(stack, "schedule.fired", schedule="beat")) >= 3

    await eventually(enough)
    apply(stack)
    for extra in extras:
        extra.terminate()
        extra.wait()
    fired = await events(stack, "schedule.fired", schedule="beat")
    assert len({event["detail"]["due"] for event in fired}) == len(fired)
    # The last may have been sent as the schedule was removed.
    assert len(await events(stack, "message.sent", topic="tick")) - len(fired) in (0, 1)


async def test_a_firing_whose_gateway_died_before_noting_it_is_not_made_again(stack):
    apply(stack, once={"at": at(0), "user": "alice", "topic": "tick.once"})
    first = (await settled(stack))["once"]["last"]
    async with Ledger(stack.site.redis) as ledger:
        await ledger.redis.hdel("schedules", "once")
    await asyncio.to_thread(stack.kill, "gateway")
    assert (await settled(stack))["once"]["last"]["trace_id"] == first["trace_id"]
    assert len(await events(stack, "message.sent", topic="tick.once")) == 1


async def test_of_the_times_missed_while_down_the_latest_fires_if_it_is_recent(stack):
    beat = EVERY_SECOND | {"topic": "tick.down"}
    apply(stack, down=beat)
    await settled(stack)
    stack.stop()
    stale = {"at": at(0), "user": "alice", "topic": "tick.stale", "catch_up": "1s"}
    stack.write(CONFIG | {"schedules": {"down": beat, "stale": stale}})
    await asyncio.sleep(2.1)  # for times to be missed
    stack.start()
    assert (await settled(stack))["stale"]["last"]["state"] == "missed"
    await eventually(lambda: "down missed its times" in str(stack.notifications("ops")))
    apply(stack)
    fired = await events(stack, "schedule.fired", schedule="down")
    dues = [datetime.fromisoformat(event["detail"]["due"]).timestamp() for event in fired]
    assert max(later - earlier for earlier, later in pairwise(dues)) >= 2
    assert not await events(stack, "message.sent", topic="tick.stale")
