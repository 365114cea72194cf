"""What the benchmarks share: a stack, a target that costs little, and a load loop. Linux only."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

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

    def cpu_seconds(self):
        def used(pid):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        return {name: used(pid) for name, pid in (self.pids | {"caller": os.getpid()}).items()}

    def megabytes(self, name):
        status = Path(f"/proc/{self.pids[name]}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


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
