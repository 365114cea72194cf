"""The nats-server and redis-server that `reach up` starts, on loopback."""

import asyncio
import itertools
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Collection, Mapping
from typing import Any

from reachbus.bus.errors import ReachError
from reachbus.infra.processes import Child, Spec, Supervisor, show
from reachbus.infra.project import Project, write_private

_PORTS = range(20_000, 32_000)  # below those that the system gives to outgoing connections
# A port is bound only some time after it is chosen, so processes begin their search apart.
_turns = itertools.count(os.getpid() * 7)
_BREW_NAMES = {"redis-server": "redis"}


def find_program(name: str) -> str:
    # Debian puts nats-server in /usr/sbin, which only root has on its PATH.
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise ReachError(
        "unavailable",
        f"{name} is not installed. Get it with `apt install {name}` or "
        f"`brew install {_BREW_NAMES.get(name, name)}`, or name your own under `servers:`.",
    )


def keep_ports(project: Project, names: Collection[str]) -> None:
    """Give each a free port: the one that it had before, unless something else took it."""
    with project.remembering() as kept:
        ports = kept["ports"]
        for name in names:
            before = ports.get(name)
            if before is None or not _is_free(before):
                ports[name] = free_port(ports.values())
            if before not in (None, ports[name]):
                show("reach", f"port {before} is taken, so {name} moves to {ports[name]}")


def free_port(promised: Collection[int] = ()) -> int:
    for turn in itertools.islice(_turns, len(_PORTS)):
        port = _PORTS[turn % len(_PORTS)]
        if port not in promised and _is_free(port):
            return port
    raise ReachError("unavailable", "No port on 127.0.0.1 can be opened.")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def redis_spec(project: Project, env: Mapping[str, str]) -> Spec:
    with project.remembering() as kept:
        password = kept.setdefault("redis_password", secrets.token_hex(24))
    (project.state / "redis").mkdir(mode=0o700, exist_ok=True)
    settings = {
        "bind": "127.0.0.1",
        "port": kept["ports"]["redis"],
        "requirepass": password,
        "dir": ".reach/redis",
        "appendonly": "yes",
        "appendfsync": "always",
        "save": '""',
        "maxmemory-policy": "noeviction",
        "auto-aof-rewrite-min-size": "256mb",  # a full load would rewrite 64 MB every few seconds
        "zset-max-listpack-entries": 0,  # a small sorted set would parse each score at each change
    }
    file = project.state / "redis.conf"
    write_private(file, "".join(f"{name} {value}\n" for name, value in settings.items()))
    return Spec(
        "redis",
        [find_program("redis-server"), str(file)],
        {**env, "LC_ALL": "C"},  # from 7.2 on, it refuses to start in a locale that is missing
        ready_on="Ready to accept connections",
        watch=lambda line: bool(re.search(r" # .*(?i:error|can't|failed)", line)),
    )


class Broker:
    def __init__(self, project: Project, on_start: Callable[[], None]) -> None:
        self._project = project
        self._on_start = on_start
        self._program = find_program("nats-server")
        self._file = project.state / "nats.conf"
        self._child: Child | None = None
        self._reloads: asyncio.Queue[str] = asyncio.Queue()
        self._loaded = ""
        banner = subprocess.run([self._program, "--version"], capture_output=True, text=True)
        self._version = tuple(map(int, re.findall(r"\d+", banner.stdout)[:2]))

    async def run(
        self, supervisor: Supervisor, accounts: dict[str, Any], env: Mapping[str, str]
    ) -> None:
        """Start the broker with these accounts, or have the running one take them over."""
        # Streams reserve their largest size, which many idle outboxes together never reach.
        jetstream: dict[str, Any] = {"store_dir": ".reach/nats", "max_file_store": 1 << 50}
        if self._version >= (2, 10):
            jetstream["sync_interval"] = "always"
        port = self._project.recall()["ports"]["nats"]
        text = broker_text({"host": "127.0.0.1", "port": port, "jetstream": jetstream} | accounts)
        write_private(self._file, text)
        if self._child is None:
            argv = [self._program, "-c", str(self._file)]
            spec = Spec("nats", argv, env, ready_on="Server is ready", watch=self._watch)
            self._child = await supervisor.ensure(spec)
            await self._child.ready()
        elif text != self._loaded:
            self._loaded = ""
            # A new account's imports work only after the second reload.
            await self._reload(self._child)
            await self._reload(self._child)
        self._loaded = text

    async def _reload(self, child: Child) -> None:
        await child.ready()
        assert child.pid
        self._reloads = asyncio.Queue()
        os.kill(child.pid, signal.SIGHUP)
        try:
            outcome = await asyncio.wait_for(self._reloads.get(), 60)
        except TimeoutError:
            outcome = "Failed to reload within a minute"
        if "Failed" in outcome:
            raise ReachError("unavailable", f"nats-server kept its old accounts: {outcome}")

    def _watch(self, line: str) -> bool:
        if "Server is ready" in line:
            self._on_start()
        if re.search("Reloaded server configuration|Failed to reload|Server is ready", line):
            self._reloads.put_nowait(line)
        return bool(re.search(r"\[(WRN|ERR|FTL)\]", line))


def broker_text(settings: dict[str, Any]) -> str:
    """nats-server reads JSON values. Without outer braces, the text also works in an `include`."""
    return "".join(f"{name}: {json.dumps(value, indent=1)}\n" for name, value in settings.items())
