"""What the chaos runs share: a target that keeps its own count, and ways to hurt a stack."""

import asyncio
import contextlib
import math
import os
import random
import signal
import time
from collections import Counter

from aiohttp import web

from support.stack import eventually, free_port

FULL = os.environ.get("REACH_CHAOS") == "full"
SEED = int(os.environ.get("REACH_CHAOS_SEED", 1))
PATIENCE = 1500 if FULL else 400  # seconds for a whole run, on a loaded machine


class Target:
    """`POST /KIND` has its effect at once, and answers a moment later. `GET /seen/N` reads back."""

    def __init__(self, slowest=0.0):
        self.effects, self.bodies, self.requests = Counter(), {}, 0
        self.before_answer, self.longest_silence, self._last = None, 0, None
        self._keys, self._slowest, self._chance = set(), slowest, random.Random(SEED)
        self._port = free_port()

    def tool(self, kind, **http):
        url = f"http://127.0.0.1:{self._port}/{kind}"
        return {"http": {"method": "POST", "url": url, **http}, "timeout": "120s"}

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.post("/{kind}", self._act), web.get("/seen/{n}", self._look)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _act(self, request):
        try:
            body = await request.json()
        except ConnectionError:  # the gateway died half way through its request
            return web.Response(status=400)
        self.requests += 1
        self.longest_silence = max(
            self.longest_silence, time.monotonic() - (self._last or math.inf)
        )
        self._last = time.monotonic()
        key = request.headers.get("Idempotency-Key")
        if key is None or key not in self._keys:
            self._keys.add(key)
            self.effects[body["n"]] += 1
            self.bodies[body["n"]] = body
        if self.before_answer:
            await self.before_answer(body)
        await asyncio.sleep(self._chance.random() * self._slowest)
        return web.json_response(body)

    async def _look(self, request):
        return web.json_response({"seen": self.effects[request.match_info["n"]] > 0})


class Monkey:
    """`reach up` restarts what is killed. A name that ends in 2 is a second copy of a service."""

    def __init__(self, stack):
        self.stack, self.done = stack, Counter()
        self._extras, self._busy = {}, {}

    async def start(self, name):
        self._extras[name] = await asyncio.to_thread(self.stack.start_extra, name.removesuffix("2"))

    async def strike(self, name, pause=None):
        """Kill, or stop for `pause` seconds. Returns at once; the recovery goes on behind."""
        await self.recovered(name)
        extra = self._extras.get(name)
        pid = extra.pid if extra else (await eventually(lambda: self.stack.pids(name)))[0]
        os.kill(pid, signal.SIGSTOP if pause else signal.SIGKILL)
        self.done[f"{'pause' if pause else 'kill'} {name.removesuffix('2')}"] += 1
        self._busy[name] = asyncio.create_task(self._recover(name, pid, pause))

    async def _recover(self, name, pid, pause):
        if pause:
            try:
                await asyncio.sleep(pause)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        elif name in self._extras:
            await self.start(name)
        else:
            await eventually(lambda: set(self.stack.pids(name)) - {pid})

    async def recovered(self, *names):
        for name in names or list(self._busy):
            if task := self._busy.pop(name, None):
                await task


async def reaches(count, goal, seconds):
    """Wait until `count()` is at `goal`, or for so long: the stack may be down on purpose."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while count() < goal:
                await asyncio.sleep(0.005)


def assert_no_fault_logged(logs):
    assert not [line for line in logs.splitlines() if ".fault" in line or "Traceback" in line]


def report(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"  {name}: {count}")
