"""What a kind of channel implements. Kinds are found in the entry points `reachbus.channels`."""

import hmac
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import AfterValidator, Field, SecretStr

from reachbus.adapters.channels.message import Accepted, Card, Click, Item, Reaction
from reachbus.adapters.channels.templates import Template
from reachbus.bus.errors import ReachError
from reachbus.config.site import VARIABLE
from reachbus.config.units import Rate, Section

S = TypeVar("S", bound=Section)
P = TypeVar("P")

TOLERANCE = 300  # seconds between a callback's timestamp and our clock
UNVERIFIED = Reaction(401, b"The signature does not hold.")


def is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018  (raises for a bad port)
    except ValueError:
        return False
    plain = text.isprintable() and " " not in text and "\\" not in text  # browsers read \ as /
    return plain and parts.scheme in ("http", "https") and bool(parts.hostname)


def _web_url(text: str) -> str:
    if not (VARIABLE.search(text) or is_web_url(text)):
        raise ValueError("write a URL that starts with https:// or http:// and has no spaces")
    return text


# Whatever a section holds as a `SecretStr` is kept out of error messages.
Secret = Annotated[SecretStr, Field(min_length=1)]
Url = Annotated[SecretStr, AfterValidator(lambda url: SecretStr(_web_url(reveal(url))))]
BaseUrl = Annotated[str, AfterValidator(lambda url: _web_url(url).rstrip("/"))]


class UrlSettings(Section):
    url: Url


def reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def same(given: str | None, expected: str) -> bool:
    """Compare in constant time. Nothing matches a secret that is not set."""
    return bool(expected) and hmac.compare_digest((given or "").encode(), expected.encode())


def json_reaction(answer: dict[str, Any], click: Click | None = None) -> Reaction:
    return Reaction(200, json.dumps(answer).encode(), "application/json", click)


def rates(*limits: str) -> list[Rate]:
    return [Rate.model_validate(limit) for limit in limits]


@dataclass(frozen=True, slots=True)
class Wiring:
    """What an adapter gets beside its own section."""

    client: httpx.AsyncClient
    template: Template | None
    timeout: float
    connect_timeout: float
    folder: Path  # of reach.yaml


class ChannelAdapter(ABC, Generic[S, P]):
    """Renders notifications as parts, of any type `P`, and posts one part in one request.

    It never retries: it raises the `Fault` that says whether the gateway may.
    """

    Settings: ClassVar[type[Section]]
    timeout: ClassVar[float] = 15
    template_form: ClassVar[Literal["html", "json"] | None] = None  # what it takes beside text
    merges: ClassVar[bool] = False  # whether queued notifications become digests by default
    carries_files: ClassVar[bool] = True  # else the receipt names those that were left out
    digest_bytes: int = 0  # of notifications as JSON, that surely fit one part; 0: cannot merge
    rates: list[Rate] = rates()
    key_window: float = 0  # how long the service drops a repeat of a key, by its documentation

    def __init__(self, settings: S, wiring: Wiring) -> None:
        self.settings = settings
        self.wiring = wiring

    def check(self, to: list[str]) -> None:
        """Raise `ReachError` for recipients that this channel can never write to."""
        if to:
            raise ReachError("invalid", "to: this channel has a fixed destination; leave `to` out.")

    @abstractmethod
    def render(self, items: list[Item]) -> list[P]:
        """The parts for one item, or for several as a digest. The same items give the same."""

    @abstractmethod
    async def post(self, part: P, key: str) -> Accepted:
        """`key` is 32 hex digits, the same for every attempt at this part."""

    async def settle(self, card: Card, detail: dict[str, Any], outcome: str) -> None:
        """Show the outcome on a card. `detail` is that of the part's `Accepted`."""

    async def react(self, headers: Mapping[str, str], body: bytes) -> Reaction:
        return UNVERIFIED
