"""Checks arguments against a tool's JSON Schema, and says what is wrong in a model's terms."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from reachbus.adapters.tools.inspection import ENOUGH, NOTHING, Path, Problem, inspect
from reachbus.adapters.tools.schema import Part, Schema
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body

_MOST_NOTES = 50


class Checker:
    def __init__(self, schema: Schema, *, repairs: bool, sensitive: Collection[str] = ()) -> None:
        self._schema = Part(schema)
        self._is_valid = self._schema.validator.is_valid
        self._repairs = repairs
        self._sensitive = sensitive

    def __call__(self, args: Any) -> tuple[Any, list[str]]:
        """The arguments themselves if valid, else a repaired copy and what was fixed."""
        if self._is_valid(args):
            return args, []
        found = inspect(self._schema, args, mend=self._repairs)
        if found.problems:
            lines = list(dict.fromkeys(map(self._explain, found.problems[:ENOUGH])))
            lines[ENOUGH - 1 :] = ["and more"] if len(lines) == ENOUGH else []
            raise ReachError("invalid", "; ".join(lines))
        check_body(msgspec.json.encode(found.value))
        notes = [f"{_dotted(path)}: {note}" for path, note in found.mended.items()]
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more"]
        return found.value, notes

    def _explain(self, problem: Problem) -> str:
        path, rule, text, value = problem
        if value is NOTHING:
            return f"{_dotted(path)} {text} (rule: {rule})"
        return f"{_dotted(path)}: {text} (rule: {rule}; got {shown(path, value, self._sensitive)})"


def _dotted(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)
    return "".join(steps).removeprefix(".") or "the arguments"


def shown(path: Sequence[str | int], value: Any, sensitive: Collection[str]) -> str:
    """A value for an error message, without what the tool calls sensitive."""
    names = {name.rpartition(".")[2].lower() for name in sensitive}
    if any(str(step).lower() in names for step in path):
        return "a hidden value"
    if isinstance(value, str) and any(name in value.lower() for name in names):
        return "a hidden value"  # JSON text that holds such a field
    text = msgspec.json.encode(_without(value, names) if names else value).decode()
    return text if len(text) <= 120 else text[:119] + "…"


def _without(value: Any, hidden: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {k: "…" if k.lower() in hidden else _without(v, hidden) for k, v in value.items()}
    return [_without(item, hidden) for item in value] if isinstance(value, list) else value
