"""Changes the ledger. What is asked while one batch is on its way goes together in the next."""

import asyncio
import contextlib
import itertools
import secrets
import socket
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any, Self

import msgspec
import structlog
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff
from redis.exceptions import AuthenticationError, RedisError

from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.ledger.records import Reply
from reachbus.ledger.server import Server

FORMAT = 1
_BATCH_OPERATIONS = 256
_SMALL_BATCH = 32
_BATCH_BYTES = 4 << 20
_CONNECT_SECONDS = 10
_RETRY_SECONDS = 0.1
_log = structlog.get_logger()
_encode = msgspec.msgpack.Encoder().encode
_decode_reply = msgspec.msgpack.Decoder(Reply).decode

# The batch's id, its reply, and the monotonic time until which this gateway surely has its lease.
OnReply = Callable[[str, Reply, float], None]
_Queued = tuple[msgspec.Raw, bytes | None, asyncio.Future[Any]]


class LedgerError(RuntimeError):
    """An operation failed inside its script, which is a fault of ours."""


def setting(value: dict[str, Any]) -> str:
    """A part of the configuration that many operations name, in a form that is cheap to repeat."""
    return msgspec.json.encode(_without_none(value)).decode()


def _without_none(value: Any) -> Any:
    """In Lua, JSON's null is not nil."""
    if isinstance(value, dict):
        return {name: _without_none(each) for name, each in value.items() if each is not None}
    return list(map(_without_none, value)) if isinstance(value, list) else value


def _script() -> str:
    """Between the first three files and the last, the order does not matter."""
    sources = {path.name: path.read_text() for path in (files(__package__) / "lua").iterdir()}
    first = [sources.pop(name) for name in ("prelude.lua", "store.lua", "out.lua")]
    last = sources.pop("main.lua")
    blocks = [f"do\n{source}end\n" for source in [*first[1:], *map(sources.get, sorted(sources))]]
    return "".join([first[0], *blocks, last])


