"""The way to Redis: one server, or whichever one Sentinel names as the master."""

import asyncio
import hashlib
import re
from typing import Any
from urllib.parse import unquote

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import ConstantBackoff
from redis.exceptions import RedisError, ResponseError

from reachbus.bus.errors import ReachError

_SENTINEL = re.compile(r"(rediss?)\+sentinel://([^/?]*@)?([^/?@]+)/([^/?]+)(/\d+)?(\?.*)?")
_SENTINEL_FORM = "redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT,HOST:PORT/MASTER_NAME"
_ANSWER_SECONDS = 10
_SENTINEL_SECONDS = 1
_WAIT_MILLISECONDS = 1000
# The script gives a function of the arguments. Unlike EVAL, this runs its definitions only once,
# but not while loading, when Lua's libraries are out of reach.
_LIBRARY = """#!lua name={name}
local function define() {script} end
local run
redis.register_function('{name}', function(_, args)
  run = run or define()
  return run(args)
end)
"""


class _SentinelPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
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
        self._function = f"reach_{hashlib.sha1(script.encode()).hexdigest()}"
        self._library = _LIBRARY.format(name=self._function, script=script)
        self._connections: Any = self.redis.connection_pool
        self._connection: Any = None

    def _pool(self, url: str) -> BlockingConnectionPool:
        if watched := _SENTINEL.fullmatch(url):
            scheme, login, hosts, master, database, query = watched.groups("")
            url = f"{scheme}://{login}{database}{query}"
        options: dict[str, Any] = {
            "max_connections": 16,
            "timeout": None,
            "protocol": 2,
            "socket_timeout": _ANSWER_SECONDS,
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
        """One at a time. Returns only once enough replicas have what the script wrote."""
        if self._connection is None:
            # Kept, and without the library's time-outs, which cost a task for each command.
            self._connection = await self._connections.get_connection()
            self._connection.socket_timeout = None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                try:
                    reply = await self._command("FCALL", self._function, 0, *args)
                except ResponseError as error:
                    if "Function not found" not in str(error):
                        raise
                    await self._command("FUNCTION", "LOAD", "REPLACE", self._library)
                    reply = await self._command("FCALL", self._function, 0, *args)
                # WAIT speaks of its own connection's writes.
                wait = ("WAIT", self._replicas, _WAIT_MILLISECONDS)
                if self._replicas and (replicas := await self._command(*wait)) < self._replicas:
                    raise RedisError(f"{replicas} of {self._replicas} replicas confirmed the write")
                return reply
        except (RedisError, TimeoutError) as error:
            # It may be a master that was cut off, so ask afresh which one is.
            connection, self._connection = self._connection, None
            connection.socket_timeout = _ANSWER_SECONDS
            await connection.disconnect(nowait=True)
            await self._connections.release(connection)
            await self._connections.disconnect(inuse_connections=False)
            if isinstance(error, RedisError):
                raise
            raise RedisError("Redis did not answer in time") from error

    async def _command(self, *words: bytes | str | int) -> Any:
        await self._connection.send_command(*words, check_health=False)
        return await self._connection.read_response()

    async def close(self) -> None:
        await self.redis.aclose()
        if self._sentinel:
            await self._sentinel.aclose()
