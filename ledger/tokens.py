"""Bearer tokens, console sessions and login links. The ledger holds only their hashes."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Collection
from typing import Any, Literal

import msgspec

from reachbus.ledger.client import Ledger

Kind = Literal["token", "session", "login"]

_ID_DIGITS = 16


class Token(msgspec.Struct, frozen=True):
    id: str  # no secret: the start of `digest`
    digest: str
    kind: Kind
    name: str  # the principal
    issued: float
    expires: float


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._redis: Any = ledger.redis

    async def issue(self, kind: Kind, name: str, seconds: float) -> tuple[str, Token]:
        """The secret, which nobody can learn again, and its record."""
        digest, now = _digest(secret := f"reach_{secrets.token_urlsafe(32)}"), time.time()
        token = Token(digest[:_ID_DIGITS], digest, kind, name, now, now + seconds)
        await self._ledger.run("issue_token", token)
        return secret, token

    async def find(self, kind: Kind, secret: str) -> Token | None:
        digest = _digest(secret)
        for token in await self._read([digest[:_ID_DIGITS]]):
            if token.kind == kind and hmac.compare_digest(token.digest, digest):
                return token
        return None

    async def use_up(self, kind: Kind, secret: str) -> Token | None:
        """Of all who show this secret, one gets its record."""
        token = await self.find(kind, secret)
        if token and await self._ledger.run("end_tokens", {"ids": [token.id], "how": "ended"}):
            return token
        return None

    async def all(self) -> list[Token]:
        return await self._read([id.decode() for id in await self._redis.zrange("tokens", 0, -1)])

    async def revoke(self, tokens: Collection[Token]) -> None:
        if tokens:
            ids = [token.id for token in tokens]
            await self._ledger.run("end_tokens", {"ids": ids, "how": "revoked"})

    async def keep_only(self, names: Collection[str]) -> None:
        """So that a newcomer who is given a leaver's name does not revive the leaver's tokens."""
        await self.revoke([token for token in await self.all() if token.name not in names])

    async def config_version(self) -> int:
        """Tells the console when to read again who exists."""
        return int(await self._redis.get("config:version") or 0)

    async def _read(self, ids: list[str]) -> list[Token]:
        packed = await self._redis.mget([f"token:{id}" for id in ids]) if ids else []
        return [msgspec.msgpack.decode(record, type=Token) for record in packed if record]
