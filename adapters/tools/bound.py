"""A tool as the gateway calls it: an adapter, plus all that is the same for every kind."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property
from typing import Any

import jmespath
import msgspec

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Fault, NotSent, Refused, Uncertain
from reachbus.adapters.tools.adapter import (
    Adapter,
    Args,
    BadArgument,
    NoResult,
    Session,
    SessionExpired,
)
from reachbus.adapters.tools.arguments import Checker, shown
from reachbus.adapters.tools.schema import closed
from reachbus.adapters.tools.sessions import SessionKeeper
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body

Step = Callable[[Args, Attempt, Any], Awaitable[Any]]
_encode = msgspec.json.Encoder().encode


class BoundTool:
    def __init__(self, adapter: Adapter[Any]) -> None:
        self.adapter = adapter
        self.spec = spec = adapter.setup.spec
        self.read_only = adapter.read_only and spec.idempotent is not False
        self.idempotent = adapter.idempotent if spec.idempotent is None else spec.idempotent
        self.keyed = adapter.keyed
        self.target = adapter.target
        self.rate = spec.rate or adapter.rate
        self.description = spec.description or adapter.description
        self.parameters = adapter.parameters if spec.parameters is None else spec.parameters
        self._checker = None
        if (schema := self.parameters) is not None:
            schema = closed(schema, adapter.needs) if spec.approval else schema
            self._checker = Checker(schema, repairs=spec.repair, sensitive=spec.sensitive)
        self._pick = jmespath.compile(spec.pick) if spec.pick else None
        self._secrets = adapter.setup.secrets
        self._calls = 0
        self._closed = False

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that could change what approved arguments do."""
        definition = [self.spec.kind, self.spec.settings, _undescribed(self.parameters)]
        return hashlib.sha256(msgspec.json.encode(definition, order="sorted")).hexdigest()[:32]

    def prepare(self, args: Args) -> tuple[Args, list[str]]:
        """The arguments to send, and what was repaired. Valid ones come back as the same object."""
        if type(args) is not dict:
            raise ReachError("invalid", "the arguments must be a JSON object (rule: type)")
        prepared = self._checker(args) if self._checker else (args, [])
        try:
            self.adapter.check(args := prepared[0])
        except BadArgument as bad:
            if bad.name not in args:
                raise ReachError("invalid", str(bad)) from None
            got = shown([bad.name], args[bad.name], self.spec.sensitive)
            raise ReachError("invalid", f"{bad} (got {got})") from None
        return prepared

    async def act(self, args: Args, attempt: Attempt) -> Any:
        """One attempt. Raises only faults."""
        try:
            return self._finish(await self._run(self.adapter.act, args, attempt))
        except NoResult as missing:
            reason = self._secrets.excerpt(str(missing))
            if self.read_only:
                raise Refused(reason) from None
            return {"result_omitted": reason}

    async def query(self, args: Args, attempt: Attempt) -> tuple[Any] | None:
        """The result of an earlier attempt in a 1-tuple, or None if the adapter cannot say."""
        if type(self.adapter).query is Adapter.query:
            return None
        try:
            found = await self._run(self.adapter.query, args, attempt)
            return None if found is None else (self._finish(found[0]),)
        except NoResult as missing:
            return ({"result_omitted": self._secrets.excerpt(str(missing))},)
        except Fault:
            return None

    async def _run(self, step: Step, args: Args, attempt: Attempt) -> Any:
        if self._closed:
            raise NotSent("the tool's definition has just been replaced")
        self._calls += 1
        try:
            if (account := self.adapter.account(attempt)) is not None:
                return await self._in_session(account, step, args, attempt)
            return await self._timed(step(args, attempt, None))
        except NoResult:
            raise
        except Fault as fault:
            fault.args = (self._secrets.excerpt(str(fault), 800),)
            raise fault from None
        except BadArgument as bad:
            raise Refused(str(bad)) from None
        except TimeoutError:
            raise Uncertain(f"no result within {self.adapter.setup.timeout:g} s") from None
        except Exception as error:
            raise Uncertain(self._secrets.excerpt(f"{type(error).__name__}: {error}")) from None
        finally:
            self._calls -= 1

    async def _in_session(self, account: Hashable, step: Step, args: Args, attempt: Attempt) -> Any:
        keeper = self.adapter.setup.share(("session", account), SessionKeeper)

        def handshake() -> Awaitable[Session]:
            return self._timed(self.adapter.handshake(attempt))

        async def once() -> Any:
            session = await keeper.get(handshake)
            self._secrets.learn(session.secrets)
            try:
                return await self._timed(step(args, attempt, session.value))
            except SessionExpired:
                keeper.drop(session)
                raise

        try:
            return await once()
        except SessionExpired:
            return await once()

    def _timed(self, work: Awaitable[Any]) -> Awaitable[Any]:
        adapter = self.adapter
        return work if adapter.times_itself else asyncio.wait_for(work, adapter.setup.timeout)

    def _finish(self, result: Any) -> Any:
        try:
            encoded = _encode(result)
            if self._secrets.within(encoded):  # before `pick`, which could cut one up
                result = self._secrets.value(msgspec.json.decode(encoded))
                encoded = _encode(result)
            if self._pick:
                result = self._pick.search(result)
                encoded = _encode(result)
            check_body(encoded)
        except ReachError as error:
            advice = "Ask for less, or give the tool a `pick`."
            limit = error.message.removesuffix(" Send it as a file.")
            raise NoResult(f"the result is too large. {limit} {advice}") from None
        except (TypeError, ValueError, RecursionError) as error:
            what = "`pick` does not fit the result" if self._pick else "the result is not JSON"
            raise NoResult(f"{what} ({type(error).__name__})") from None
        return result

    async def close_when_idle(self) -> None:
        while self._calls:
            await asyncio.sleep(0.2)
        await self.close()

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            try:
                await self.adapter.close()
            finally:
                await self.adapter.setup.release()


def _undescribed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_undescribed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key in ("const", "enum", "default") else _undescribed(value)
        for key, value in schema.items()
        if not (key == "description" and isinstance(value, str))
    }
