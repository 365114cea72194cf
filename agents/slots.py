"""A handler's share of its agent's capacity."""

import asyncio
import time

from reachbus.bus.limits import MAX_BUNDLE
from reachbus.bus.puller import Puller

_BUNDLE_SECONDS = 0.05


class Slot:
    """One of the handler's `concurrency` places, and one in the window of pulled messages.

    Both are given up while the handler waits for another agent or a person, so that agents which
    ask each other cannot deadlock.
    """

    __slots__ = ("_began", "_fewest", "_in_window", "_places", "_puller", "_waits", "is_held")

    def __init__(self, places: asyncio.Semaphore, puller: Puller, fewest_places: int) -> None:
        self._fewest = fewest_places  # of any of the agent's handlers
        self._began = 0.0
        self._places = places
        self._puller = puller
        self._in_window = True
        self._waits = 0
        self.is_held = False

    async def take(self) -> None:
        if not self._in_window:
            self._in_window = True
            self._puller.reclaim()
        await self._places.acquire()
        if self.is_held or not self._in_window:  # it began to wait again, or ended, meanwhile
            self._places.release()
        else:
            self.is_held = True
            self._began = self._began or time.monotonic()

    def bundle(self) -> int:
        """How many deliveries like this one to take in one message.

        That spares the broker, but all go to one replica. So only as many as have room at once and
        would be quickly done even one after another.
        """
        quick = _BUNDLE_SECONDS / max(time.monotonic() - self._began, 1e-6)
        return max(min(int(quick), self._fewest // 2, MAX_BUNDLE), 1)

    def give_up(self) -> None:
        if self.is_held:
            self.is_held = False
            self._places.release()
        if self._in_window:
            self._in_window = False
            self._puller.release()

    def end(self) -> None:
        """For good, even if a task that the handler left behind comes back from a wait."""
        self.step_aside()

    def step_aside(self) -> None:
        self._waits += 1
        self.give_up()

    def stop_waiting(self) -> None:
        self._waits -= 1

    async def come_back(self) -> None:
        self.stop_waiting()
        if not self._waits:
            await self.take()
