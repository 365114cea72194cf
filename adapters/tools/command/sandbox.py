"""One run of a program under bubblewrap.

The program works in /work, a memory file system of bounded size. We reach it through a descriptor
that outlives the sandbox, so nothing is ever on the host's disk to be cleaned up.
"""

import asyncio
import json
import os
import shutil
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.adapter import NoResult

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
_ETC = ["/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts"]
_FOR_NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs"]
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
# Says that the sandbox stands, waits until the input files are in it, then becomes the program.
_LAUNCHER = 'ulimit -c 0 && ulimit -d "$0" && echo && read -r _ && exec "$@"'
_MOST_FILES = 64
_WATCH_EVERY = 0.05


def find_bwrap() -> str:
    if path := shutil.which("bwrap"):
        return path
    raise Refused("commands run only in a sandbox; install bubblewrap (Linux only)")


@dataclass
class Run:
    status: int = -1
    out: bytearray = field(default_factory=bytearray)
    err: bytearray = field(default_factory=bytearray)
    files: dict[str, bytes] = field(default_factory=dict)
    stopped: str | None = None  # the limit that it passed


@dataclass(frozen=True)
class Sandbox:
    project: Path
    read: list[Path]
    env: dict[str, str]
    network: bool
    timeout: float
    memory: int
    disk: int
    processes: int
    max_output: int

    def mounts(self) -> list[str]:
        words = []
        for system in _SYSTEM + _ETC + (_FOR_NETWORK if self.network else []):
            words += ["--ro-bind-try", system, system]
        if any(self.project.is_relative_to(system) for system in _SYSTEM):
            words += ["--size", "4096", "--tmpfs", str(self.project)]  # it holds keys and secrets
        words += ["--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/dev/shm", "/tmp", "/work"):
            words += ["--size", str(self.disk), "--tmpfs", scratch]
        for path in self.read:
            source = (self.project / path).resolve()
            for private in (self.project / ".env", self.project / ".reach"):
                if private.is_relative_to(source) or source.is_relative_to(private):
                    raise Refused(f"`read` would show {private.name}; list less than {path}")
            if not source.exists():
                raise Refused(f"`read` lists {path}, which does not exist")
            words += ["--ro-bind", str(source), str("/work" / path)]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/"]

    async def run(self, words: list[str], stdin: bytes, inputs: dict[str, bytes]) -> Run:
        with ExitStack() as stack:
            info, telling = os.pipe()
            stack.callback(os.close, info)
            try:
                process = await self._start(words, telling)
            finally:
                os.close(telling)
            assert process.stdout and process.stderr
            try:
                if not await asyncio.wait_for(process.stdout.readline(), 30):
                    said = (await process.stderr.read(500)).decode(errors="replace")
                    raise Refused(f"the sandbox cannot start on this host, so nothing ran: {said}")
                root = Path(f"/proc/{json.loads(os.read(info, 4096))['child-pid']}/root")
                work = os.open(root / "work", os.O_DIRECTORY)
                stack.callback(os.close, work)
                await asyncio.to_thread(_put, work, inputs)
            except BaseException as error:
                await _end(process)
                if isinstance(error, OSError):
                    raise Refused(f"the sandbox could not be prepared: {error!r}") from None
                raise
            run = await self._watch(process, root, stdin)
            if not run.stopped:
                run.files = await asyncio.to_thread(self._take, work, inputs)
            return run

    async def _start(self, words: list[str], telling: int) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            find_bwrap(),
            *("--unshare-all", "--unshare-user", *(["--share-net"] if self.network else [])),
            *("--uid", "65534", "--gid", "65534", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *("--die-with-parent", "--new-session", "--info-fd", str(telling)),
            *self.mounts(),
            *("--chdir", "/work", "/bin/sh", "-c", _LAUNCHER, str(self.memory >> 10), *words),
            env=_ENVIRONMENT | self.env,  # not on the command line, which any user can read
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=[telling],
        )

    async def _watch(self, process: asyncio.subprocess.Process, root: Path, stdin: bytes) -> Run:
        assert process.stdin and process.stdout and process.stderr
        run = Run()

        def stop(reason: str) -> None:
            run.stopped = run.stopped or reason
            with suppress(ProcessLookupError):
                process.kill()

        async def gather(stream: asyncio.StreamReader, into: bytearray) -> None:
            while chunk := await stream.read(1 << 16):
                if not run.stopped:
                    into += chunk
                if len(run.out) + len(run.err) > self.max_output:
                    stop(f"it wrote more than {self.max_output:,} bytes of output")

        async def measure() -> None:
            deadline = asyncio.get_running_loop().time() + self.timeout
            while asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(_WATCH_EVERY)
                if reason := self._excess(root):
                    stop(reason)
            stop(f"it ran longer than {self.timeout:g} s")

        process.stdin.write(b"\n" + stdin)
        process.stdin.close()
        watcher = asyncio.create_task(measure())
        try:
            await asyncio.gather(gather(process.stdout, run.out), gather(process.stderr, run.err))
            run.status = await process.wait()
        finally:
            watcher.cancel()
            await _end(process)
        return run

    def _excess(self, root: Path) -> str | None:
        """The kernel limits each process's memory; this limits their number and their sum."""
        pages = 0
        with suppress(OSError):
            processes = [entry for entry in (root / "proc").iterdir() if entry.name.isdigit()]
            if len(processes) > self.processes + 1:
                return f"it started more than {self.processes} processes"
            for entry in processes:
                with suppress(OSError, IndexError):
                    pages += int((entry / "statm").read_text().split()[1])
        if pages * os.sysconf("SC_PAGE_SIZE") > self.memory:
            return f"it used more than {self.memory:,} bytes of memory"
        return None

    def _take(self, work: int, inputs: dict[str, bytes]) -> dict[str, bytes]:
        """The plain files that the program made or changed at the top of /work."""
        made: dict[str, bytes] = {}
        left = self.disk
        for name in sorted(os.listdir(work)):
            found = os.stat(name, dir_fd=work, follow_symlinks=False)
            if not stat.S_ISREG(found.st_mode) or Path(name) in self.read:
                continue
            left -= found.st_size  # a sparse file can be larger than its file system
            if left < 0 or len(made) == _MOST_FILES:
                raise NoResult(f"the command left more than {_MOST_FILES} files, or too much data")
            with open(name, "rb", opener=partial(_open_in, work)) as file:
                if (data := file.read(found.st_size)) != inputs.get(name):
                    made[os.fsencode(name).decode(errors="replace")] = data
        return made


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)


def _put(work: int, inputs: dict[str, bytes]) -> None:
    for name, data in inputs.items():
        with open(name, "xb", opener=partial(_open_in, work)) as file:
            file.write(data)


async def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
