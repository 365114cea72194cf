"""Calls tools directly, as the gateway would, against servers on loopback."""

import asyncio
import contextlib
import os
import uuid
from pathlib import Path

import pytest
from aiohttp import web

from reachbus.adapters.attempt import Attempt, File
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.toolbox import Toolbox, check_tool
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import Site


def outside_data(name):
    if not (folder := os.environ.get("REACH_TEST_DATA")):
        pytest.skip("REACH_TEST_DATA is not set")
    return Path(folder) / name


class MemoryFiles:
    def __init__(self):
        self.files = {}

    async def get(self, reference):
        if reference not in self.files:
            raise ReachError("not_found", "This trace has no such file.")
        return self.files[reference]

    async def put(self, name, data):
        reference = f"file_{uuid.uuid4().hex}"
        self.files[reference] = File(name, data)
        return reference

    async def list(self):
        return {reference: file.name for reference, file in self.files.items()}


class Bench:
    """A toolbox in a folder of its own, with one trace's files."""

    def __init__(self, folder, resolver=None):
        self.folder = folder
        self.site = Site(folder, [], "", "")
        self.outbound = Outbound(resolver)
        self.toolbox = Toolbox(self.site, self.outbound)
        self.files = MemoryFiles()
        self._servers = []

    def configure(self, tools, **variables):
        if variables:
            lines = (f"{name}='{value}'\n" for name, value in variables.items())
            (self.folder / ".env").write_text("".join(lines))
        config = Config.model_validate({"tools": tools})
        for name, tool in config.tools.items():
            check_tool(name, tool, None)
        self.toolbox.configure(config)

    async def tool(self, variables=None, **spec):
        self.configure({"t": spec}, **(variables or {}))
        return await self.toolbox.get("t")

    def attempt(self, agent="buyer", **more):
        key = uuid.uuid4().hex
        return Attempt(f"a{key}", key, "ab" * 16, "alice", ["analyst", agent], self.files, **more)

    async def call(self, tool, args=None, **more):
        tool = await self.toolbox.get(tool) if isinstance(tool, str) else tool
        return await tool.act(tool.prepare(args or {})[0], self.attempt(**more))

    async def serve(self, handler):
        """Answer every request with `handler`. Returns the server's address."""
        runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self._servers.append(runner)
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.toolbox.close()
        await self.outbound.close()
        for runner in self._servers:
            await runner.cleanup()


async def echo(request):
    seen = {
        "method": request.method,
        "target": request.raw_path,
        "headers": {name.lower(): value for name, value in request.headers.items()},
        "body": (await request.read()).decode(errors="replace"),
    }
    return web.json_response(seen)


@contextlib.asynccontextmanager
async def serving(app, port=0):
    """An ASGI application on a free port."""
    import socket

    import uvicorn

    with socket.create_server(("127.0.0.1", port)) as listener:
        config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


async def eventually(probe, seconds=30):
    """The first true value that `probe` gives."""
    async with asyncio.timeout(seconds):
        while not (value := await probe()):
            await asyncio.sleep(0.05)
    return value
