"""Worker processes for Python functions. Each runs one call, so one can be killed alone."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from reachbus.adapters.faults import NotSent
from reachbus.adapters.tools.children import Chatter, environment
from reachbus.adapters.tools.secrets import Secrets

_IDLE = 120.0
_MAIN = "from reachbus.adapters.tools.python.worker import main; main()"


class Source:
    """A module's file, as it was when a worker read it."""

    def __init__(self, file: str) -> None:
        self._path = Path(file)
        self._modified = self._look()

    def _look(self) -> int:
        try:
            return self._path.stat().st_mtime_ns
        except OSError:
            return 0

    def edited(self) -> bool:
        return self._look() != self._modified


class Worker:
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
    """The idle workers of all tools whose functions come from one module."""

    def __init__(self, label: str, folder: Path, env: dict[str, str]) -> None:
        self._label = label
        self._folder = folder
        self._env = env
        self._idle: list[Worker] = []
        self._current: set[Worker] = set()  # those that may take another call
        self._stopping: set[asyncio.Task[None]] = set()
        self.describing = asyncio.Lock()  # so that listing fifty functions starts one process
        self.source: Source | None = None

    async def take(self, secrets: Secrets) -> Worker:
        if self.source and self.source.edited():
            self.source = None
            self._current.clear()
        while self._idle:
            worker = self._idle.pop()
            if worker.retirement:
                worker.retirement.cancel()
            if worker.process.returncode is None and worker in self._current:
                worker.chatter.secrets = secrets
                return worker
            self.dismiss(worker)
        worker = Worker(self._label, secrets)
        self._current.add(worker)
        try:
            await worker.start(self._folder, self._env)
        except OSError as error:
            self.dismiss(worker)
            raise NotSent(f"a worker process cannot be started: {error}") from None
        return worker

    def give_back(self, worker: Worker) -> None:
        if worker in self._current:
            self._idle.append(worker)
            worker.retirement = asyncio.get_running_loop().call_later(_IDLE, self.dismiss, worker)
        else:
            self.dismiss(worker)

    def dismiss(self, worker: Worker) -> None:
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
            self.dismiss(worker)
        await asyncio.gather(*self._stopping)
