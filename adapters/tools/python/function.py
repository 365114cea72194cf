"""Loads a user's function, and reads its schema from its signature."""

import importlib
import importlib.util
import inspect
import sys
import typing
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import pydantic

from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.python import ToolContext


@cache
def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).resolve()
    sys.path.insert(0, str(path.parent))
    name = f"_tool_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Function:
    """A function and the schema of its signature, less the `given` parameters that lead it."""

    def __init__(self, name: str, given: int = 0) -> None:
        source, _, attribute = name.rpartition(":")
        self.file = _module(source).__file__
        self._function: Callable[..., Any] = getattr(_module(source), attribute)
        hints = typing.get_type_hints(self._function, include_extras=True)
        self._contexts = [key for key, hint in hints.items() if hint is ToolContext]
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        extra: typing.Literal["allow", "forbid"] = "forbid"
        for parameter in list(inspect.signature(self._function).parameters.values())[given:]:
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = "allow"
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"a tool's arguments go by name, and `{parameter}` cannot")
            elif parameter.name not in self._contexts:
                # Under an alias, a parameter may have any name, even `json` or `_id`.
                self._names[slot := f"argument{len(fields)}"] = parameter.name
                hint = hints.get(parameter.name, Any)
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[slot] = typing.Annotated[hint, pydantic.Field(alias=parameter.name)], default
        config = pydantic.ConfigDict(extra=extra, hide_input_in_errors=True)
        self._model = pydantic.create_model(attribute, __config__=config, **fields)

    def describe(self) -> dict[str, Any]:
        return {
            "description": inspect.getdoc(self._function) or "",
            "parameters": self._model.model_json_schema(),
            "file": self.file,
        }

    def __call__(self, args: dict[str, Any], context: ToolContext, *given: Any) -> Any:
        try:
            checked = self._model.model_validate_json(msgspec.json.encode(args))
        except pydantic.ValidationError as error:
            found = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise Refused("; ".join(found)) from None
        named = {name: getattr(checked, slot) for slot, name in self._names.items()}
        contexts = dict.fromkeys(self._contexts, context)
        return self._function(*given, **(checked.model_extra or {}) | named | contexts)


load = cache(Function)
