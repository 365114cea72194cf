"""Runs the tools scenarios of the official MCP conformance suite. It needs Node 22.

    PYTHONPATH=tests python tests/console/conformance.py

The suite calls tools of set names. This file serves them, as an MCP server behind the gateway.
"""

import asyncio
import base64
import subprocess
import sys

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Context, Image
from mcp.server.mcpserver.exceptions import ToolError

SUITE = ["npx", "--yes", "@modelcontextprotocol/conformance@0.1.16", "server"]
CALLS = "simple-text image audio embedded-resource mixed-content error with-progress with-logging"
SCENARIOS = [
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12"),
    *(f"tools-call-{name}" for name in [*CALLS.split(), "sampling", "elicitation"]),
]
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def test_simple_text():
    return "This is a simple text response for testing."


def test_image_content():
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


def test_audio_content():
    return Audio(data=b"RIFF", format="wav")


def test_embedded_resource():
    blob = base64.b64encode(b"A resource.").decode()
    resource = types.BlobResourceContents(uri="test://a", mime_type="text/plain", blob=blob)
    return types.EmbeddedResource(type="resource", resource=resource)


def test_multiple_content_types():
    return [test_simple_text(), test_image_content(), test_embedded_resource()]


def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


async def test_tool_with_progress():
    await asyncio.sleep(4)  # long enough for three of the endpoint's own reports
    return "done"


async def test_tool_with_logging(ctx: Context):
    for line in ("started", "processing", "completed"):
        await ctx.info(line)
    return "done"


async def test_sampling(prompt: str, ctx: Context):
    message = types.SamplingMessage(
        role="user", content=types.TextContent(type="text", text=prompt)
    )
    return str(await ctx.session.create_message([message], max_tokens=100))


async def test_elicitation(message: str, ctx: Context):
    return str(await ctx.session.elicit(message, {"type": "object", "properties": {}}))


TOOLS = {name: tool for name, tool in dict(globals()).items() if name.startswith("test_")}


async def main():
    from aiohttp import web

    from support.console import Console
    from support.stack import free_port

    served = {"command": [sys.executable, "-P", __file__, "serve"]}
    tools = {name: {"mcp": served, "description": name} for name in TOOLS}
    tools["json_schema_2020_12_tool"] = {
        "mcp": served | {"tool": "test_simple_text"},
        "parameters": SCHEMA,
    }
    with Console({"users": {"suite": {"tools": ["*"]}}, "tools": tools}) as stack:
        client, port = stack.http(await stack.token("suite")), free_port()
        await stack.api("suite", "GET", "/tools")

        async def add_token(request):
            """The suite cannot send one."""
            headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
            got = await client.request(
                request.method, "/mcp", headers=headers, content=await request.read()
            )
            kind = {"Content-Type": got.headers.get("content-type", "text/plain")}
            return web.Response(body=got.content, status=got.status_code, headers=kind)

        await (runner := web.ServerRunner(web.Server(add_token))).setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        for scenario in SCENARIOS:
            words = [*SUITE, "--url", f"http://127.0.0.1:{port}/mcp", "--scenario", scenario]
            done = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True)
            faults = [line.strip() for line in done.stdout.splitlines() if "Error:" in line]
            print(f"{scenario:32}{'FAILED' if done.returncode else 'passed'}", *faults, flush=True)
        await runner.cleanup()


if __name__ == "__main__":
    if "serve" in sys.argv:
        server = MCPServer("fixtures", log_level="ERROR")
        for tool in TOOLS.values():
            server.tool()(tool)
        server.run()
    else:
        asyncio.run(main())
