"""A request whose outcome may take days, for a caller who can wait only so long."""

import asyncio
from typing import Self

from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.bus.replies import Result
from reachbus.bus.requests import Request

_ADMISSION_SECONDS = 15


class Pending:
    """Leaving the `with` block ends the waiting, and not the work."""

    def __init__(self, link: Link, request: Request) -> None:
        request.announce = True
        self.interim: Result | None = None  # its ids, and what it waits for
        self._ended = link.connection.ended
        self._heard = asyncio.Event()
        self._outcome = asyncio.create_task(link.request(request, None, self._hear))
        self._outcome.add_done_callback(lambda _: self._heard.set())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._outcome.cancel() and not self._outcome.cancelled():
            self._outcome.exception()  # or asyncio logs it as overlooked

    def _hear(self, interim: Result) -> None:
        self.interim = interim
        self._heard.set()

    def _was_cut_off(self) -> bool:
        """The console is stopping, and the work that was admitted goes on without it."""
        return self._ended.done() and self._outcome.exception() is not None

    async def wait(self, seconds: float) -> Result:
        """The outcome, or else the latest interim result, which has `waiting` set."""
        await asyncio.wait([self._outcome], timeout=seconds)
        if not self._outcome.done() and self.interim is None:
            try:
                await asyncio.wait_for(self._heard.wait(), _ADMISSION_SECONDS)
            except TimeoutError:
                message = "No gateway has answered. The request may still be carried out."
                raise ReachError("timeout", message) from None
        if self.interim is None or (self._outcome.done() and not self._was_cut_off()):
            return self._outcome.result()
        return self.interim
