"""The kinds of tool that are installed, and whether a definition is right for its kind."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import jmespath
from pydantic import BaseModel, ValidationError

from reachbus.adapters.tools.adapter import Adapter
from reachbus.adapters.tools.schema import compile_schema
from reachbus.config.site import VARIABLE, resolve
from reachbus.config.tools import Tool


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="reachbus.tools")}


def kinds() -> list[str]:
    return sorted(_entry_points())


@cache
def _load(kind: str) -> type[Adapter[Any]]:
    loaded: type[Adapter[Any]] = _entry_points()[kind].load()
    return loaded


def adapter_class(name: str, tool: Tool) -> type[Adapter[Any]]:
    keys = list(tool.model_extra or ())
    for key in keys:
        if key not in _entry_points():
            close = get_close_matches(key, [*kinds(), *Tool.model_fields], 1)
            advice = f"did you mean `{close[0]}`?" if close else f"kinds are {', '.join(kinds())}"
            raise ValueError(f"`{key}` is neither a field nor a kind of tool; {advice}")
    if not keys:
        raise ValueError(f"{name} needs one of these sections: {', '.join(kinds())}")
    if len(keys) > 1:
        raise ValueError(f"{name} has both `{keys[0]}` and `{keys[1]}`; a tool is of one kind")
    return _load(keys[0])


def check_tool(name: str, tool: Tool, variables: Mapping[str, str] | None) -> None:
    """Raise ValidationError (relative to the kind's section) or ValueError for a mistake.

    Without `variables`, text that refers to one is taken on trust.
    """
    model = adapter_class(name, tool).Settings
    if variables is None:
        _check_unresolved(model, tool.settings)
    else:
        model.model_validate(resolve(tool.settings, variables))
    if tool.parameters is not None:
        compile_schema(tool.parameters)
    if tool.pick is not None:
        try:
            jmespath.compile(tool.pick)
        except ValueError as error:
            raise ValueError(f"`pick` is not a JMESPath expression: {error}") from None


def _check_unresolved(model: type[BaseModel], section: Any) -> None:
    try:
        model.model_validate(section)
    except ValidationError as error:
        certain: list[Any] = [
            problem
            for problem in error.errors()
            if problem["type"] == "extra_forbidden"
            or not (isinstance(problem["input"], str) and VARIABLE.search(problem["input"]))
        ]
        if certain:
            raise ValidationError.from_exception_data(
                error.title, certain, hide_input=True
            ) from None
