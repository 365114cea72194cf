"""The configured tools. Each is built on first use, so a large registry starts at once."""

import asyncio
import time
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from reachbus.adapters.faults import Fault
from reachbus.adapters.outbound import Outbound
from reachbus.adapters.tools.adapter import Adapter, Setup
from reachbus.adapters.tools.bound import BoundTool
from reachbus.adapters.tools.definitions import adapter_class, check_tool, kinds
from reachbus.adapters.tools.secrets import Secrets, referred_to
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import MissingVariable, Site, resolve
from reachbus.config.tools import Tool

__all__ = ["BoundTool", "Toolbox", "check_tool", "kinds"]

_AFTER_FAILURE = 1.0  # how long the reason why a tool could not be built is taken as still true
_GRACE = 5.0  # a replaced tool still serves callers that had already taken hold of it
_DESCRIBE_WAIT = 8.0


class Toolbox:
    def __init__(self, site: Site, outbound: Outbound) -> None:
        self._site = site
        self._outbound = outbound
        self._specs: Mapping[str, Tool] = {}
        self._variables: Mapping[str, str] = {}
        self._built: dict[str, BoundTool] = {}
        self._resolved: dict[str, Any] = {}  # each built tool's section, with its secrets
        self._building: dict[str, asyncio.Task[None]] = {}
        self._failed: dict[str, tuple[float, str]] = {}
        self._retiring: dict[asyncio.Task[None], BoundTool] = {}
        self._shared: dict[Hashable, Any] = {}

    def configure(self, config: Config) -> None:
        """Tools whose definition and secrets are unchanged keep their sessions and processes."""
        self._specs = config.tools
        self._variables = self._site.variables()
        self._failed.clear()
        for name, tool in list(self._built.items()):
            if not self._in_force(name, tool.spec, self._resolved[name]):
                self._retire(self._built.pop(name))

    def _in_force(self, name: str, spec: Tool, resolved: Any) -> bool:
        try:
            same = resolve(spec.settings, self._variables) == resolved
        except MissingVariable:
            return False
        return bool(same) and self._specs.get(name) == spec

    def ready(self, name: str) -> BoundTool | None:
        tool = self._built.get(name)
        return None if tool is None or tool.adapter.outdated() else tool

    async def get(self, name: str) -> BoundTool:
        if tool := self.ready(name):
            return tool
        if name in self._built:
            self._retire(self._built.pop(name))
        while name not in self._built:
            if name not in self._specs:
                raise ReachError("not_found", f"There is no tool named {name}.")
            until, reason = self._failed.get(name, (0, ""))
            if time.monotonic() < until:
                raise ReachError("unavailable", f"{name} is unavailable: {reason}")
            if name not in self._building:
                self._building[name] = asyncio.create_task(self._build(name, self._specs[name]))
            await asyncio.shield(self._building[name])
        return self._built[name]

    async def _build(self, name: str, spec: Tool) -> None:
        secrets, setup = Secrets(), None
        try:
            kind = adapter_class(name, spec)
            if name in self._failed:  # perhaps for want of a variable that has been set since
                self._variables = self._site.variables()
            resolved = resolve(spec.settings, self._variables)
            secrets.add(*referred_to(spec.settings, self._variables))
            timeout = spec.timeout or kind.default_timeout
            setup = Setup(name, spec, self._site, self._outbound, secrets, timeout, self._shared)
            adapter = kind(kind.Settings.model_validate(resolved), setup)
            await adapter.open()
            tool, setup = BoundTool(adapter), None
            if self._in_force(name, spec, resolved):
                self._built[name], self._resolved[name] = tool, resolved
                self._failed.pop(name, None)
            else:
                self._retire(tool)
        except Exception as error:
            plain = isinstance(error, Fault | ValueError)
            reason = secrets.excerpt(str(error) if plain else repr(error), 800)
            if self._specs.get(name) == spec:
                self._failed[name] = time.monotonic() + _AFTER_FAILURE, reason
        finally:
            del self._building[name]
            if setup:
                await setup.release()

    def _retire(self, tool: BoundTool) -> None:
        async def later() -> None:
            await asyncio.sleep(_GRACE)
            await tool.close_when_idle()

        task = asyncio.create_task(later())
        self._retiring[task] = tool
        task.add_done_callback(self._retiring.pop)

    async def describe(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """Name, description and schema of each, and `unavailable` with the reason where known."""
        specs = [(name, self._specs[name]) for name in names if name in self._specs]
        return await asyncio.gather(*(self._describe(name, spec) for name, spec in specs))

    async def _describe(self, name: str, spec: Tool) -> dict[str, Any]:
        parameters, entry = spec.parameters, {"name": name, "description": spec.description}
        try:
            # A kind with nothing to learn from its target need not be built to be listed.
            if parameters is None or adapter_class(name, spec).open is not Adapter.open:
                tool = await asyncio.wait_for(self._probe(name), _DESCRIBE_WAIT)
                entry["description"], parameters = tool.description, tool.parameters
                if parameters is None and (needs := list(tool.adapter.needs)):
                    properties: dict[str, Any] = {need: {} for need in needs}
                    parameters = {"type": "object", "properties": properties, "required": needs}
            elif name not in self._built:
                resolve(spec.settings, self._variables)
        except ReachError as error:
            entry["unavailable"] = error.message.removeprefix(f"{name} is unavailable: ")
        except (ValueError, TimeoutError) as error:
            entry["unavailable"] = str(error) or "it is still starting"
        return {**entry, "parameters": {"type": "object"} if parameters is None else parameters}

    async def _probe(self, name: str) -> BoundTool:
        if tool := self.ready(name):
            with suppress(Fault):  # it is then outdated, and `get` says why
                await tool.adapter.open()
        return await self.get(name)

    async def close(self) -> None:
        self._specs = {}
        tools = [*self._built.values(), *self._retiring.values()]
        tasks = [*self._building.values(), *self._retiring]
        self._built.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(tool.close() for tool in tools), return_exceptions=True)
