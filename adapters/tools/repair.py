"""Mends the slips that models make in arguments, where only one thing can have been meant.

Only what the validator objects to is touched: text that is the JSON of the wanted type, and a
missing required field for which the schema has a default.
"""

import json
from collections.abc import Iterable, Sequence
from copy import deepcopy
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body

_ROUNDS = 8  # one repair can uncover the next: JSON text that holds "12"
_MOST = 1000  # in one round
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class _Fix(NamedTuple):
    path: list[str | int]
    value: Any
    note: str


def dotted(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)
    return "".join(steps).removeprefix(".") or "the arguments"


def repair(args: Any, validator: Any, schema: Any) -> tuple[Any, list[str]]:
    """A copy with every repair that can be made, and a note of each. Notes quote no values."""
    notes: dict[str, None] = {}
    for _ in range(_ROUNDS):
        errors = islice(validator.iter_errors(args), _MOST)
        fixes = [fix for error in errors for fix in _fixes(error, schema)]
        if not fixes:
            break
        if not notes:
            args = deepcopy(args)
        wanted: dict[str, Any] = {}
        for path, value, note in fixes:
            if wanted.setdefault(repr(path), value) != value:
                raise ReachError("invalid", f"{dotted(path)} is missing (rule: required)")
            _at(args, path[:-1])[path[-1]] = deepcopy(value)
            notes[f"{dotted(path)}: {note}"] = None
    if notes:
        check_body(msgspec.json.encode(args))
    return args, list(notes)


def _fixes(error: ValidationError, schema: Any) -> list[_Fix]:
    path = list(error.instance_path)
    match error.kind:
        case Kind.Type(types) if path and isinstance(error.instance, str):
            value = _parsed(error.instance)
            found = _TYPES.get(type(value))
            if found in types or (found == "integer" and "number" in types):
                return [_Fix(path, value, f"text read as {found}")]
        case Kind.Required(name):
            try:
                declared = _at(schema, [*error.schema_path[:-1], "properties", name])
                if "default" not in declared:
                    pointer = unquote(declared["$ref"]).removeprefix("#/").split("/")
                    declared = _at(schema, pointer)
                return [_Fix([*path, name], declared["default"], "filled in with its default")]
            except (LookupError, TypeError):
                pass
        case Kind.AnyOf(branches) | Kind.OneOfNotValid(branches):
            ways = [way for branch in branches if (way := _mend_all(branch, schema))]
            if ways and all(way == ways[0] for way in ways):
                return ways[0]
    return []


def _mend_all(errors: Iterable[ValidationError], schema: Any) -> list[_Fix]:
    each = [_fixes(error, schema) for error in errors]
    return [fix for fixes in each for fix in fixes] if all(each) else []


def _parsed(text: str) -> Any:
    try:
        check_body(text.encode())
        value = msgspec.json.decode(text)
        json.loads(text, object_pairs_hook=_refuse_repeats)
    except (ValueError, ReachError):
        return None
    if isinstance(value, float) and Decimal(repr(value)) != Decimal(text):
        return None  # digits would be lost
    return value


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")


def _at(value: Any, path: Iterable[str | int]) -> Any:
    for step in path:
        value = value[step]
    return value
