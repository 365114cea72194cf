"""Worker processes for Python functions. Each runs one call, so one can be killed alone."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.tools.adapter import Args, NoResult, SessionExpired, Setup, plain_name
from reachbus.adapters.tools.children import Chatter, environment
from reachbus.adapters.tools.secrets import Secrets
from reachbus.bus.errors import ReachError

_STARTING = 60.0  # for the interpreter and the module's imports; the tool's timeout comes after
_IDLE = 120.0
_MAIN = "from reachbus.adapters.tools.python.worker import main; main()"
_TOLD = ("action_id", "key", "trace_id", "user", "chain", "callback_url")
_FAULTS: dict[str, Callable[[str], Exception]] = {
    kind.__name__: kind for kind in (SessionExpired, NoResult, NotSent, Refused)
}


class _Worker:
    process: asyncio.subprocess.Process

    def __init__(self, label: str, secrets: Secrets) -> None:
        self.chatter = Chatter(label, secrets)
        self.scratch = tempfile.mkdtemp(prefix="reach-")
        self.retirement: asyncio.TimerHandle | None = None

    async def start(self, folder: Path, env: dict[str, str]) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-c", _MAIN),
            cwd=folder,
            env=environment(env) | {"TMPDIR": self.scratch},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self.chatter.pipe,
            start_new_session=True,
        )

    def send(self, message: Any) -> None:
        assert self.process.stdin
        frame = msgspec.msgpack.encode(message)
        self.process.stdin.write(len(frame).to_bytes(4) + frame)

    async def receive(self) -> Any:
        assert self.process.stdout
        size = int.from_bytes(await self.process.stdout.readexactly(4))
        return msgspec.msgpack.decode(await self.process.stdout.readexactly(size))

    async def stop(self) -> None:
        if hasattr(self, "process"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # a grandchild that left the group may hold the pipes
                await asyncio.wait_for(self.process.wait(), 2)
        self.chatter.close()
        await asyncio.to_thread(shutil.rmtree, self.scratch, ignore_errors=True)


class Pool:
    def __init__(self, setup: Setup, env: dict[str, str], size: int) -> None:
        self._label = setup.name
        self._folder = setup.site.folder
        self._secrets = setup.secrets
        self._env = env
        self._slots = asyncio.Semaphore(size)
        self._idle: list[_Worker] = []
        self._current: set[_Worker] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._sources: dict[str, float] = {}

    def edited(self) -> bool:
        """Whether the file of a function has changed since it was described."""
        return any(_modified(file) != at for file, at in self._sources.items())

    async def describe(self, function: str, given: int = 0) -> dict[str, Any]:
        described: dict[str, Any] = await self._run({"function": function, "given": given}, None, 0)
        if file := described["file"]:
            self._sources.setdefault(file, _modified(file))
        return described

    async def call(self, function: str, args: Args, attempt: Attempt, timeout: float) -> Any:
        told = {name: getattr(attempt, name) for name in _TOLD}
        job = {"function": function, "args": msgspec.json.encode(args), "attempt": told}
        return await self._run(job, attempt, timeout)

    async def _run(self, job: dict[str, Any], attempt: Attempt | None, timeout: float) -> Any:
        async with self._slots:
            worker = await self._take()
            try:
                kind, *rest = await self._converse(worker, job, attempt, timeout)
            except BaseException:
                self._dismiss(worker)
                raise
            if worker in self._current:
                self._idle.append(worker)
                loop = asyncio.get_running_loop()
                worker.retirement = loop.call_later(_IDLE, self._dismiss, worker)
            else:
                self._dismiss(worker)
        if kind == "result":
            return msgspec.json.decode(rest[0])
        classes, message, wait = rest
        for name in classes.split():
            if name == "Throttled":
                raise Throttled(message, wait)
            if name in _FAULTS:
                raise _FAULTS[name](message)
        raise Uncertain(message, answered=True)

    async def _take(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if worker.retirement:
                worker.retirement.cancel()
            if worker.process.returncode is None:
                return worker
            self._dismiss(worker)
        worker = _Worker(self._label, self._secrets)
        self._current.add(worker)
        try:
            await worker.start(self._folder, self._env)
        except OSError as error:
            self._dismiss(worker)
            raise NotSent(f"a worker process cannot be started: {error}") from None
        return worker

    async def _converse(
        self, worker: _Worker, job: dict[str, Any], attempt: Attempt | None, timeout: float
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
            data = self._secrets.data(message[2])
            return [None, await attempt.files.put(plain_name(message[1]), data)]
        except ReachError as error:
            return [error.code, error.message]

    def _dismiss(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.retirement:
            worker.retirement.cancel()
        self._current.discard(worker)
        task = asyncio.create_task(worker.stop())
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def close(self) -> None:
        for worker in list(self._current):
            self._dismiss(worker)
        await asyncio.gather(*self._stopping)


def _modified(file: str) -> float:
    try:
        return Path(file).stat().st_mtime_ns
    except OSError:
        return 0
