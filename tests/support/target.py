"""A business system that records what reaches it, and answers as each test tells it to."""

import asyncio
import contextlib
import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from reachbus.agents import ReachError
from support.stack import eventually

DROP = object()  # hang up without an answer


@dataclass
class Status:
    code: int
    headers: dict = field(default_factory=dict)


@dataclass
class Hit:
    args: dict
    headers: dict
    time: float


class Held:
    """An answer that is given once the test has called `release`."""

    def __init__(self, then=None):
        self.then = {"ok": True} if then is None else then
        self._released = threading.Event()
        self.release = self._released.set

    async def wait(self):
        await eventually(self._released.is_set, 170)
        return self.then


class Target:
    def __init__(self):
        self.hits = defaultdict(list)
        self._answers = {}
        self._loop = asyncio.new_event_loop()
        self._runner = web.ServerRunner(
            web.Server(self._handle, loop=self._loop), shutdown_timeout=0.1
        )

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    def url(self, name):
        return f"http://127.0.0.1:{self.port}/{name}"

    def tools(self, **specs):
        """A `tools:` section. Each is a POST to its own name, unless its `http` says otherwise."""
        return {
            name: spec | {"http": {"method": "POST", "url": self.url(name)} | spec.get("http", {})}
            for name, spec in specs.items()
        }

    def channels(self, *names):
        return {name: {"webhook": {"url": self.url(name)}} for name in names}

    def answer(self, name, *answers):
        """Forget earlier hits. Give these in turn, the last for ever; a function gets the args."""
        self.hits[name].clear()
        self._answers[name] = list(answers)

    def args(self, name):
        return [hit.args for hit in self.hits[name]]

    async def reached(self, name, count=1):
        await eventually(lambda: len(self.hits[name]) >= count)

    async def told(self, channel, words):
        """The first message on a channel that holds these words."""
        found = await eventually(
            lambda: [body for body in self.args(channel) if words in json.dumps(body)]
        )
        return found[0]

    async def _handle(self, request):
        name, body = request.path[1:], await request.read()
        args = json.loads(body) if body else dict(request.query)
        self.hits[name].append(Hit(args, dict(request.headers), time.monotonic()))
        answers = self._answers.get(name) or [{"ok": True}]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(args) if callable(answer) else answer
        answer = await answer.wait() if isinstance(answer, Held) else answer
        if answer is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(answer, Status):
            return web.json_response({"error": "no"}, status=answer.code, headers=answer.headers)
        return web.json_response(answer)


@contextlib.contextmanager
def refused(code, words=""):
    with pytest.raises(ReachError) as caught:
        yield caught
    assert (caught.value.code, words in str(caught.value)) == (code, True), str(caught.value)


async def command(stack, name, /, by="operator", **params):
    async with stack.connect(by) as reach:
        return await reach.command(name, **params)


async def events(stack, trace_id, type=""):
    """The trace's events of one type, once there is at least one."""

    async def found():
        with contextlib.suppress(ReachError):
            page = await command(stack, "trace", id=trace_id)
            return [event for event in page["events"] if event["type"].startswith(type)]

    return await eventually(found)


async def awaiting_approval(stack, **match):
    """The first request for approval that has these fields."""

    async def found():
        return [each for each in await command(stack, "approvals") if match.items() <= each.items()]

    return (await eventually(found))[0]
