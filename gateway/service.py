"""One gateway process. Any number can run side by side."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import structlog

from reachbus.adapters.outbound import Outbound
from reachbus.bus import subjects
from reachbus.bus.connection import connect
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.gateway.core import Core
from reachbus.gateway.courier import send_owed
from reachbus.gateway.execution.channels import update_card
from reachbus.gateway.execution.runner import advance
from reachbus.gateway.intake import Intake
from reachbus.gateway.marks import Marks
from reachbus.gateway.schedules import Schedules
from reachbus.ledger.client import Ledger
from reachbus.ledger.records import Reply

# A dead gateway's work is taken over once its lease has run out.
_LEASE_SECONDS = 3.0
_TICK_SECONDS = 0.25
_DRAIN_SECONDS = 12
_log = structlog.get_logger()


async def serve(site: Site, ready: Callable[[], None]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        connection = await connect(site.nats, site.seed, name="gateway", ca=site.ca)
        stack.push_async_callback(connection.close)
        outbound = Outbound()
        stack.push_async_callback(outbound.close)
        ledger = await stack.enter_async_context(Ledger(site.redis, _LEASE_SECONDS))
        await stack.enter_async_context(Marks(connection, ledger))
        core = Core(site, connection, ledger, outbound)
        stack.push_async_callback(core.toolbox.close)
        stack.push_async_callback(core.switchboard.close)
        await _Gateway(core).run(ready)


class _Gateway:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._intake = Intake(core)
        self._draining = False
        self._next_tick = 0.0
        self._tick_now = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._newest_version = 0
        core.ledger.on_reply = self._on_reply
        core.on_reload += [self._intake.follow_config, self._reconsider_queues]
        core.on_reload.append(Schedules(core).follow_config)

    async def run(self, ready: Callable[[], None]) -> None:
        core = self._core
        await core.reload()
        ticking = asyncio.create_task(self._keep_ticking())
        ready()
        try:
            ends: list[asyncio.Future[Any]] = [ticking, core.connection.ended]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if ticking.done():
                ticking.result()
            raise core.connection.ended.result()
        finally:
            await self._drain(ticking)

    async def _drain(self, ticking: asyncio.Task[None]) -> None:
        """Let attempts under way report, so that a planned stop leaves nothing `unknown`."""
        core = self._core
        self._draining = True
        core.on_reload.clear()
        await self._intake.stop()
        for task in core.interruptible:
            task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while core.tasks:
                    await asyncio.wait(core.tasks)
        for task in (ticking, *core.tasks):
            task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(core.ledger.run("retire", {}), 1)

    def _on_reply(self, batch: str, reply: Reply, leased_until: float) -> None:
        core, self._newest_version = self._core, reply.version
        for action in reply.work:
            if not self._draining or action.intent == action.fence:
                core.spawn(advance(core, action, leased_until))
        send_owed(core, batch, reply)
        for card in reply.cards:
            core.spawn(update_card(core, card))
        for adopted in reply.adopted:
            core.spawn(self._adopt(adopted))
        if reply.soonest is not None:
            self._tick_within(reply.soonest)

    async def _adopt(self, batch: str) -> None:
        if reply := await self._core.ledger.adopted(batch):
            send_owed(self._core, batch, reply)

    async def _reconsider_queues(self) -> None:
        await self._core.ledger.run("reconsider", {"gates": self._core.rules.gate_names()})

    def _tick_within(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self._next_tick:
            self._next_tick = due
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(seconds, self._tick_now.set)

    async def _keep_ticking(self) -> None:
        """Renews the lease, fires due timers and takes over from the dead."""
        core, trouble = self._core, None
        while True:
            self._tick_now.clear()
            self._next_tick = float("inf")
            self._tick_within(_TICK_SECONDS)
            tick, before = {"version": core.rules.version, "idle": self._draining}, trouble
            trouble = await core.ledger.run("tick", tick)
            if trouble == "halted" != before:
                _log.error("ledger.halted", advice="See `reach actions`; `reach resume ledger`.")
            if trouble == "behind":
                raise ReachError("unavailable", "The ledger has lost its configuration.")
            if self._newest_version > core.rules.version:
                await core.reload(beyond=core.rules.version)
            else:
                core.connection.abandon(self._is_removed_inbox)
            await self._tick_now.wait()

    def _is_removed_inbox(self, subject: str) -> bool:
        agent = subject.removeprefix(subjects.inbox(""))
        return (
            agent not in (subject, subjects.ARBITER) and agent not in self._core.rules.config.agents
        )
