"""Runs every check."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from reachbus.adapters.channels.switchboard import BoundChannel, Switchboard
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.toolbox import BoundTool, Toolbox
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import Site
from reachbus.infra.doctor import channels, grants, secrets, servers, tools
from reachbus.infra.doctor.findings import Finding, Level
from reachbus.infra.doctor.reach import Network, Reach
from reachbus.infra.project import Project

_BUILDS_AT_ONCE = 8  # a build may start a process
_BUILD_SECONDS = 30


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    reach: list[Reach]


async def examine(project: Project) -> Report:
    file = project.load(None)
    config, network = file.config, Network(file.config)
    unbuilt: list[Finding] = []
    async with contextlib.AsyncExitStack() as stack:
        site, outbound = Site(project.folder, [], "", ""), Outbound()
        stack.push_async_callback(outbound.close)
        toolbox, switchboard = Toolbox(site, outbound), Switchboard(site, outbound)
        stack.push_async_callback(toolbox.close)
        stack.push_async_callback(switchboard.close)
        built_tools = await _build_tools(toolbox, config, unbuilt)
        built_channels = _build_channels(switchboard, config, unbuilt)
    risky = {name for name, tool in built_tools.items() if not tool.read_only}
    findings: Iterable[Finding] = [
        *unbuilt,
        *tools.check(config, built_tools, network),
        *channels.check(config, built_channels, network),
        *secrets.check(file, project.variables()),
        *grants.check(config, network, risky),
        *await servers.check(project, file),
    ]
    return Report(
        sorted(findings, key=lambda each: (get_args(Level).index(each.level), each.at)),
        [network.reach_of(name) for name in config.agents],
    )


async def _build_tools(
    toolbox: Toolbox, config: Config, unbuilt: list[Finding]
) -> dict[str, BoundTool]:
    """As a gateway does, since only the adapter knows whether a tool just reads. None is called."""
    toolbox.configure(config)
    built, turns = {}, asyncio.Semaphore(_BUILDS_AT_ONCE)

    async def build(name: str) -> None:
        try:
            async with turns, asyncio.timeout(_BUILD_SECONDS):
                built[name] = await toolbox.get(name)
        except (ReachError, TimeoutError) as error:
            cause = getattr(error, "message", "It did not start in time.")
            unbuilt.append(Finding("problem", "unusable", f"tools.{name}", cause))

    await asyncio.gather(*(build(name) for name, tool in config.tools.items() if tool.enabled))
    return built


def _build_channels(
    switchboard: Switchboard, config: Config, unbuilt: list[Finding]
) -> dict[str, BoundChannel]:
    switchboard.configure(config)
    built = {}
    for name, channel in config.channels.items():
        try:
            if channel.enabled:
                built[name] = switchboard.get(name)
        except ReachError as error:
            unbuilt.append(Finding("problem", "unusable", f"channels.{name}", error.message))
    return built
