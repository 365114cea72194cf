"""What the configuration asks of the archive, kept as new as the events are."""

import asyncio
import logging

from reachbus.audit.redaction import Redactor, sensitive_names
from reachbus.bus.events import Recorded
from reachbus.ledger.client import Ledger

_VERSIONS_KEPT = 64
_log = logging.getLogger("reachbus.audit")


class Policy:
    def __init__(self, ledger: Ledger) -> None:
        self.retention: float | None = None
        self._ledger = ledger
        self._redactor = Redactor()
        self._names: dict[int, frozenset[str]] = {}  # by version, oldest first

    async def refresh(self) -> None:
        """Waits out a ledger that is away: nothing may be archived unredacted."""
        while True:
            try:
                loaded = await self._ledger.load_config()
                break
            except Exception as error:  # only the ledger knows its driver's errors
                _log.warning("the configuration cannot be loaded: %s", error)
                await asyncio.sleep(1)
        if loaded:
            version, config = loaded
            self.retention = config.audit.retention
            kept = [item for item in self._names.items() if item[0] < version][-_VERSIONS_KEPT:]
            self._names = dict([*kept, (version, sensitive_names(config))])

    async def redact(self, events: list[Recorded]) -> None:
        versions = {event.config or 0 for event in events} - {0}
        # Not only higher numbers: they start again in a ledger that was emptied.
        stale = not self._names or versions - {max(self._names)}
        if stale or "config.applied" in {event.type for event in events}:
            await self.refresh()
        # A field stays hidden in events from before its mark was removed.
        oldest = min([*versions, max(self._names, default=0)])
        in_force = [names for version, names in self._names.items() if version >= oldest]
        self._redactor.redact(events, frozenset().union(*in_force))
