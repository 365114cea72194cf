"""Times each feature through each interface, small and large.

    python benchmarks/features.py [WORDS]     only the rows whose name has these words

Each row gives the median with one caller, and the rate with many.
"""

import asyncio
import contextlib
import io
import random
import subprocess
import sys

import uvloop
from rig import Rig, agent_command, compact, drive, http, mcp, target

from reachbus.agents.testing.stack import REACH

SECONDS = 2


def body(size):
    """Records as an application has them, in about this many bytes of JSON."""
    draw = random.Random(size)
    rows = [
        {"sku": f"A{draw.randrange(10**6):06}", "price": draw.random(), "note": "库存 " * 4}
        for _ in range(size // 92)
    ]
    return {"rows": rows}


SMALL, LARGE = body(200), body(1_000_000)
FILE = random.Random(0).randbytes(8 << 20)


def project(url):
    post = {"http": {"method": "POST", "url": url}}
    rows = {"type": "array", "items": {"type": "object", "required": ["sku", "price"]}}
    crowd = [f"crowd{n}" for n in range(100)]
    agents = {
        f"hop{n}": {"run": agent_command(), "send": ["hop.*"], "tools": ["contested"]}
        | {"subscribes": [f"hop.{n}", "three", "bid"]}
        for n in (1, 2, 3)
    }
    agents |= {name: {"subscribes": ["hundred"]} for name in crowd}
    agents["crowd0"]["run"] = agent_command(*crowd)
    contest = {"key": ["sku"], "window": "30s", "expect": ["hop1", "hop2", "hop3"], "hold": 0}
    return {
        "users": {"alice": {"send": ["*"], "tools": ["*"], "channels": ["*"]}, "bob": {}},
        "agents": agents,
        "tools": {
            "post": post | {"parameters": {"type": "object", "properties": {"rows": rows}}},
            "contested": post,
            "approved": post | {"approval": {"approvers": ["bob"]}},
        },
        "channels": {"hook": {"webhook": {"url": url, "secret": "a secret for benchmarks"}}},
        "contests": {"price": contest | {"tools": ["contested"]}},
    }


def rows(rig, sdk, bob, session):
    """Each has a name, how many callers give its rate, and the operation."""

    def cli(*words, value=None):
        command = [*REACH, *words, "--as", "alice"]
        text = None if value is None else compact(value).encode()
        return asyncio.to_thread(
            subprocess.run, command, input=text, cwd=rig.folder, capture_output=True, check=True
        )

    async def approval(_):
        job = await sdk.start("approved")
        while await job.state() != "awaiting_approval":
            pass
        await bob.command("approve", id=job.id)
        await job.wait()

    async def file_by_sdk(_):
        await sdk.files.get(await sdk.files.put("data", FILE))

    async def file_by_http(_):
        async with session.post("/api/files?name=data", data=io.BytesIO(FILE)) as response:
            await http(session, f"files/{(await response.json())['file']}")

    def calls_and_relays(size, callers, value):
        call, ask = {"tool": "post", "args": value}, {"topic": "hop.3", "body": value}
        tool = {"name": "post", "arguments": value}
        yield f"call, {size}, SDK", callers, lambda _: sdk.call("post", value)
        yield f"call, {size}, HTTP", callers, lambda _: http(session, "call", call)
        yield f"call, {size}, MCP", callers, lambda _: mcp(session, "tools/call", tool)
        yield f"call, {size}, CLI", 0, lambda _: cli("call", "post", "-", value=value)
        yield f"relay through 3, {size}, SDK", callers, lambda _: sdk.ask("hop.3", value)
        yield f"relay through 3, {size}, HTTP", callers, lambda _: http(session, "ask", ask)
        yield f"relay through 3, {size}, CLI", 0, lambda _: cli("ask", "hop.3", "-", value=value)

    def broadcasts(name, callers, topic, body):
        async def by_sdk(n):
            assert (await sdk.broadcast(topic, body(n), timeout=60)).complete

        def by_http(n):
            return http(session, "broadcast", {"topic": topic, "body": body(n), "timeout": 60})

        yield f"{name}, SDK", callers, by_sdk
        yield f"{name}, HTTP", min(callers, 100), by_http

    def notice(n):
        return {"channel": "hook", "text": f"Order {n}"}

    word = SMALL["rows"][0]["sku"]
    return [
        *calls_and_relays("200 B", 64, SMALL),
        *calls_and_relays("1 MB", 4, LARGE),
        ("call with an approval, SDK", 64, approval),
        *broadcasts("broadcast to 3", 64, "three", lambda _: SMALL),
        *broadcasts("broadcast to 100", 8, "hundred", lambda _: SMALL),
        *broadcasts("contest of 3 on 1 key", 0, "bid", lambda _: "one"),
        *broadcasts("contest of 3 on many keys", 1000, "bid", lambda n: n),
        ("notify a webhook, SDK", 64, lambda n: sdk.notify(**notice(n))),
        ("notify a webhook, HTTP", 64, lambda n: http(session, "notify", notice(n))),
        ("file of 8 MiB up and down, SDK", 0, file_by_sdk),
        ("file of 8 MiB up and down, HTTP", 0, file_by_http),
        ("search, SDK", 0, lambda _: sdk.command("search", text=word)),
        ("search, HTTP", 0, lambda _: http(session, f"search?text={word}")),
        ("search, CLI", 0, lambda _: cli("search", word)),
    ]


async def measure(rig, words):
    async with contextlib.AsyncExitStack() as opened:
        sdk, bob = [await opened.enter_async_context(rig.connect(n)) for n in ("alice", "bob")]
        session = await opened.enter_async_context(rig.session("alice"))
        print("| Feature | Median ms, one caller | Per second | Callers |\n|---|---|---|---|")
        for name, callers, operation in rows(rig, sdk, bob, session):
            if words in name:
                await operation(0)
                alone = await drive(operation, 1, SECONDS, most=2 if "file" in name else 10**6)
                many = await drive(operation, callers, SECONDS) if callers else alone
                figures = f"{alone.median_ms:.1f} | {many.per_second:,.0f} | {callers or 1:,}"
                print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    with target() as url, Rig(project(url)) as rig:
        uvloop.run(measure(rig, " ".join(sys.argv[1:])))
