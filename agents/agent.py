"""An agent: its handlers, and the process that runs them."""

import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from reachbus.agents.client import open_link
from reachbus.agents.handlers import Handler
from reachbus.agents.worker import Worker
from reachbus.bus.errors import ReachError

_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])


class Agent:
    """Who it is comes from `credentials`, or else from the file that REACH_CREDS names.

    At shutdown, handlers at work get `grace` seconds. The rest goes back to the inbox.
    """

    def __init__(self, credentials: str | Path | None = None, *, grace: float = 10) -> None:
        self._credentials = credentials
        self._grace = grace
        self._handlers: dict[str, Handler] = {}

    def on(self, topic: str, *, concurrency: int = 64) -> Callable[[_Function], _Function]:
        """Handle a topic, or a glob of them, with `async def handler(ctx, body)`."""

        def register(function: _Function) -> _Function:
            if topic in self._handlers:
                raise ValueError(f"{topic} has a handler already.")
            self._handlers[topic] = Handler(function, concurrency)
            return function

        return register

    async def serve(self, credentials: str | Path | None = None) -> None:
        """Handle messages until cancelled, and then drain."""
        if not self._handlers:
            raise ReachError(
                "invalid", "This agent has no handler. Add one with `@agent.on(TOPIC)`."
            )
        async with open_link(credentials or self._credentials) as link:
            await Worker(link, self._handlers).run(self._grace)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        try:
            with asyncio.Runner(loop_factory=_new_loop) as runner:
                runner.run(self._serve_until_signalled())
        except ReachError as error:
            sys.exit(f"The agent has stopped. {error.message}")

    async def _serve_until_signalled(self) -> None:
        serving = asyncio.create_task(self.serve())
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):  # Windows
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: serving.cancelling() or serving.cancel()
                )
        gc.freeze()  # what was imported need not be searched for cycles again and again
        with contextlib.suppress(asyncio.CancelledError):
            await serving


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