class Ledger:
    """A gateway has a `lease` and sets `on_reply`. It takes over what others owe."""

    def __init__(self, url: str, lease: float = 0) -> None:
        self.id = secrets.token_hex(8)
        self._server = Server(url, _script())
        self.redis = self._server.redis
        self._run_script = self._server.run_script
        self._numbers = itertools.count(1)
        self.mark = 0  # the number of the latest batch that changed something
        self.refusals = 0  # how many batches have refused something
        self._witnessed: dict[str, int] = {}
        self._lease = lease
        self.leased_until = 0.0  # in monotonic time
        self.on_reply: OnReply | None = None
        self._host = socket.gethostname()
        self._queue: list[_Queued] = []
        self._queued = asyncio.Event()
        self._paid: list[str] = []
        self.configure(Config())

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        try:
            await self._check_format()
        except BaseException:
            await self._server.close()
            raise
        # From here on, reads wait out an outage as writes do.
        self.redis.set_retry(Retry(ConstantBackoff(0.1), -1))
        self._writer = asyncio.create_task(self._keep_writing())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._writer
        await self._server.close()

    def configure(self, config: Config) -> None:
        self._settings = {
            "alerts": config.alerts,
            "calls": config.loops.calls,
            "keep": config.retention.keys,
            "trace_lifetime": config.retention.trace,
        }

    def run(self, op: str, args: Any, blob: bytes | None = None) -> asyncio.Future[Any]:
        """Run `ops[op]` of the Lua scripts, once, however long Redis is away. Nil gives False."""
        outcome = self._loop.create_future()
        self._queue.append((msgspec.Raw(_encode((op, args))), blob, outcome))
        self._queued.set()
        return outcome

    def paid(self, batch: str) -> None:
        """What this batch owed has been sent. The ledger hears of it with the next one."""
        self._paid.append(batch)

    def witness(self, gateway: str, mark: int) -> None:
        """Another gateway's mark. A ledger that does not have it has lost changes."""
        if gateway != self.id and mark > self._witnessed.get(gateway, 0):
            self._witnessed[gateway] = mark

    async def adopted(self, batch: str) -> Reply | None:
        stored = await self.redis.hget(f"owed:{self.id}", batch)
        return _decode_reply(stored) if isinstance(stored, bytes) else None

    async def store_config(self, raw: dict[str, Any]) -> int:
        """Put a configuration in force, and return its version."""
        config = Config.model_validate(raw)
        self.configure(config)
        text = msgspec.json.encode(raw).decode()
        return int(await self.run("store_config", {"text": text, "agents": list(config.agents)}))

    async def halt(self) -> None:
        """Stop what is not idempotent, as after any other loss of changes."""
        await self.run("halt", {"reason": "The ledger was restored from a backup."})

    async def load_config(self) -> tuple[int, Config] | None:
        version, text = await self.redis.mget("config:version", "config")
        if version is None or text is None:
            return None
        return int(version), Config.model_validate(msgspec.json.decode(text))

    async def gateways(self) -> dict[str, int]:
        """The configuration version of each live gateway."""
        seconds, microseconds = await self.redis.time()
        live: Any = await self.redis.zrangebyscore("gateways", seconds + microseconds / 1e6, "inf")
        versions = await self.redis.hgetall("gateway-versions")
        return {name.decode(): int(versions[name]) for name in live if name in versions}

    async def hold(self, name: str, holder: str, seconds: float) -> bool:
        """Take or renew a lease."""
        return bool(await self.run("hold", {"name": name, "holder": holder, "seconds": seconds}))

    async def _check_format(self) -> None:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while True:
            try:
                found: Any = await self.redis.set("format", FORMAT, nx=True, get=True)
                break
            except RedisError as error:  # it may be starting, or still loading its data
                if isinstance(error, AuthenticationError) or time.monotonic() > deadline:
                    raise ReachError("unavailable", f"Cannot use Redis: {error}") from error
                await asyncio.sleep(0.05)
        if int(found or FORMAT) > FORMAT:
            raise ReachError("invalid", "This ledger was written by a later release. Upgrade.")

    def _next_batch(self) -> list[_Queued]:
        """An operation with a blob goes last, and finds it as `batch.blob`."""
        count = size = 0
        # Half of a long queue, so that Redis works on one part while the other is being sent on.
        most = min(max(len(self._queue) // 2, _SMALL_BATCH), _BATCH_OPERATIONS)
        for encoded, blob, _ in self._queue[:most]:
            count, size = count + 1, size + len(encoded)
            if blob is not None or size > _BATCH_BYTES:
                break
        batch = self._queue[:count]
        del self._queue[:count]
        return batch

    async def _keep_writing(self) -> None:
        while True:
            await self._queued.wait()
            self._queued.clear()
            while self._queue:
                await self._write(self._next_batch())

    async def _write(self, queued: list[_Queued]) -> None:
        random = secrets.token_hex(19)
        batch_id = f"{time.time_ns() // 1_000_000:011x}{random[:9]}"
        paid, self._paid = self._paid, []
        number, witnessed = next(self._numbers), self._witnessed.copy()
        batch = {
            "id": batch_id,
            "number": number,
            "marks": {self.id: self.mark, **witnessed},
            "seed": random[9:],
            "gateway": self.id,
            "host": self._host,
            "lease": self._lease,
            "settings": self._settings,
            "paid": paid,
            "ops": [encoded for encoded, _, _ in queued],
        }
        leased_until = time.monotonic() + self._lease
        for failures in itertools.count():
            try:
                data = await self._run_script(_encode(batch), queued[-1][1] or b"")
                break
            except RedisError as error:
                if failures % 100 == 0:
                    _log.warning("ledger.unreachable", error=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
        reply = _decode_reply(data)
        self.leased_until = leased_until
        self.refusals += reply.refuses
        if reply.kept:  # its mark vouches for all that came before it
            self.mark = number
            self._witnessed = dict(self._witnessed.items() - witnessed.items())
        for index, message in reply.errors:
            if not queued[index][2].done():
                queued[index][2].set_exception(LedgerError(message))
        for (_, _, future), outcome in zip(queued, reply.outcomes, strict=True):
            if not future.done():
                future.set_result(outcome)
        if self.on_reply:  # once the next batch is on its way
            self._loop.call_soon(self.on_reply, batch_id, reply, leased_until)
