"""A handler's share of its agent's capacity."""

import asyncio

from reachbus.bus.puller import Puller


class Slot:
    """One of the handler's `concurrency` places, and one in the window of pulled messages.

    Both are given up while the handler waits for another agent or a person, so that agents which
    ask each other cannot deadlock.
    """

    __slots__ = ("_in_window", "_places", "_puller", "_waits", "is_held")

    def __init__(self, places: asyncio.Semaphore, puller: Puller) -> None:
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
