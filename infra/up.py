"""`reach up`: a whole installation on this machine, in the foreground."""

import asyncio
import contextlib
import dataclasses
import fcntl
import os
import sys
import time
from collections.abc import AsyncIterator, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.infra import control, servers, services
from reachbus.infra.processes import Child, Spec, Supervisor, show
from reachbus.infra.project import Project

if TYPE_CHECKING:
    from reachbus.config.loader import ConfigFile
    from reachbus.infra.installation import Applied

_LOCAL_SERVERS = ("nats", "redis")


@contextlib.asynccontextmanager
async def running(project: Project) -> AsyncIterator["Up"]:
    """Enters once every service is ready."""
    if not project.file.exists():
        project.read()  # says so, before a state folder is made in the wrong place
    services.allow_many_files()
    with alone_in(project) as lock:
        up = Up(project, Supervisor(project.folder, lock))
        try:
            commands: dict[str, Any] = {"status": up.status, "apply": up.apply, "rotate": up.rotate}
            with contextlib.closing(await control.listen(project.state, commands)):
                await up.start()
                yield up
        finally:
            await up.stop()


@contextlib.contextmanager
def alone_in(project: Project) -> Iterator[int]:
    project.make_state()
    with (project.state / "up.lock").open("w") as lock:
        for patience in range(100, -1, -1):  # the last one's children may still be ending
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not patience or control.is_up(project.state):
                    message = f"`reach up` is already running in {project.folder}."
                    raise ReachError("conflict", message) from None
                time.sleep(0.05)
        yield lock.fileno()


class Up:
    """Imports what is slow only after the services have begun on their own imports."""

    _file: "ConfigFile"  # the one in force

    def __init__(self, project: Project, supervisor: Supervisor) -> None:
        self._project = project
        self._supervisor = supervisor
        self._broker: servers.Broker | None = None
        self._sites: dict[str, Site] = {}  # by service
        self._provisioned = asyncio.Event()
        self._one_change = asyncio.Lock()
        self._secrets: set[str] = set()  # a variable stays hidden when its tool is removed
        self._repair: asyncio.Task[None] | None = None
        self._stopping = False

    async def start(self) -> None:
        async with self._one_change:
            for name in services.SERVICES:
                if name != "arbiter":  # its environment depends on the file
                    await self._start_service(name, dict(os.environ))
            await asyncio.sleep(0)
            self._file = file = self._project.load(self._project.variables())
            local = [name for name in _LOCAL_SERVERS if not getattr(file.config.servers, name)]
            servers.keep_ports(self._project, [*local, "console"])
            if "nats" in local:
                self._broker = servers.Broker(self._project, self._after_broker_start)
            else:
                (self._project.state / "nats.conf").unlink(missing_ok=True)
            await self._bring_about(file)

    async def stop(self) -> None:
        """Agents first, while the gateway can still take their last answers; the servers last."""
        self._stopping = True
        if self._repair:
            self._repair.cancel()
        for spared in ((*services.SERVICES, *_LOCAL_SERVERS), _LOCAL_SERVERS, ()):
            children = self._supervisor.children
            await self._supervisor.stop(p for p in children if p[1] or p[0] not in spared)
        self._supervisor.close()

    async def status(self) -> dict[str, Any]:
        processes = [
            {"name": child.spec.name, "pid": child.pid, "restarts": child.restarts}
            for child in self._supervisor.children.values()
        ]
        return {
            "processes": [process for process in processes if process["pid"]],
            "restarting": [process["name"] for process in processes if not process["pid"]],
            "console_url": self.console_url(),
        }

    async def apply(self, path: str) -> "Applied":
        """Done here, not in `reach apply`, because the services have this process's variables."""
        async with self._one_change:
            file = Project(Path(path)).load(self._project.variables())
            if file.config.servers != self._file.config.servers:
                raise ReachError("invalid", "A change to `servers:` needs a restart of `reach up`.")
            return await self._bring_about(file)

    async def rotate(self, name: str) -> "Applied":
        async with self._one_change:
            return await self._bring_about(self._file, rotate=[name])

    async def _bring_about(self, file: "ConfigFile", rotate: Collection[str] = ()) -> "Applied":
        from reachbus.identity.accounts import broker_settings
        from reachbus.identity.keys import HUB
        from reachbus.infra import installation, launch

        project, supervisor = self._project, self._supervisor
        secrets = self._secrets | launch.secret_names(project, file)
        plain_env = launch.environment_without(secrets)
        agents = launch.agent_specs(project, file, plain_env)
        self._secrets = secrets
        seeds = installation.seeds_for(project, file.config, rotate)
        await self._start_service("arbiter", plain_env)
        if not file.config.servers.redis and ("redis", 0) not in supervisor.children:
            await supervisor.ensure(servers.redis_spec(project, plain_env))
        if self._broker:
            await self._broker.run(supervisor, broker_settings(file.config, seeds), plain_env)
        if redis := supervisor.children.get(("redis", 0)):
            await redis.ready()

        site = installation.site_for(project, file, seeds[HUB])
        arbiter = Site(site.folder, site.nats, seeds[subjects.ARBITER], redis="", ca=site.ca)
        await self._move_services(dict.fromkeys(services.SERVICES, site) | {"arbiter": arbiter})
        outcome = await installation.put_in_force(project, file, site)
        self._file = file
        if not self._provisioned.is_set():
            await self._purge()
            self._provisioned.set()

        # An agent's replicas count from 1, so that it may share a name with a service.
        wanted = {
            (spec.name, replica): dataclasses.replace(spec, key=seeds[spec.name])
            for spec in agents
            for replica in range(1, file.config.agents[spec.name].replicas + 1)
        }
        children = supervisor.children
        await supervisor.stop(p for p in children if p[1] and children[p].spec != wanted.get(p))
        if self._stopping:
            raise ReachError("unavailable", "`reach up` is stopping.")
        for (_, replica), spec in wanted.items():
            await supervisor.ensure(spec, replica)
        await asyncio.gather(*(children[place].ready() for place in children if not place[1]))
        return outcome

    async def _start_service(self, name: str, env: dict[str, str]) -> Child:
        async def site() -> str:
            await self._provisioned.wait()
            return services.site_text(self._sites[name])

        # -P keeps the project's own files from shadowing our libraries.
        argv = [sys.executable, "-P", "-m", services.__name__, name]
        ready = services.ready_line(name)
        spec = Spec(name, argv, env, ready_on=ready, feed=site, watch=lambda line: line != ready)
        return await self._supervisor.ensure(spec)

    async def _move_services(self, sites: dict[str, Site]) -> None:
        """Restart the services whose key has changed."""
        before, self._sites = self._sites, sites
        for name, site in sites.items():
            child = self._supervisor.children.get((name, 0))
            if child and before.get(name, site) != site:
                await self._supervisor.stop([(name, 0)])
                await self._supervisor.ensure(child.spec)

    def _after_broker_start(self) -> None:
        if self._provisioned.is_set():
            self._repair = asyncio.create_task(self._purge())

    async def _purge(self) -> None:
        from reachbus.identity.streams import purge_acknowledged
        from reachbus.infra.installation import hub_of

        try:
            async with hub_of(self._sites["gateway"]) as hub:
                await purge_acknowledged(hub)
        except ReachError as error:
            show("reach", f"acknowledged messages were not cleared: {error.message}")

    def console_url(self) -> str | None:
        return self._sites["console"].console_url if self._sites else None
