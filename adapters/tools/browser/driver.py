"""Runs in a worker: keeps one Chromium, and gives each call a context of its own."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from playwright.async_api import Browser, Error, Playwright, async_playwright

from reachbus.adapters.faults import NotSent
from reachbus.adapters.tools.browser.gate import Gate
from reachbus.adapters.tools.browser.settings import BrowserSettings
from reachbus.adapters.tools.browser.visit import Job, Visit
from reachbus.adapters.tools.hosts import Hosts
from reachbus.adapters.tools.python import ToolContext
from reachbus.adapters.tools.python.worker import temporary_files_in

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_MACOS = "/Applications/Chromium.app/Contents/MacOS:/Applications/Google Chrome.app/Contents/MacOS"
_ONLY_THROUGH_THE_GATE = [
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
]


def _find_chromium() -> str | None:
    on_macos = (shutil.which(name, path=_MACOS) for name in ("Chromium", "Google Chrome"))
    return next(filter(None, [*map(shutil.which, _PROGRAMS), *on_macos]), None)


class _Chromium:
    def __init__(self) -> None:
        self.gate = Gate()
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._proxy = ""
        self._scratch = tempfile.gettempdir()  # the worker's own: the browser outlives a call

    async def context(self, job: Job) -> Any:
        """A browser that died since the last call shows only now, and is replaced."""
        options: dict[str, Any] = {"storage_state": job.state, "service_workers": "block"}
        if self._browser:
            with suppress(Exception):
                return await asyncio.wait_for(self._browser.new_context(**options), 10)
        try:
            return await (await self._launch(job.settings)).new_context(**options)
        except Exception as error:
            raise NotSent(f"Chromium cannot be started: {error}") from None

    async def _launch(self, settings: BrowserSettings) -> Browser:
        self._browser = None
        if self._playwright:
            with suppress(Exception):
                await asyncio.wait_for(self._playwright.stop(), 5)
        with temporary_files_in(self._scratch):
            self._playwright = await async_playwright().start()
        self._proxy = self._proxy or await self.gate.start()
        self._browser = await self._playwright.chromium.launch(
            executable_path=settings.executable or _find_chromium(),
            chromium_sandbox=os.geteuid() != 0 if settings.sandbox is None else settings.sandbox,
            proxy={"server": self._proxy, "bypass": "<-loopback>"},
            args=_ONLY_THROUGH_THE_GATE,
        )
        return self._browser


_chromium = _Chromium()


@asynccontextmanager
async def _visiting(job: Job, tool: ToolContext) -> AsyncIterator[Visit]:
    context, gate = await _chromium.context(job), _chromium.gate
    gate.allow(job.own, Hosts(job.settings.hosts, job.settings.private))
    try:
        try:
            page = await context.new_page()
        except Error as error:
            raise NotSent(f"Chromium cannot open a page: {error.message}") from None
        visit = Visit(page, job, tool, gate)
        try:
            async with asyncio.timeout(job.timeout):
                yield visit
        except Exception as error:
            raise await visit.fault(error) from None
    finally:
        gate.allow([], Hosts([]))
        with suppress(Exception):
            await asyncio.wait_for(context.close(), 5)


async def log_in(job: Job, tool: ToolContext) -> Any:
    async with _visiting(job, tool) as visit:
        return await visit.log_in()


async def act(job: Job, tool: ToolContext) -> Any:
    async with _visiting(job, tool) as visit:
        return await visit.act()
