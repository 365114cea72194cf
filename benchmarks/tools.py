"""How long a large OpenAPI document takes to import and to start, and what an HTTP call costs.

    python benchmarks/tools.py [DOCUMENT.json] [--operations 1500]

The document is repeated under new paths and schema names until it has that many operations.
Without one, a made-up document of 15 MB is used, nearly all of it request schemas.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.toolbox import Toolbox
from reachbus.config.model import Config
from reachbus.config.site import Site

REACH = [sys.executable, "-P", "-m", "reachbus.infra"]
RUNS = 3


def made_up():
    field = {"type": "string", "maxLength": 200, "description": "What this field is for. " * 4}
    schema = {"type": "object", "properties": {f"field_{n}": field for n in range(61)}}
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Thing"}}}}
    return {
        "openapi": "3.0.3",
        "paths": {"/things/{id}": {"post": {"requestBody": body}}},
        "components": {"schemas": {"Thing": schema}},
    }


def enlarged(document, operations):
    paths, schemas, count, text = {}, {}, 0, json.dumps(document)
    while count < operations:
        mark = f"c{count}_"
        copy = json.loads(text.replace("#/components/schemas/", f"#/components/schemas/{mark}"))
        schemas |= {mark + name: schema for name, schema in copy["components"]["schemas"].items()}
        for path, item in copy["paths"].items():
            if count < operations:
                paths[f"/{mark}{path}"] = item
                count += len(item.keys() & {"get", "put", "post", "patch", "delete"})
    return copy | {"paths": paths, "components": copy["components"] | {"schemas": schemas}}


def importing(folder):
    started = time.perf_counter()
    words = ["import", "openapi", "api.json", "--base-url", "http://127.0.0.1:1"]
    printed = subprocess.run([*REACH, *words], cwd=folder, capture_output=True, check=True).stdout
    (folder / "reach.yaml").write_bytes(printed)
    return time.perf_counter() - started


def starting(folder):
    started = time.perf_counter()
    with subprocess.Popen([*REACH, "up"], cwd=folder, stdout=subprocess.PIPE) as up:
        ready = any(line.startswith(b"ready") for line in up.stdout)
        seconds = time.perf_counter() - started
        up.terminate()
        up.communicate()
    assert ready, "reach up did not start"
    return seconds


class Target(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.endswith(b"}"):
            self.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{"ok":true}')


async def calling(folder):
    """Processor time for one checked POST, with 64 under way, and for aiohttp's part of it."""
    server = await asyncio.get_running_loop().create_server(Target, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/orders"
    toolbox = Toolbox(Site(folder, [], "", ""), outbound := Outbound())
    schema = {"type": "object", "properties": {"note": {"type": "string"}}}
    spec = {"parameters": schema, "http": {"method": "POST", "url": url}}
    toolbox.configure(Config.model_validate({"tools": {"t": spec}}))
    tool, args = await toolbox.get("t"), {"note": "x" * 190}
    attempt, body = Attempt("a", "k", "0" * 32, "alice", [], None), json.dumps(args).encode()

    async def through_the_tool():
        for _ in range(100):
            await tool.act(tool.prepare(args)[0], attempt)

    async def aiohttp_alone():
        for _ in range(100):
            async with outbound.session.post(url, data=body) as response:
                await response.read()

    costs = {through_the_tool: [], aiohttp_alone: []}
    for way in [*costs] * 5:
        started = time.process_time()
        await asyncio.gather(*(way() for _ in range(64)))
        costs[way].append((time.process_time() - started) / 6400 * 1e6)
    for way, each in costs.items():
        print(f"one POST, {way.__name__.replace('_', ' ')}: {statistics.median(each):.0f} µs")
    await toolbox.close()
    await outbound.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", nargs="?", type=Path)
    parser.add_argument("--operations", type=int, default=1500)
    options = parser.parse_args()
    document = json.loads(options.document.read_bytes()) if options.document else made_up()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        large = enlarged(document, options.operations)
        size = (folder / "api.json").write_text(json.dumps(large, indent=options.document and 2))
        print(
            f"{size / 1e6:.1f} MB, {options.operations} operations, load {os.getloadavg()[0]:.1f}"
        )
        for step in (importing, starting):
            seconds = statistics.median(step(folder) for _ in range(RUNS))
            print(f"{step.__name__}: {seconds:.1f} s")
        print(f"reach.yaml: {(folder / 'reach.yaml').stat().st_size / 1e6:.1f} MB")
        uvloop.run(calling(folder))


if __name__ == "__main__":
    main()
