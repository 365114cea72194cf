"""The way to Redis: one server, or whichever one Sentinel names as the master."""

import re
from typing import Any
from urllib.parse import unquote

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import ConstantBackoff
from redis.exceptions import NoScriptError, RedisError

from reachbus.bus.errors import ReachError

_SENTINEL = re.compile(r"(rediss?)\+sentinel://([^/?]*@)?([^/?@]+)/([^/?]+)(/\d+)?(\?.*)?")
_SENTINEL_FORM = "redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT,HOST:PORT/MASTER_NAME"
_SENTINEL_SECONDS = 1
_WAIT_MILLISECONDS = 1000


class _SentinelPool(SentinelConnectionPool, BlockingConnectionPool):
    """Waits for a free connection, as the plain pool does."""


class Server:
    def __init__(self, url: str, script: str) -> None:
        self._sentinel: Sentinel | None = None
        try:
            self.redis = Redis.from_pool(self._pool(url))
        except (TypeError, ValueError) as error:
            # The library's own message may quote a part of the password.
            message = (
                f"servers.redis is no URL like redis://:PASSWORD@HOST:PORT or {_SENTINEL_FORM}"
            )
            raise ReachError("invalid", message) from error
        self._script = self.redis.register_script(script)

    def _pool(self, url: str) -> BlockingConnectionPool:
        if watched := _SENTINEL.fullmatch(url):
            scheme, login, hosts, master, database, query = watched.groups("")
            url = f"{scheme}://{login}{database}{query}"
        options: dict[str, Any] = {
            "max_connections": 16,
            "timeout": None,
            "protocol": 2,
            "socket_timeout": 10,
            "retry": Retry(ConstantBackoff(0), 0),
            **parse_url(url),
        }
        self._replicas = int(options.pop("replicas", 1 if watched else 0))
        if not watched:
            return BlockingConnectionPool(**options)

        options.pop("connection_class", None)
        options["ssl"] = scheme == "rediss"
        to_sentinels = {name: value for name, value in options.items() if name.startswith("ssl")}
        to_sentinels |= {
            "protocol": 2,
            "socket_timeout": _SENTINEL_SECONDS,
            "socket_connect_timeout": _SENTINEL_SECONDS,
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
        }
        addresses = [parse_url(f"redis://{host}") for host in hosts.split(",")]
        self._sentinel = Sentinel(
            [(each.get("host", ""), each.get("port", 26379)) for each in addresses],
            sentinel_kwargs=to_sentinels,
        )
        return _SentinelPool(unquote(master), self._sentinel, **options)  # type: ignore[no-untyped-call]

    async def run_script(self, *args: bytes) -> Any:
        """Returns only once enough replicas have what the script wrote."""
        if not self._replicas:
            return await self._script(args=args)
        # WAIT speaks of its own connection's writes, so the two go together.
        pipeline: Any = self.redis.pipeline(transaction=False)
        pipeline.evalsha(self._script.sha, 0, *args).wait(self._replicas, _WAIT_MILLISECONDS)
        try:
            reply, replicas = await pipeline.execute()
        except NoScriptError:
            await self.redis.script_load(self._script.script)
            return await self.run_script(*args)
        if replicas < self._replicas:
            # It may be a master that was cut off, so ask afresh which one is.
            await self.redis.connection_pool.disconnect(inuse_connections=False)
            raise RedisError(f"{replicas} of {self._replicas} replicas confirmed the write")
        return reply

    async def close(self) -> None:
        await self.redis.aclose()
        if self._sentinel:
            await self._sentinel.aclose()
