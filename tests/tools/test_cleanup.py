"""What a trace leaves behind once it has ended: nothing."""

import asyncio
from pathlib import Path

import pytest
import redis

from reachbus.agents import Agent, ReachError
from support.channels import Receiver
from support.stack import Stack, eventually

SOURCE = """
import tempfile
from reachbus.adapters.tools.python import ToolContext

def draft(ctx: ToolContext):
    return [ctx.save_file("draft.txt", b"private words"), tempfile.mkdtemp()]
"""


def mentions(ledger, marks):
    """The keys whose name or content holds one of these."""
    read = {
        b"string": ledger.get,
        b"hash": ledger.hgetall,
        b"set": ledger.smembers,
        b"zset": lambda key: ledger.zrange(key, 0, -1),
        b"list": lambda key: ledger.lrange(key, 0, -1),
        b"stream": ledger.xrange,
        b"none": repr,
    }
    texts = {key: repr((key, read[ledger.type(key)](key))) for key in ledger.scan_iter()}
    return [key for key, text in texts.items() if any(mark in text for mark in marks)]


async def test_a_trace_is_kept_while_something_needs_it_and_then_removed():
    agent, seen = Agent(), {}

    @agent.on("work")
    async def work(ctx, body):
        seen["file"], seen["folder"] = await ctx.call("draft", {})
        seen["trace"] = ctx.trace_id
        await ctx.shared.set("plan", "private words")
        await ctx.step("think", lambda: asyncio.sleep(0, "private words"))
        await ctx.call("write", {"name": "a.txt", "text": "private words"}, key="mine")
        await ctx.notify("hook", "private words", files=[seen["file"]])

    with Receiver() as hook:
        rights = {"tools": ["*"], "channels": ["*"]}
        config = {
            "users": {"alice": rights | {"send": ["*"]}},
            "agents": {"clerk": rights | {"subscribes": ["work"]}},
            "tools": {"draft": {"python": "tools.py:draft"}, "write": {"files": "write"}},
            "channels": {"hook": hook.channel},
            "retention": {"keys": "1s"},
            "loops": {"duplicate_window": "1s"},
        }
        hook.script.append("refuse")
        with (
            Stack(config, files={"tools.py": SOURCE}) as stack,
            redis.Redis.from_url(stack.site.redis) as ledger,
        ):
            async with stack.serve("clerk", agent), stack.connect("alice") as alice:
                with pytest.raises(ReachError, match="failed"):
                    await alice.ask("work", {})
            assert not Path(seen["folder"]).exists()
            assert ledger.ttl(f"file:{seen['file']}") == -1  # the dead letter still needs it

            async with stack.connect("operator") as operator:
                (letter,) = await operator.command("dead_letters")
                await operator.command("replay", id=letter["id"])
            await eventually(lambda: "draft.txt" in hook.text)
            marks = [seen["trace"], seen["file"], letter["id"], "private words"]
            await eventually(lambda: not mentions(ledger, marks), 20)
