"""The `python:` section of a tool."""

from typing import Any

from pydantic import Field, model_validator

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.tools.adapter import Adapter, Args, Setup
from reachbus.adapters.tools.fields import FunctionName, Text
from reachbus.adapters.tools.python.runner import Runner
from reachbus.config.units import Section


class PythonSettings(Section):
    function: FunctionName
    landed: FunctionName | None = None  # same arguments; gives an earlier attempt's result or None
    keyed: bool = False  # the function does nothing twice for one `ToolContext.key`
    env: dict[str, Text] = {}
    workers: int = Field(8, ge=1, le=256)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"function": value} if isinstance(value, str) else value


class PythonTool(Adapter[PythonSettings]):
    Settings = PythonSettings
    times_itself = True

    def __init__(self, settings: PythonSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.keyed = settings.keyed
        module = settings.function.rpartition(":")[0]
        self._runner = Runner(setup, module, settings.env, settings.workers)

    async def open(self) -> None:
        if self.parameters is None:
            described = await self._runner.describe(self.settings.function)
            self.description, self.parameters = described["description"], described["parameters"]

    def outdated(self) -> bool:
        return self._runner.edited()

    async def act(self, args: Args, attempt: Attempt, session: None) -> Any:
        return await self._runner.call(self.settings.function, args, attempt, self.setup.timeout)

    async def query(self, args: Args, attempt: Attempt, session: None) -> tuple[Any] | None:
        if not self.settings.landed:
            return None
        found = await self._runner.call(self.settings.landed, args, attempt, self.setup.timeout)
        return None if found is None or found is False else (found,)
