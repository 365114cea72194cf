"""The trace's shared values."""

import asyncio
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from reachbus.agents.encoding import decode, encode, fingerprint
from reachbus.bus.requests import Shared

if TYPE_CHECKING:
    from reachbus.agents.context import Context

# Handlers of one process take turns at a value, so that only processes compete for it.
_turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class SharedValues:
    """JSON values by name, 256 KiB in all. A replayed handler does not make its writes again."""

    def __init__(self, context: "Context") -> None:
        self._context = context

    async def get(self, name: str, default: Any = None) -> Any:
        entry = await self._exchange(Shared(name=name))
        return entry["value"] if entry["version"] else default

    async def set(self, name: str, value: Any) -> None:
        """Replace the value. Where others may write it too, use `update`."""
        key = self._context._next_key(fingerprint("set", name))
        await self._exchange(Shared(name=name, value=encode(value), key=key))

    async def update(self, name: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        """Store and return `change(value)`, calling it again if another write came between."""
        key = self._context._next_key(fingerprint("update", name))
        async with _turns.setdefault((self._context.trace_id, name), asyncio.Lock()):
            entry = await self._exchange(Shared(name=name, key=key))
            while not entry["written"]:
                value = encode(change(entry["value"] if entry["version"] else default))
                request = Shared(name=name, value=value, version=entry["version"], key=key)
                if not (entry := await self._exchange(request))["written"]:
                    await asyncio.sleep(random.uniform(0, 0.002))
        return entry["value"]

    async def _exchange(self, request: Shared) -> Any:
        return decode((await self._context._send(request)).value)
