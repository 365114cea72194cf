"""Checks arguments against a tool's JSON Schema, and says what is wrong in a model's terms."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from reachbus.adapters.tools.repair import dotted, repair
from reachbus.bus.errors import ReachError

Schema = dict[str, Any] | bool
_REPORTED = 5


def compile_schema(schema: Schema) -> Any:
    """Raises ValueError for a schema that is malformed or refers to anything outside itself."""
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, mask="the value"
        )
    except ValidationError as error:
        place = f" at {dotted(error.instance_path)}" if error.instance_path else ""
        problem = error.message.replace("the value", _shown(error.instance, ()), 1)
        raise ValueError(f"`parameters` is not a valid JSON Schema{place}: {problem}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"`parameters` is not a valid JSON Schema: {error}") from None


def closed(schema: Schema, also: Iterable[str]) -> Schema:
    """The same schema, but refusing arguments that it does not declare."""
    if not isinstance(schema, dict):
        return schema
    shut = {
        key: value
        for key, value in schema.items()
        if not (key in ("additionalProperties", "unevaluatedProperties") and value in (True, {}))
    }
    named = dict.fromkeys([*also, *schema.get("required", ())], True)
    shut["properties"] = named | schema.get("properties", {})
    old_draft = "draft-0" in schema.get("$schema", "")
    shut.setdefault("additionalProperties" if old_draft else "unevaluatedProperties", False)
    return shut


class Checker:
    def __init__(self, schema: Schema, *, repairs: bool, sensitive: Collection[str] = ()) -> None:
        self._schema = schema
        self._validator = compile_schema(schema)
        self._repairs = repairs
        self._sensitive = sensitive

    def __call__(self, args: Any) -> tuple[Any, list[str]]:
        """The arguments themselves if valid, else a repaired copy and what was fixed."""
        if self._validator.is_valid(args):
            return args, []
        if self._repairs:
            args, fixed = repair(args, self._validator, self._schema)
            if self._validator.is_valid(args):
                return args, fixed
        errors = list(islice(self._validator.iter_errors(args), _REPORTED + 1))
        lines = [self._explain(error) for error in errors[:_REPORTED]]
        more = "; and more" if len(errors) > _REPORTED else ""
        raise ReachError("invalid", "; ".join(lines) + more)

    def _explain(self, error: ValidationError) -> str:
        path, kind = error.instance_path, error.kind
        match kind:
            case Kind.Required(name):
                return f"{dotted([*path, name])} is missing (rule: required)"
            case Kind.AdditionalProperties(names) | Kind.UnevaluatedProperties(names):
                fields = ", ".join(dotted([*path, name[:80]]) for name in names[:_REPORTED])
                return f"{fields}: not a declared argument (rule: {kind.name})"
            case Kind.AnyOf(branches) | Kind.OneOfNotValid(branches) if all(branches):
                # A branch of the wrong type altogether is seldom the one that was meant.
                near = [
                    branch
                    for branch in branches
                    if branch[0].kind.name != "type" or branch[0].instance_path != path
                ]
                options = sorted(near or branches, key=len)[: 1 if near else 3]
                return ", or ".join(self._explain(branch[0]) for branch in options)
            case Kind.Enum(options):
                problem = f"the value is not one of {_shown(options, (), 600)}"
            case _:
                problem = error.message[:300]
        got = shown(path, error.instance, self._sensitive)
        return f"{dotted(path)}: {problem} (rule: {kind.name}; got {got})"


def shown(path: Sequence[str | int], value: Any, sensitive: Collection[str]) -> str:
    """A value for an error message, without what the tool calls sensitive."""
    names = {name.rpartition(".")[2].lower() for name in sensitive}
    if any(str(step).lower() in names for step in path):
        return "a hidden value"
    if isinstance(value, str) and any(name in value.lower() for name in names):
        return "a hidden value"  # JSON text that holds such a field
    return _shown(value, names)


def _shown(value: Any, hidden: Collection[str], length: int = 120) -> str:
    text = msgspec.json.encode(_without(value, hidden) if hidden else value).decode()
    return text if len(text) <= length else text[: length - 1] + "…"


def _without(value: Any, hidden: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {k: "…" if k.lower() in hidden else _without(v, hidden) for k, v in value.items()}
    return [_without(item, hidden) for item in value] if isinstance(value, list) else value
