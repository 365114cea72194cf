"""One login for any number of calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from reachbus.adapters.faults import Fault, NotSent, Throttled
from reachbus.adapters.tools.adapter import Session

_AFTER_FAILURE = 2.0  # a wrong password is not tried again sooner, lest the account be locked


class SessionKeeper:
    def __init__(self) -> None:
        self._session: Session | None = None
        self._login: asyncio.Task[Session | Fault] | None = None
        self._failed_at = 0.0

    async def get(self, handshake: Callable[[], Awaitable[Session]]) -> Session:
        now = time.monotonic()
        if self._session and now < self._session.expires:
            return self._session
        if not self._login or (self._login.done() and now > self._failed_at + _AFTER_FAILURE):
            self._login = asyncio.create_task(self._log_in(handshake))
        outcome = await asyncio.shield(self._login)  # it outlives the call that began it
        if isinstance(outcome, Throttled):
            raise Throttled(f"could not log in: {outcome}", outcome.retry_after)
        if isinstance(outcome, Fault):
            raise NotSent(f"could not log in: {outcome}")
        return outcome

    async def _log_in(self, handshake: Callable[[], Awaitable[Session]]) -> Session | Fault:
        try:
            self._session = await handshake()
        except Exception as error:
            self._failed_at = time.monotonic()
            return error if isinstance(error, Fault) else Fault(str(error) or type(error).__name__)
        self._login = None
        return self._session

    def drop(self, session: Session) -> None:
        """Forget a session that the target refused, unless a newer one has taken its place."""
        if self._session is session:
            self._session = None

    async def close(self) -> None:
        self._session = None
        if self._login:
            self._login.cancel()
            await asyncio.wait([self._login])
