"""What the verbs return, where that is more than a JSON value."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reachbus.agents.encoding import decode
from reachbus.bus import requests
from reachbus.bus.errors import ReachError

if TYPE_CHECKING:
    from reachbus.agents.verbs import Verbs


@dataclass(frozen=True)
class Broadcast:
    replies: dict[str, Any]
    errors: dict[str, ReachError]
    missing: list[str]
    complete: bool  # all replied, or the quorum did


@dataclass(frozen=True)
class Outcome:
    """How a proposal fared. `winner` is None if nobody won."""

    won: bool
    winner: str | None
    reason: str
    result: Any


class Job:
    """A handle on an action. Another process gets one with `job(id)`."""

    def __init__(self, verbs: "Verbs", id: str, trace_id: str | None = None) -> None:
        self.id = id
        self.trace_id = trace_id
        self._verbs = verbs

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    async def wait(self, timeout: float | None = None) -> Any:
        """The tool's result. Unlike `call`, this waits through `unknown` until it is resolved."""
        request = requests.Job(action_id=self.id, do="wait")
        return decode((await self._verbs._send(request, timeout, waits=True)).value)

    async def state(self) -> str:
        request = requests.Job(action_id=self.id, do="status")
        return str(decode((await self._verbs._send(request)).value))

    async def cancel(self) -> bool:
        """False if it was too late: the action has ended, or its attempt is under way."""
        request = requests.Job(action_id=self.id, do="cancel")
        return bool(decode((await self._verbs._send(request)).value))
