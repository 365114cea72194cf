"""The console's server. Health checks and callbacks are here; the rest loads on first use."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route

from reachbus.bus.connection import connect
from reachbus.bus.errors import ReachError
from reachbus.bus.subjects import OPERATOR
from reachbus.config.site import Site
from reachbus.console import callbacks
from reachbus.console.exchange import error_response
from reachbus.console.lazy import Lazy
from reachbus.console.principals import Principals

_READY_SECONDS = 3
_READY_MEMORY = 0.5  # seconds for which one probe answers everyone


async def serve(site: Site, ready: Callable[[], None]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(site.console_url))
        hub = await connect(site.nats, site.seed, name="console", ca=site.ca)
        stack.push_async_callback(hub.close)
        principals = Principals(hub)
        rest = Lazy("reachbus.console.app", site, principals)
        stack.push_async_callback(rest.aclose)
        front = Starlette(
            routes=[*_health(principals), *callbacks.routes(principals), Mount("", rest)],
            exception_handlers={ReachError: _refuse},
        )
        server = uvicorn.Server(_settings(front))
        # Not `server.serve`, which takes over the signals and wakes ten times a second.
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])
        stack.push_async_callback(server.shutdown)
        stack.push_async_callback(hub.close)  # first, so that those who wait are answered
        ready()
        raise await asyncio.shield(hub.ended)


def _listen(url: str | None) -> socket.socket:
    try:
        address = urlsplit(url or "")
        if not (address.hostname and address.port):
            raise ValueError("write it as HOST:PORT")
        family = socket.AF_INET6 if ":" in address.hostname else socket.AF_INET
        return socket.create_server((address.hostname, address.port), family=family)
    except (OSError, ValueError) as error:
        raise ReachError("unavailable", f"The console cannot listen at {url}: {error}") from error


def _settings(app: Starlette) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="h11",  # unlike httptools, it bounds the size of headers
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # a login link is a URL
        server_header=False,
        date_header=False,
        timeout_graceful_shutdown=1,
        # Otherwise any local process could name its own source address.
        proxy_headers="FORWARDED_ALLOW_IPS" in os.environ,
    )


async def _refuse(_request: Request, error: Any) -> Response:
    return error_response(error)


def _health(principals: Principals) -> list[Route]:
    probe: asyncio.Task[bool] | None = None

    async def answers() -> bool:
        """Through the broker to a gateway, and from there to the ledger."""
        try:
            await asyncio.wait_for(principals.command(OPERATOR, "counts"), _READY_SECONDS)
        except (ReachError, TimeoutError):
            return False
        finally:
            asyncio.get_running_loop().call_later(_READY_MEMORY, forget)
        return True

    def forget() -> None:
        nonlocal probe
        probe = None

    async def healthz(_request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_request: Request) -> Response:
        nonlocal probe
        probe = probe or asyncio.create_task(answers())
        if await asyncio.shield(probe):
            return PlainTextResponse("ready\n")
        return PlainTextResponse("no gateway answers\n", 503)

    return [Route("/healthz", healthz), Route("/readyz", readyz)]
