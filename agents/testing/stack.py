"""One `reach up` in a temporary folder."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from reachbus.agents import Agent, Client, connect
from reachbus.agents.testing.fakes import Fakes
from reachbus.config.loader import ConfigFile

REACH = [sys.executable, "-P", "-m", "reachbus.infra"]
_PATIENCE = 120  # seconds, for a loaded machine
_NOT_LINKED = {".reach", ".env", ".git", "reach.yaml"}


class Stack:
    """Starts and stops as a context manager. It belongs to no event loop, so tests can share it."""

    running: ClassVar[list["Stack"]] = []

    def __init__(
        self,
        config: Mapping[str, Any],
        *,
        files: Mapping[str, str | Path] | None = None,
        env: Mapping[str, str] | None = None,
        fakes: Fakes | None = None,
    ) -> None:
        """`files` go beside reach.yaml: text is written, and a path is linked."""
        self.folder = Path(tempfile.mkdtemp(prefix="reach-")).resolve()
        self.env = {**os.environ, **(env or {})}
        self.process: subprocess.Popen[bytes] | None = None
        self._fakes = fakes
        self._log = self.folder / "up.log"
        self._log.touch()
        for name, content in (files or {}).items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content, "utf-8")
            elif not path.exists():
                path.symlink_to(content.absolute())
        self.write(config)

    @classmethod
    def faked(
        cls,
        config: str | Path | Mapping[str, Any] = "reach.yaml",
        *,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        real: Collection[str] = (),
        start: Collection[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """A project on its own servers, without its .env, and with fake tools and channels.

        `real` names the tools and channels to leave as they are. `start` names the agents whose
        `run` commands are started; the default is all.
        """
        files = {}
        if isinstance(config, str | Path):
            folder = Path(config).absolute().parent
            config = ConfigFile(Path(config)).raw
            files = {path.name: path for path in folder.iterdir() if path.name not in _NOT_LINKED}
        if start is not None:
            agents = config.get("agents", {}).items()
            idle = {name: a if name in start else a | {"replicas": 0} for name, a in agents}
            config = {**config, "agents": idle}
        return cls(config, files=files, env=env, fakes=Fakes(tools or {}, real))

    def __enter__(self) -> Self:
        self.running.append(self)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.running.remove(self)
        if self._fakes:
            self._fakes.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        """Run `reach up` until it is ready. After `stop`, it carries on with the same state."""
        self.process = self._spawn_until_ready("up")

    def stop(self) -> None:
        if self.process:
            end(self.process)

    def creds(self, name: str) -> Path:
        return self.folder / ".reach" / "creds" / f"{name}.json"

    def connect(self, name: str) -> contextlib.AbstractAsyncContextManager[Client]:
        """`async with stack.connect("alice") as reach:` gives a client with the SDK's verbs."""
        return connect(self.creds(name))

    @contextlib.asynccontextmanager
    async def serve(self, name: str, agent: Agent) -> AsyncIterator[None]:
        """Run an `Agent` as `name` in the test's own event loop, where a debugger can reach it."""
        serving = asyncio.create_task(agent.serve(self.creds(name)))
        try:
            yield
        finally:
            serving.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await serving

    def cli(self, *words: object, check: bool = True) -> "subprocess.CompletedProcess[str]":
        """Run `reach WORDS`. It blocks: use `asyncio.to_thread` if it needs the test's loop."""
        done = subprocess.run(
            [*REACH, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=_PATIENCE,
        )
        if check and done.returncode:
            raise AssertionError(f"reach {' '.join(map(str, words))} failed:\n{done.stderr}")
        return done

    def write(self, config: Mapping[str, Any]) -> None:
        self.config = config
        written = self._fakes.put_into(config) if self._fakes else config
        text = json.dumps(written, indent=1, ensure_ascii=False)
        (self.folder / "reach.yaml").write_text(text, "utf-8")

    def apply(self, config: Mapping[str, Any]) -> None:
        self.write(config)
        self.cli("apply")

    def calls(self, tool: str) -> list[Any]:
        """The arguments of each call that reached a fake tool. Clear the list to start afresh."""
        return self._faking().received["tools", tool]

    def notifications(self, channel: str) -> list[Any]:
        """What a fake channel was sent, as the bodies of webhooks."""
        return self._faking().received["channels", channel]

    def fake(self, tool: str, function: Callable[..., Any]) -> None:
        self._faking().tools[tool] = function

    def logs(self) -> str:
        errors = self._fakes.errors if self._fakes else []
        return "".join([self._log.read_text("utf-8", errors="replace"), *errors])

    def _faking(self) -> Fakes:
        if not self._fakes:
            raise TypeError("This stack has no fakes; make it with Stack.faked().")
        return self._fakes

    def _spawn_until_ready(self, *words: str) -> "subprocess.Popen[bytes]":
        with self._log.open("ab") as log:
            begins = log.tell()
            process = subprocess.Popen(
                [*REACH, *words],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _PATIENCE
        try:
            while b"\nready" not in b"\n" + self._log.read_bytes()[begins:]:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise AssertionError(f"reach {words[0]} did not get ready:\n{self.logs()}")
                time.sleep(0.02)
        except BaseException:
            end(process)
            raise
        return process


def end(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(40)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
