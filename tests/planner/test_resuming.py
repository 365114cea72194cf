"""A task that is killed goes on, with no effect and no recorded model call made again."""

import asyncio
import itertools
import threading
from collections import Counter

from reachbus.agents import Context
from support.models import Say, call
from support.planner import ANSWER, FINISH, intent
from support.stack import eventually


def acts(sku):
    return [
        call("stock_query", sku=sku),
        call("order_create", sku=sku),  # refused
        call("order_create", sku=sku, quantity=5),
        call("send_message", channel="purchasing", text=sku),
        FINISH,
    ]


def effects(shop):
    ordered = Counter(args["sku"] for args in shop.calls("order.create"))
    return ordered, Counter(each["data"]["text"] for each in shop.notifications("purchasing"))


async def test_one_sigkill_that_finds_a_task_at_every_step(shop, scripts):
    """Each task is held at another point: in one of its model calls, or of its tool calls."""
    held, killed = set(), threading.Event()

    def hold(sku, value):
        held.add(sku)
        assert killed.wait(120)
        return value

    shop.fake("stock.query", lambda sku: hold(sku, 3) if sku == "query" else 3)
    shop.fake("order.create", lambda sku, quantity: hold(sku, 1) if sku == "order" else 1)
    tasks = {}
    for sku in [*map(str, range(7)), "query", "order"]:
        replies = [intent(), *acts(sku), Say(ANSWER)]
        if sku.isdecimal():
            replies[int(sku)] = lambda _, sku=sku, reply=replies[int(sku)]: hold(sku, reply)
        tasks[sku] = scripts.add(*replies[1:-1], plans=replies[:1], summary=replies[-1])

    async with shop.connect("alice") as alice:
        asking = asyncio.gather(*(alice.ask("task.assistant", t.request) for t in tasks.values()))
        await eventually(lambda: held == tasks.keys())
        await asyncio.to_thread(shop.kill, "assistant")
        killed.set()
        results = await asking
    assert {(result["answer"], result["steps"]) for result in results} == {(ANSWER, 4)}
    assert effects(shop) == (Counter(list(tasks)),) * 2
    assert Counter(args["sku"] for args in shop.calls("stock.query")) == Counter(list(tasks))
    # Only the call that was cut short, and so never recorded, is made again.
    assert {sku: len(task.seen) for sku, task in tasks.items()} == {
        sku: 7 + sku.isdecimal() for sku in tasks
    }


async def test_a_crash_after_each_request_to_the_gateway(shop, scripts, planner, monkeypatch):
    """The moments that a kill cannot be aimed at, such as between an effect and its record."""
    send, sent, crash_at = Context._send, Counter(), {}
    places = itertools.count(1)

    async def crashing(self, *args, **options):
        if self.trace_id not in crash_at:
            crash_at[self.trace_id] = next(places)
        sent[self.trace_id] += 1
        try:
            return await send(self, *args, **options)
        finally:
            if sent[self.trace_id] == crash_at[self.trace_id]:
                raise RuntimeError("crash")

    monkeypatch.setattr(Context, "_send", crashing)
    tasks = {str(n): scripts.add(*acts(str(n))) for n in range(52)}
    async with planner(concurrency=64) as alice:
        results = await asyncio.gather(
            *(alice.ask("task.local", t.request) for t in tasks.values())
        )
    assert any(sent[trace] < place for trace, place in crash_at.items()), "add tasks"
    assert {(result["answer"], result["steps"]) for result in results} == {(ANSWER, 4)}
    assert effects(shop) == (Counter(list(tasks)),) * 2
    assert {len(task.seen) for task in tasks.values()} == {7}
