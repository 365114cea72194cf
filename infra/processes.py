"""Child processes that are restarted when they die and never outlive their parent."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.infra.terminal import safe

_GRACE = 15  # seconds from SIGTERM to SIGKILL; a gateway takes up to 13 to finish its calls
_FIRST_PAUSE, _LAST_PAUSE = 0.1, 10.0
_HEALTHY_AFTER = 5  # seconds of life after which the pause starts small again
_LONGEST_LINE = 1 << 16

# Our pipe to this shell closes however we end, even by SIGKILL. It then kills the process groups
# that we last told it of.
_REAPER = 'while read -r line; do groups=$line; done; for g in $groups; do kill -9 "-$g"; done'


def show(name: str, text: str) -> None:
    with contextlib.suppress(OSError):  # nobody reads any more, which is no reason to stop
        print(f"{name} | {safe(text, keep_lines=True)}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Spec:
    """What to run. A process is restarted when the compared fields change."""

    name: str
    argv: list[str]
    env: Mapping[str, str] = field(repr=False)
    key: str = field(default="", repr=False)  # its nkey, which it reads only at its start
    ready_on: str | None = None  # in a line of its output; without it, being started is enough
    # Awaited at each start, for a line to write to its standard input.
    feed: Callable[[], Awaitable[str]] | None = field(default=None, compare=False)
    # Sees each line of output, and says whether to show it.
    watch: Callable[[str], bool] = field(default=lambda _line: True, compare=False)


class Supervisor:
    def __init__(self, folder: Path, lock: int) -> None:
        """The reaper shares `lock`, so that a successor waits until our children are gone."""
        self.folder = folder
        self.children: dict[tuple[str, int], Child] = {}  # by name and replica
        self._groups: set[int] = set()
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
            pass_fds=[lock],
            bufsize=0,
        )

    async def ensure(self, spec: Spec, replica: int = 0) -> "Child":
        place = spec.name, replica
        if place in self.children and self.children[place].spec != spec:
            await self.stop([place])
        if place not in self.children:
            self.children[place] = Child(spec, self)
        return self.children[place]

    async def stop(self, places: Iterable[tuple[str, int]]) -> None:
        places = list(places)
        await asyncio.gather(*(self.children[place].stop() for place in places))
        for place in places:
            self.children.pop(place, None)

    def close(self) -> None:
        self._reaper.communicate()

    @contextlib.contextmanager
    def owning(self, group: int) -> Iterator[None]:
        self._tell_reaper(self._groups | {group})
        try:
            yield
        finally:
            _signal_group(group, signal.SIGKILL)
            self._tell_reaper(self._groups - {group})

    def _tell_reaper(self, groups: set[int]) -> None:
        self._groups = groups
        assert self._reaper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._reaper.stdin.write(" ".join(map(str, groups)).encode() + b"\n")


class Child:
    def __init__(self, spec: Spec, supervisor: Supervisor) -> None:
        self.spec = spec
        self.pid: int | None = None
        self.restarts = 0
        self._supervisor = supervisor
        self._is_ready = False
        self._changed = asyncio.Event()
        self._failure = ""
        self._hidden: deque[str] = deque(maxlen=12)  # its last lines, for when it dies
        self._task = asyncio.create_task(self._keep_running())

    async def ready(self) -> None:
        """Raises if the process ends before it is ready."""
        restarts = self.restarts
        while not self._is_ready:
            if self.restarts > restarts:
                raise ReachError("unavailable", f"{self.spec.name} {self._failure} as it started.")
            self._changed.clear()
            await self._changed.wait()

    async def stop(self) -> None:
        if not self._task.cancelling():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_running(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                code = await self._run_once()
                self._failure = f"got signal {-code}" if code < 0 else f"exited with {code}"
            except OSError as error:
                self._failure = f"could not run {self.spec.argv[0]} ({error.strerror})"
            if time.monotonic() - began > _HEALTHY_AFTER:
                pause = _FIRST_PAUSE
            while self._hidden:
                show(self.spec.name, self._hidden.popleft())
            show("reach", f"{self.spec.name} {self._failure}; starting it again in {pause:g} s")
            self.restarts += 1
            self._changed.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LAST_PAUSE)

    async def _run_once(self) -> int:
        # Not asyncio's subprocess: there, a cancellation between fork and return loses the child.
        process = subprocess.Popen(
            self.spec.argv,
            cwd=self._supervisor.folder,
            env=self.spec.env,
            stdin=subprocess.PIPE if self.spec.feed else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid, self._is_ready = process.pid, self.spec.ready_on is None
        self._changed.set()
        ended = _watch_exit(process)
        helpers = [asyncio.create_task(work(process)) for work in (self._relay, self._feed)]
        try:
            with self._supervisor.owning(process.pid):
                try:
                    await asyncio.shield(ended)
                except asyncio.CancelledError:
                    _signal_group(process.pid, signal.SIGTERM)
                    _signal_group(process.pid, signal.SIGCONT)
                    await asyncio.wait([ended], timeout=_GRACE)
                    raise
        finally:
            self.pid, self._is_ready = None, False
            winding_down: list[asyncio.Future[Any]] = [ended, helpers[0]]
            await asyncio.wait(winding_down, timeout=1)
            for helper in helpers:
                helper.cancel()
        return ended.result()

    async def _feed(self, process: "subprocess.Popen[bytes]") -> None:
        if self.spec.feed and process.stdin:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write((await self.spec.feed()).encode())

    async def _relay(self, process: "subprocess.Popen[bytes]") -> None:
        output = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output), process.stdout
        )
        with contextlib.closing(pipe):
            rest = b""
            while chunk := await output.read(_LONGEST_LINE):
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                for line in lines:
                    self._hear(line)
            if rest:
                self._hear(rest)

    def _hear(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").rstrip()
        if not self._is_ready and self.pid and self.spec.ready_on and self.spec.ready_on in line:
            self._is_ready = True
            self._hidden.clear()
            self._changed.set()
        if self.spec.watch(line):
            show(self.spec.name, line)
        else:
            self._hidden.append(line)


def _watch_exit(process: "subprocess.Popen[bytes]") -> asyncio.Future[int]:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[int] = loop.create_future()

    def wait() -> None:
        code = process.wait()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set_result, code)

    threading.Thread(target=wait, daemon=True).start()
    return ended


def _signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
