"""What a kind of tool implements: handshake, act, query and close.

A kind is a subclass of `Adapter`, named by an entry point in the group `reachbus.tools`.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast

from pydantic import BaseModel

from reachbus.adapters.attempt import Attempt, File
from reachbus.adapters.faults import Refused
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.secrets import Secrets
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.config.tools import Tool
from reachbus.config.units import Rate

Args = dict[str, Any]
GENTLE = Rate(count=1, per=1, even=True, jitter=0.3)  # for systems that were built for people


class Rejected(Refused):
    """A refusal that came with an HTTP status."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class KeyInUse(Rejected):
    """409 to a request with our key. To a first attempt, that is an ordinary refusal.

    To a repeat, it means that the earlier attempt is still running. Only the gateway knows which.
    """


class SessionExpired(Rejected):
    """The target no longer knows the session, and certainly did nothing."""


class NoResult(Exception):
    """The action succeeded, but its result cannot be had."""


class BadArgument(Exception):
    """An argument that this kind of tool cannot send, whatever the schema says."""

    def __init__(self, name: str, rule: str) -> None:
        super().__init__(f"{name}: {rule}")
        self.name = name
        self.rule = rule


@dataclass(slots=True, eq=False)
class Session:
    value: Any
    secrets: list[str] = field(default_factory=list, repr=False)
    expires: float = math.inf  # by time.monotonic()


class Closable(Protocol):
    async def close(self) -> None: ...


S = TypeVar("S", bound=BaseModel)
R = TypeVar("R", bound=Closable)


@dataclass
class Setup:
    """What an adapter is built with."""

    name: str
    spec: Tool
    site: Site
    outbound: Outbound
    secrets: Secrets
    timeout: float
    _pool: dict[Hashable, tuple[Closable, set[int]]]
    _held: dict[Hashable, Closable] = field(default_factory=dict)

    def share(self, key: Hashable, make: Callable[[], R]) -> R:
        """One resource for all tools that ask by this key. It is closed with the last of them."""
        if key not in self._held:
            if key not in self._pool:
                self._pool[key] = make(), set()
            self._held[key], holders = self._pool[key]
            holders.add(id(self))
        return cast(R, self._held[key])

    async def release(self) -> None:
        while self._held:
            key, resource = self._held.popitem()
            holders = self._pool[key][1]
            holders.discard(id(self))
            if not holders:
                del self._pool[key]
                await resource.close()


class Adapter(Generic[S]):
    """Adapters never retry. They raise the fault that says whether the gateway may."""

    Settings: ClassVar[type[BaseModel]]  # the model of this kind's section in reach.yaml
    default_timeout: ClassVar[float] = 30
    times_itself: ClassVar[bool] = False  # else a step is cancelled when the timeout is up

    read_only = False
    idempotent = False
    keyed = False  # the target honours `attempt.key`
    target: str | None = None  # host:port
    rate: Rate | None = None
    description = ""
    parameters: dict[str, Any] | None = None  # used where the tool declares none
    needs: tuple[str, ...] = ()  # arguments that the settings call for

    def __init__(self, settings: S, setup: Setup) -> None:
        self.settings = settings
        self.setup = setup

    async def open(self) -> None:
        """Learn what only the target knows, such as the schema. Raise a fault if unusable.

        It is called again whenever tools are listed.
        """

    def outdated(self) -> bool:
        """True once what `open` learned no longer holds. The adapter is then built anew."""
        return False

    def check(self, args: Args) -> None:
        """Raise `BadArgument` for what cannot be sent."""

    def account(self, attempt: Attempt) -> Hashable | None:
        """Names the credentials for this attempt. Equal accounts share a session; None has none."""
        return None

    async def handshake(self, attempt: Attempt) -> Session:
        """Log in, and prove that the session works."""
        raise NotImplementedError

    async def act(self, args: Args, attempt: Attempt, session: Any) -> Any:
        """Do it once. `session` is the `value` that the handshake gave, or None."""
        raise NotImplementedError

    async def query(self, args: Args, attempt: Attempt, session: Any) -> tuple[Any] | None:
        """Did an earlier attempt land? Its result in a 1-tuple, or None if we cannot say."""
        return None

    async def close(self) -> None:
        """Let go of what the adapter holds."""


def actor(attempt: Attempt) -> str:
    return attempt.chain[-1] if attempt.chain else attempt.user


def trace_headers(attempt: Attempt) -> dict[str, str]:
    span = sha256(attempt.action_id.encode()).hexdigest()[:16]
    return {
        "traceparent": f"00-{attempt.trace_id}-{span}-01",
        "Reach-User": attempt.user,
        "Reach-Chain": ",".join(attempt.chain),
        "Reach-Action": attempt.action_id,
    }


async def read_file(reference: Any, attempt: Attempt) -> File:
    """A file that an argument names, before anything has been done."""
    try:
        return await attempt.files.get(str(reference))
    except ReachError as error:
        raise Refused(error.message) from None


async def keep_file(name: str, data: bytes, attempt: Attempt, secrets: Secrets) -> dict[str, Any]:
    """Add an action's product to the trace's files, and describe it for the result."""
    name, data = plain_name(secrets.excerpt(name, 200)), secrets.data(data)
    try:
        return {"file": await attempt.files.put(name, data), "name": name, "size": len(data)}
    except ReachError as error:
        raise NoResult(error.message) from None


def plain_name(name: str) -> str:
    """A file's name without any folder."""
    return name.replace("\\", "/").rpartition("/")[2].replace("\0", "").lstrip(".") or "file"
