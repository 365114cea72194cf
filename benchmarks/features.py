"""Times each feature through each interface, small and large.

    python benchmarks/features.py [WORDS]     only the rows whose name has these words

Each row gives the median with one caller, and the rate with many.
"""

import asyncio
import contextlib
import json
import random
import sys

import aiohttp
import uvloop
from rig import Rig, agent_command, drive, target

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
    async def http(path, fields):
        async with session.post(f"/api/{path}", json=fields) as response:
            response.raise_for_status()
            await response.read()

    async def mcp(method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Accept": "application/json, text/event-stream"}
        async with session.post("/mcp", json=request, headers=headers) as response:
            answer = await response.text()
            assert '"result"' in answer and '"isError":true' not in answer, answer[:300]

    def cli(*words):
        return asyncio.to_thread(rig.cli, *words, "--as", "alice")

    async def broadcast(topic):
        assert (await sdk.broadcast(topic, SMALL, timeout=60)).complete

    async def approval(_):
        job = await sdk.start("approved")
        while await job.state() != "awaiting_approval":
            pass
        await bob.command("approve", id=job.id)
        await job.wait()

    async def file(data):
        await sdk.files.get(await sdk.files.put("data", data))

    def call(args):
        return {"name": "post", "arguments": args}

    megabytes = random.Random(0).randbytes(8 << 20)
    return [
        ("call, 200 B, SDK", 64, lambda _: sdk.call("post", SMALL)),
        ("call, 200 B, HTTP", 64, lambda _: http("call", {"tool": "post", "args": SMALL})),
        ("call, 200 B, MCP", 64, lambda _: mcp("tools/call", call(SMALL))),
        ("call, 200 B, CLI", 0, lambda _: cli("call", "post", json.dumps(SMALL))),
        ("call, 1 MB, SDK", 4, lambda _: sdk.call("post", LARGE)),
        ("call, 1 MB, HTTP", 4, lambda _: http("call", {"tool": "post", "args": LARGE})),
        ("call, 1 MB, MCP", 4, lambda _: mcp("tools/call", call(LARGE))),
        ("call with an approval, SDK", 64, approval),
        ("relay through 3, 200 B, SDK", 64, lambda _: sdk.ask("hop.3", SMALL)),
        (
            "relay through 3, 200 B, HTTP",
            64,
            lambda _: http("ask", {"topic": "hop.3", "body": SMALL}),
        ),
        ("relay through 3, 200 B, CLI", 0, lambda _: cli("ask", "hop.3", json.dumps(SMALL))),
        ("relay through 3, 1 MB, SDK", 4, lambda _: sdk.ask("hop.3", LARGE)),
        ("broadcast to 3, SDK", 64, lambda _: broadcast("three")),
        ("broadcast to 100, SDK", 8, lambda _: broadcast("hundred")),
        ("contest of 3 on 1 key, SDK", 0, lambda _: sdk.broadcast("bid", "one", timeout=60)),
        ("contest of 3 on 1,000 keys, SDK", 1000, lambda n: sdk.broadcast("bid", n, timeout=60)),
        ("notify a webhook, SDK", 64, lambda n: sdk.notify("hook", f"Order {n}")),
        (
            "notify a webhook, HTTP",
            64,
            lambda n: http("notify", {"channel": "hook", "text": f"{n}"}),
        ),
        ("file of 8 MiB, up and down, SDK", 0, lambda _: file(megabytes)),
        ("search, SDK", 0, lambda _: sdk.command("search", text=SMALL["rows"][0]["sku"])),
        ("search, CLI", 0, lambda _: cli("search", SMALL["rows"][0]["sku"])),
    ]


async def measure(rig, words):
    token = rig.cli("token", "alice").stdout.strip()
    async with contextlib.AsyncExitStack() as opened:
        sdk, bob = [await opened.enter_async_context(rig.connect(n)) for n in ("alice", "bob")]
        session = aiohttp.ClientSession(
            rig.status["console_url"],
            headers={"Authorization": f"Bearer {token}"},
            json_serialize=lambda value: json.dumps(value, ensure_ascii=False, separators=",:"),
        )
        await opened.enter_async_context(session)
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
