"""What all parts of one gateway share: its connections, and the configuration in force."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from reachbus.adapters.channels.switchboard import Switchboard
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.toolbox import Toolbox
from reachbus.bus.connection import Connection
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.gateway.rules import Rules
from reachbus.ledger.client import Ledger
from reachbus.ledger.records import Place
from reachbus.ledger.views import Views

_REMEMBERED_PLACES = 4096
_log = structlog.get_logger()


class Core:
    rules: Rules

    def __init__(
        self, site: Site, connection: Connection, ledger: Ledger, outbound: Outbound
    ) -> None:
        self.site = site
        self.connection = connection
        self.ledger = ledger
        self.views = Views(ledger)
        self.toolbox = Toolbox(site, outbound)
        self.switchboard = Switchboard(site, outbound)
        self.on_reload: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self.tasks: set[asyncio.Task[None]] = set()
        self.interruptible: set[asyncio.Task[None]] = set()  # not waited for at shutdown
        self._version = 0
        self._reloading = asyncio.Lock()
        self._places: dict[str, Place] = {}

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        self.interruptible.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("gateway.fault", exc_info=error)

    async def reload(self, beyond: int = 0) -> None:
        """Fetch the configuration, unless one newer than version `beyond` is here already."""
        async with self._reloading:
            if self._version > beyond:
                return
            loaded = await self.ledger.load_config()
            if loaded is None:
                raise ReachError(
                    "unavailable", "The ledger has no configuration; run `reach apply`."
                )
            self._version, config = loaded
            self.rules = Rules(self._version, config)
            self.ledger.configure(config)
            self.toolbox.configure(config)
            self.switchboard.configure(config)
            for callback in self.on_reload:
                await callback()

    def remember(self, delivery: str, place: Place) -> None:
        """A delivery's place never changes. Whether it is still open is for the ledger to say."""
        if len(self._places) >= _REMEMBERED_PLACES:
            self._places.clear()
        self._places[delivery] = place

    async def place(self, sender: str, delivery: str | None) -> Place | None:
        if delivery is None:
            return None
        place = self._places.get(delivery)
        if place is None and (place := await self.views.place(delivery)):
            self.remember(delivery, place)
        return place if place and place.agent == sender else None
