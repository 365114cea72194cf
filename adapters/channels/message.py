"""What passes between the gateway and a channel."""

from dataclasses import dataclass, field
from typing import Any

from reachbus.adapters.attempt import File
from reachbus.bus.notification import Notification


@dataclass(frozen=True, slots=True)
class Card:
    """A request for approval."""

    id: str
    summary: str
    tool: str | None
    args: Any
    expires: float  # seconds since the epoch
    url: str | None  # the console's approval page
    approvers: list[str]


@dataclass(frozen=True, slots=True)
class Item:
    """One notification, with who caused it."""

    id: str
    notification: Notification
    trace_id: str
    user: str
    chain: list[str]
    files: list[File]
    tool: str | None = None  # with `result`: a tool's result that is sent on
    result: Any = None
    card: Card | None = None


@dataclass(frozen=True, slots=True)
class Accepted:
    message_id: str | None = None
    verified: bool = True  # false: handed over, with no word from the service itself
    detail: dict[str, Any] = field(default_factory=dict)  # JSON


@dataclass(frozen=True, slots=True)
class Click:
    card_id: str
    approve: bool
    account: str  # the service's id of the person who clicked


@dataclass(frozen=True, slots=True)
class Reaction:
    """The answer to a service's callback, and the click in it if its signature held."""

    status: int = 200
    body: bytes = b""
    content_type: str = "text/plain"
    click: Click | None = None
