"""Loads a part of the console when its first request comes, so that `reach up` need not wait."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send


class Lazy:
    """The module has `running(*args)`, a context manager that gives an ASGI application."""

    def __init__(self, module: str, *args: Any) -> None:
        self._module, self._args = module, args
        self._app: asyncio.Future[ASGIApp] | None = None
        self._keeper: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            self._app = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._app))
        await (await asyncio.shield(self._app))(scope, receive, send)

    async def _keep(self, loaded: asyncio.Future[ASGIApp]) -> None:
        """In a task of its own, as the context outlives the request that opened it."""
        try:
            module = await asyncio.to_thread(import_module, self._module)
            running: Callable[..., AbstractAsyncContextManager[ASGIApp]] = module.running
            async with running(*self._args) as app:
                gc.freeze()  # what was imported need not be searched for cycles again and again
                loaded.set_result(app)
                await asyncio.Future()
        except Exception as error:
            self._app = None  # the next request tries again
            if loaded.done():
                raise
            loaded.set_exception(error)

    async def aclose(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
