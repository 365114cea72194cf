"""What the benchmarks share: a stack, a target that costs little, and a load loop. Linux only."""

import asyncio
import contextlib
import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from reachbus.agents.testing import Stack

COUNTERPARTS = str(Path(__file__).resolve().with_name("counterparts.py"))


def agent_command(*names):
    """Without names, the one agent that `reach up` starts it as."""
    return shlex.join(["python", COUNTERPARTS, "agents", *names])


@contextlib.contextmanager
def target():
    """The URL of a server, in a process of its own, that answers `{}` to everything."""
    with subprocess.Popen(
        [sys.executable, COUNTERPARTS, "target"], stdout=subprocess.PIPE
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/"
        finally:
            process.kill()


class Rig(Stack):
    def start(self):
        began = time.perf_counter()
        super().start()
        self.seconds_to_ready = time.perf_counter() - began
        self.status = json.loads(self.cli("status", "--json").stdout)
        self.pids = {each["name"]: each["pid"] for each in self.status["processes"]}

    def session(self, name):
        headers = {"Authorization": f"Bearer {self.cli('token', name).stdout.strip()}"}
        return aiohttp.ClientSession(
            self.status["console_url"], headers=headers, json_serialize=compact
        )

    def megabytes(self, name):
        status = Path(f"/proc/{self.pids[name]}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


async def http(session, path, fields=None):
    method = "GET" if fields is None else "POST"
    async with session.request(method, f"/api/{path}", json=fields) as response:
        answer = await response.read()
        assert response.status == 200, answer[:300]


async def mcp(session, method, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Accept": "application/json, text/event-stream"}
    async with session.post("/mcp", json=request, headers=headers) as response:
        answer = await response.text()
        assert '"result"' in answer and '"isError":true' not in answer, answer[:300]


@dataclass
class Run:
    count: int
    per_second: float
    median_ms: float


async def drive(operation, callers, seconds, most=1_000_000):
    """A closed loop. `operation` gets a number that it has not had before."""
    durations, began = [], time.perf_counter()

    async def caller():
        while (start := time.perf_counter()) < began + seconds and len(durations) < most:
            await operation(time.monotonic_ns())
            durations.append(time.perf_counter() - start)

    await asyncio.gather(*(caller() for _ in range(callers)))
    rate = len(durations) / (time.perf_counter() - began)
    return Run(len(durations), rate, sorted(durations)[len(durations) // 2] * 1000)
