"""Who is asking. What they may do is the gateway's to say."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from starlette.requests import HTTPConnection

from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.config.model import Config, Role
from reachbus.config.site import Site
from reachbus.console.exchange import Anonymous
from reachbus.console.principals import Principals
from reachbus.identity import keys
from reachbus.identity.grants import Grants
from reachbus.ledger.client import Ledger
from reachbus.ledger.tokens import Kind, Tokens

_LEDGER_SECONDS = 10


@dataclass(frozen=True)
class Caller:
    name: str
    config: Config
    principals: Principals

    def has_role(self, *any_of: Role) -> bool:
        return any(Grants(self.config).has_role(self.name, role) for role in any_of)

    async def link(self) -> Link:
        return await self.principals.link(self.name)

    async def command(self, name: str, /, **params: Any) -> Any:
        return await self.principals.command(self.name, name, **params)


@contextlib.asynccontextmanager
async def ledger_patience() -> AsyncIterator[None]:
    """The ledger's client waits out any outage, which a request cannot."""
    try:
        async with asyncio.timeout(_LEDGER_SECONDS):
            yield
    except TimeoutError:
        raise ReachError("unavailable", "The ledger does not answer.") from None


class Access:
    def __init__(self, site: Site, principals: Principals, ledger: Ledger) -> None:
        self.site = site
        self.principals = principals
        self.tokens = Tokens(ledger)
        self._ledger = ledger
        self._version, self._config = 0, Config()
        self._names = keys.principals(self._config)
        self._closing: set[asyncio.Task[None]] = set()

    async def config(self) -> Config:
        """The one in force now."""
        async with ledger_patience():
            changed = await self.tokens.config_version() != self._version
            if changed and (loaded := await self._ledger.load_config()):
                self._version, self._config = loaded
                self._names = keys.principals(self._config)
                task = asyncio.create_task(self.principals.keep_only(self._names))
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)
        return self._config

    async def identify(self, kind: Kind, secret: str) -> Caller | None:
        async with ledger_patience():
            token = await self.tokens.find(kind, secret) if secret else None
        if not token:
            return None
        config = await self.config()
        return Caller(token.name, config, self.principals) if token.name in self._names else None

    async def bearer(self, request: HTTPConnection) -> Caller:
        """A cookie never counts here, so no other site can make a browser call the API."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Anonymous("Send `Authorization: Bearer TOKEN`. `reach token NAME` gives one.")
        if caller := await self.identify("token", secret.strip()):
            return caller
        raise Anonymous("This token is wrong, has expired or was revoked.")


def access_of(request: HTTPConnection) -> Access:
    access: Access = request.app.state.access
    return access
