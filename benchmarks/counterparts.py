"""The other ends of the benchmarks. Run with `target`, or with `agents [NAME...]`."""

import asyncio
import re
import sys

import uvloop

from reachbus.agents import Agent

_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


class _Answerer(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.head, self.to_skip = transport, b"", None

    def data_received(self, data):
        if self.to_skip is None:
            self.head, complete, data = (self.head + data).partition(b"\r\n\r\n")
            if not complete:
                return
            length = _LENGTH.search(self.head)
            self.head, self.to_skip = b"", int(length[1]) if length else 0
        self.to_skip -= len(data)
        if self.to_skip <= 0:
            self.to_skip = None
            self.transport.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}"
            )


async def _be_target():
    server = await asyncio.get_running_loop().create_server(_Answerer, "127.0.0.1", backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def _be_agents(names):
    """`hop.N` relays to `hop.N-1`, and anything else is answered with its body."""
    agent = Agent()

    @agent.on("*")
    async def handle(ctx, body):
        kind, _, left = ctx.topic.partition(".")
        if kind == "hop" and left != "1":
            return await ctx.relay(f"hop.{int(left) - 1}", body)
        if kind == "bid":
            return (await ctx.propose("contested", {"sku": body, "by": ctx.chain[-1]})).won
        return body

    await asyncio.gather(*(agent.serve(name and f".reach/creds/{name}.json") for name in names))


if __name__ == "__main__":
    uvloop.run(_be_target() if sys.argv[1] == "target" else _be_agents(sys.argv[2:] or [None]))
