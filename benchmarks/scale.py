"""Start-up, memory and throughput as a project grows, and over a long run.

python benchmarks/scale.py [size] [soak] [backlog]     the default is all three
"""

import asyncio
import contextlib
import json
import subprocess
import sys
import time

import redis
import uvloop
from rig import Rig, agent_command, drive, http, mcp, target

from reachbus.agents import ReachError
from reachbus.agents.testing.stack import REACH

ARGS = {"customer": "cus_0123456789", "amount": 1250, "note": "A refund for order 42. " * 6}


def project(url, agents=5, tools=10, **more):
    return {
        "users": {"alice": {"tools": ["*"], "send": ["*"], "quota": 200_000}},
        "agents": {"hop": {"run": agent_command(), "subscribes": ["hop.*"], "send": ["*"]}}
        | {f"idle{n}": {"subscribes": [f"idle.{n}"]} for n in range(agents - 1)},
        "tools": {f"tool{n}": {"http": {"method": "POST", "url": url}} for n in range(tools)},
        **more,
    }


async def throughput(rig):
    async with rig.connect("alice") as reach, rig.session("alice") as session:
        await drive(lambda _: reach.call("tool0", ARGS), 64, 1)
        calls = await drive(lambda _: reach.call("tool0", ARGS), 64, 4)
        asks = await drive(lambda _: reach.ask("hop.1", ARGS), 64, 2)
        await mcp(session, "tools/list", {})  # the console loads on first use
        listings = [
            await drive(lambda _: reach.tools(), 1, 1),
            await drive(lambda _: http(session, "tools"), 1, 1),
            await drive(lambda _: mcp(session, "tools/list", {}), 1, 1),
        ]
    listed = ", ".join(f"{each.median_ms:.1f}" for each in listings)
    return f"{calls.per_second:,.0f} | {asks.per_second:,.0f} | {listed}"


def size(url):
    began = time.perf_counter()
    subprocess.run([*REACH, "--help"], capture_output=True, check=True)
    print(f"reach --help: {time.perf_counter() - began:.2f} s\n")
    print("| Agents | Tools | Ready, s | Calls/s | Asks/s |", end=" ")
    print("Listing tools by SDK, HTTP, MCP, ms | Gateway, MB | Agent, MB |")
    print("|---" * 8 + "|")
    for agents, tools in [(5, 10), (1000, 10), (5, 1500)]:
        with Rig(project(url, agents, tools)) as rig:
            rates = uvloop.run(throughput(rig))
            memory = f"{rig.megabytes('gateway'):.0f} | {rig.megabytes('hop'):.0f}"
            print(f"| {agents:,} | {tools:,} | {rig.seconds_to_ready:.1f} | {rates} | {memory} |")


def ledger_keys(rig):
    settings = dict(
        line.split(" ", 1) for line in (rig.folder / ".reach/redis.conf").read_text().splitlines()
    )
    with redis.Redis(port=int(settings["port"]), password=settings["requirepass"]) as client:
        return client.dbsize()


async def soak(rig):
    """A million actions. Retention is cut to 20 s, so that the run outlasts it."""
    names = ["gateway", "audit", "nats", "redis"]
    print("\n| Actions | Per second | Archive behind, s |", *(f"{n}, MB |" for n in names), end=" ")
    print("Ledger keys | Streams, MB |\n" + "|---" * 9 + "|")
    async with rig.connect("alice") as reach:
        for part in range(1, 6):
            run = await drive(lambda _: reach.call("tool0", ARGS), 64, 600, most=200_000)
            behind = await seconds_behind(reach)
            files = (rig.folder / ".reach").glob("**/jetstream/**/*.blk")
            streams = sum(file.stat().st_size for file in files) / 1e6
            memory = " | ".join(f"{rig.megabytes(name):.0f}" for name in names)
            figures = f"{run.per_second:,.0f} | {behind:.2f} | {memory} | {ledger_keys(rig):,}"
            print(f"| {part * 200_000:,} | {figures} | {streams:.0f} |", flush=True)
        run = await drive(lambda _: reach.ask("hop.3", ARGS), 64, 30)
        behind = await seconds_behind(reach)
    print(f"\nAfter {run.count:,} relays in 30 s, the archive was {behind:.2f} s behind.")


async def seconds_behind(reach):
    last, began = await reach.start("tool0", ARGS), time.perf_counter()
    await last.wait()
    while True:
        with contextlib.suppress(ReachError):
            if await reach.command("trace", id=last.trace_id):
                return time.perf_counter() - began


async def backlog(rig):
    rig.cli("pause", "tool0")
    async with rig.connect("alice") as reach, rig.connect("operator") as operator:
        await drive(lambda _: reach.start("tool0", ARGS), 64, 600, most=100_000)
        before = highest = rig.megabytes("gateway")
        await operator.command("resume", name="tool0")
        began = time.perf_counter()
        while (counts := await operator.command("counts"))["pending"] + counts["running"]:
            highest = max(highest, rig.megabytes("gateway"))
            await asyncio.sleep(0.2)
    print(f"\nA backlog drained in {time.perf_counter() - began:.0f} s: {json.dumps(counts)}")
    print(f"The gateway had {before:.0f} MB before, and {highest:.0f} MB at most.")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["size", "soak", "backlog"]
    with target() as url:
        if "size" in wanted:
            size(url)
        for run, more in [(soak, {"retention": {"keys": "20s"}}), (backlog, {})]:
            if run.__name__ in wanted:
                with Rig(project(url, **more)) as rig:
                    uvloop.run(run(rig))
