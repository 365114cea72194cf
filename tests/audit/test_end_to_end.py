import asyncio
import json
import re
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from reachbus.agents import ReachError
from reachbus.agents.testing.stack import REACH
from support.stack import Stack

KEY = "5a" * 32
CARD = "4111-2222-3333"
HTTP = {"method": "POST", "url": "http://127.0.0.1:9/"}  # the stack puts fakes in its place
CONFIG = {
    "users": {
        "alice": {"send": ["stock.*"], "tools": ["*"], "channels": ["*"]},
        "bob": {"tools": ["inventory.query"]},
    },
    "agents": {
        "analyst": {
            "run": "python agents.py",
            "subscribes": ["stock.check"],
            "send": ["stock.low"],
            "tools": ["inventory.query"],
        },
        "buyer": {
            "run": "python agents.py",
            "subscribes": ["stock.low"],
            "tools": ["order.create"],
            "channels": ["purchasing"],
        },
        "watcher": {"roles": ["auditor"]},
    },
    "tools": {
        "inventory.query": {"http": HTTP},
        "order.create": {"http": HTTP, "sensitive": ["card"]},
    },
    "channels": {"purchasing": {"webhook": {"url": HTTP["url"], "secret": "s" * 32}}},
}
AGENTS = """
import os
from reachbus.agents import Agent

assert "REACH_AUDIT_KEY" not in os.environ, "an agent could forge the trail"
agent = Agent()

@agent.on("stock.check")
async def check(ctx, body):
    stock = await ctx.call("inventory.query", body)
    await ctx.note("库存不足")
    return await ctx.relay("stock.low", stock)

@agent.on("stock.low")
async def buy(ctx, body):
    order = await ctx.call("order.create", {"quantity": 8})
    await ctx.notify("purchasing", f"Ordered with {order['card']}")
    return {"order": order["id"]}

agent.run()
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "reach.yaml").write_text(json.dumps(CONFIG))
    (folder / "agents.py").write_text(AGENTS)
    tools = {
        "inventory.query": lambda **args: {"count": 12},
        "order.create": lambda **args: {"id": "PO-1", "card": CARD},
    }
    with Stack.faked(folder / "reach.yaml", tools=tools, env={"REACH_AUDIT_KEY": KEY}) as running:
        yield running


@pytest.fixture(scope="module")
def trace_id(stack):
    assert stack.json("ask", "stock.check", '{"sku": "A001"}', "--as", "alice") == {"order": "PO-1"}
    (found,) = stack.json("search", "库存")
    return found["trace_id"]


def test_from_a_few_words_to_the_whole_chain(stack, trace_id):
    tree = stack.cli("trace", trace_id).stdout
    assert re.search(r"─ alice → analyst → buyer → purchasing  succeeded after [\d.]+ m?s", tree)
    assert "alice asks stock.check" in tree and "analyst relays stock.low" in tree
    assert "Ordered with [redacted]" in tree
    assert CARD in str(stack.notifications("purchasing"))
    for event in stack.json("trace", trace_id):
        assert event.keys() >= {"seq", "time", "type", "trace_id", "user", "chain"}
    assert trace_id in stack.cli("traces", "--user", "alice").stdout


async def test_a_user_sees_only_their_own_traces(stack, trace_id):
    async with stack.connect("alice") as alice, stack.connect("bob") as bob:
        assert (await alice.command("trace", id=trace_id))["events"]
        assert (await bob.command("search", text="库存"))["events"] == []
        with pytest.raises(ReachError, match="not_found"):
            await bob.command("trace", id=trace_id)
        with pytest.raises(ReachError, match="denied"):
            await anext(bob.events())


async def test_an_auditor_reads_and_does_nothing_else(stack, trace_id):
    async with stack.connect("watcher") as watcher:
        found = await anext(watcher.events(after=0, agent="buyer", user="alice", trace=trace_id))
        assert found["chain"] == ["analyst", "buyer"]
        traffic = await watcher.command("traffic")
        edge = {"sender": "analyst", "topic": "stock.low", "recipient": "buyer", "count": 1}
        assert edge in traffic["messages"]
        for attempt in (
            lambda: watcher.call("inventory.query", {}),
            lambda: watcher.publish("stock.check", {}),
            lambda: watcher.notify("purchasing", "hello"),
            lambda: watcher.command("dead_letters"),
        ):
            with pytest.raises(ReachError, match="denied"):
                await attempt()


async def test_the_example_in_the_docs(stack, trace_id, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "audit.md").read_text()
    names, seen = {}, asyncio.Queue()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    monkeypatch.chdir(stack.folder)
    watching = asyncio.create_task(names["watch_orders"](seen.put_nowait))
    assert (await seen.get())["tool"] == "order.create"
    watching.cancel()
    await asyncio.wait([watching])


async def test_tail_misses_nothing_when_the_service_restarts(stack):
    words = ["tail", "--json", "--after", "0", "--user", "bob", "--as", "watcher"]
    tail = await asyncio.create_subprocess_exec(
        *REACH, *words, cwd=stack.folder, stdout=subprocess.PIPE
    )
    try:
        async with stack.connect("bob") as bob:
            for number in range(2):
                await bob.call("inventory.query", {"n": number})
                while "body" not in (event := json.loads(await tail.stdout.readline())):
                    pass
                assert event["body"] == {"n": number}
                if number == 0:
                    stack.kill("audit", signal.SIGTERM)
    finally:
        tail.terminate()
        await tail.wait()


def test_verify_and_export_with_everything_stopped(stack, trace_id, tmp_path):
    stack.stop()
    folder = stack.folder / ".reach" / "audit"
    exported = stack.cli("audit", "export").stdout
    events = [json.loads(line) for line in exported.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert stack.json("audit", "verify")["events"] == len(events)
    assert CARD not in exported and CARD.encode() not in (folder / "archive.db").read_bytes()

    copy = shutil.copy(folder / "archive.db", tmp_path / "copy.db")
    with sqlite3.connect(copy) as db:
        db.execute("UPDATE audit_blocks SET events = replace(events, '库存不足', '库存充足')")
    db.close()
    key = (folder / "public.key").read_text().strip()
    refused = stack.cli("audit", "verify", "--archive", copy, "--key", key, check=False)
    (note,) = (event for event in events if event["type"] == "note")
    assert refused.returncode == 1
    assert f"Event {note['seq']} was edited" in refused.stderr

    (folder / "checkpoint.json").unlink()
    assert "checkpoint.json" in stack.cli("audit", "verify", check=False).stderr
