"""Runs one tool's functions in worker processes, and says what each ending proves."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.tools.adapter import Args, NoResult, SessionExpired, Setup, plain_name
from reachbus.adapters.tools.python.pool import Pool, Source, Worker
from reachbus.bus.errors import ReachError

_STARTING = 60.0  # for the interpreter and the module's imports; the tool's timeout comes after
_TOLD = ("action_id", "key", "trace_id", "user", "chain", "callback_url")
_FAULTS: dict[str, Callable[[str], Exception]] = {
    kind.__name__: kind for kind in (SessionExpired, NoResult, NotSent, Refused)
}


class Runner:
    def __init__(
        self, setup: Setup, module: str, env: dict[str, str], size: int, *alike: object
    ) -> None:
        """Tools share workers if their `module`, `env` and `alike` are equal."""
        key = ("workers", module, *sorted(env.items()), *alike)
        self._pool = setup.share(key, lambda: Pool(module, setup.site.folder, env))
        self._secrets = setup.secrets
        self._slots = asyncio.Semaphore(size)  # the tool's own, so a slow one holds up no other
        self._source: Source | None = None

    def edited(self) -> bool:
        """Whether the function's file has changed since it was described."""
        return self._source is not None and self._source.edited()

    async def describe(self, function: str, given: int = 0) -> dict[str, Any]:
        async with self._pool.describing:
            found: dict[str, Any] = await self._run({"function": function, "given": given}, None, 0)
        if found["file"]:
            self._source = self._pool.source = self._pool.source or Source(found["file"])
        return found

    async def call(self, function: str, args: Args, attempt: Attempt, timeout: float) -> Any:
        told = {name: getattr(attempt, name) for name in _TOLD}
        job = {"function": function, "args": msgspec.json.encode(args), "attempt": told}
        async with self._slots:
            return await self._run(job, attempt, timeout)

    async def _run(self, job: dict[str, Any], attempt: Attempt | None, timeout: float) -> Any:
        worker, reusable = await self._pool.take(self._secrets), False
        try:
            kind, *rest = await self._converse(worker, job, attempt, timeout)
            reusable = kind == "result" or attempt is not None  # else it holds a faulty module
        finally:
            (self._pool.give_back if reusable else self._pool.dismiss)(worker)
        if kind == "result":
            return msgspec.json.decode(rest[0])
        classes, message, wait = rest
        for name in classes.split():
            if name == "Throttled":
                raise Throttled(message, wait)
            if name in _FAULTS:
                raise _FAULTS[name](message)
        raise Uncertain(message, answered=True)

    async def _converse(
        self, worker: Worker, job: dict[str, Any], attempt: Attempt | None, timeout: float
    ) -> list[Any]:
        begun = False
        try:
            async with asyncio.timeout(_STARTING) as limit:
                worker.send(job)
                while (message := await worker.receive())[0] not in ("result", "fault"):
                    if message[0] == "begin":
                        begun = True
                        limit.reschedule(asyncio.get_running_loop().time() + timeout)
                        worker.send([None, None])
                    elif attempt:
                        worker.send(await self._file_request(message, attempt))
                return list(message)
        except TimeoutError:
            problem = f"no result within {timeout if begun else _STARTING:g} s; it was stopped"
        except (asyncio.IncompleteReadError, OSError, RuntimeError):
            problem = f"the worker process died{worker.chatter.last_words()}"
        raise Uncertain(problem) if begun else NotSent(problem)

    async def _file_request(self, message: list[Any], attempt: Attempt) -> list[Any]:
        try:
            if message[0] == "read_file":
                file = await attempt.files.get(message[1])
                return [None, [file.name, file.data]]
            name, data = self._secrets.text(message[1]), self._secrets.data(message[2])
            return [None, await attempt.files.put(plain_name(name), data)]
        except ReachError as error:
            return [error.code, error.message]
