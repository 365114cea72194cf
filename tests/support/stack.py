"""A real installation for our own tests: the users' `Stack`, and the means to hurt it.

    @pytest.fixture(scope="module")
    def stack():
        with Stack(CONFIG, files={"echo.py": SOURCE}, env={"TOKEN": "..."}) as stack:
            yield stack

`Stack(config)` runs the configuration as it is. `Stack.faked(config, tools={...})` puts Python
functions in place of the tools and records the calls. See agents/testing/stack.py for the rest.
"""

import asyncio
import contextlib
import inspect
import json
import os
import signal
import subprocess
import time

from reachbus.agents import testing
from reachbus.agents.testing.stack import end
from reachbus.bus import subjects
from reachbus.infra import control
from reachbus.infra.installation import hub_of, site_for
from reachbus.infra.project import Project
from reachbus.infra.servers import free_port

__all__ = ["Stack", "alive", "eventually", "free_port", "wait_until"]


def alive(pid):
    """A zombie is dead: in some containers nobody reaps orphans."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def wait_until(probe, seconds=60):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


async def eventually(probe, seconds=60):
    """The same without blocking the loop. `probe` may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = probe()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        await asyncio.sleep(0.02)


class Stack(testing.Stack):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.project = Project(self.folder / "reach.yaml")
        self._extras = []

    def stop(self):
        while self._extras:
            (extra := self._extras.pop()).send_signal(signal.SIGCONT)
            end(extra)
        super().stop()

    def json(self, *words):
        """The output of `reach WORDS --json`."""
        return json.loads(self.cli(*words, "--json").stdout)

    def status(self):
        return control.request(self.project.state, "status")

    def pids(self, name):
        return [process["pid"] for process in self.status()["processes"] if process["name"] == name]

    def pid(self, name):
        """Waits while the process is being restarted."""
        return wait_until(lambda: self.pids(name))[0]

    def kill(self, name, how=signal.SIGKILL):
        """Returns once `reach up` has seen it die. It is then started again."""
        os.kill(pid := self.pid(name), how)
        wait_until(lambda: pid not in self.pids(name))

    @contextlib.contextmanager
    def paused(self, name):
        os.kill(pid := self.pid(name), signal.SIGSTOP)
        try:
            yield pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def start_extra(self, service, *options):
        """`reach serve SERVICE`, once it is ready. Gives its Popen; nobody restarts it."""
        self._extras.append(self._spawn_until_ready("serve", service, *options))
        return self._extras[-1]

    @property
    def site(self):
        """What the gateway runs with: `.redis`, `.nats`, `.seed`, `.console_url`."""
        seed = self.project.recall()["keys"][subjects.SYSTEM]
        return site_for(self.project, self.project.read(), seed)

    def hub(self):
        """`async with stack.hub() as hub:` is a connection in the services' own account."""
        return hub_of(self.site)
