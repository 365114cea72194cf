"""A tool's JSON Schema, and its parts one by one."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

Schema = dict[str, Any] | bool
_BASE = "urn:reach:parameters"
# Keywords that judge a value without looking into what it holds.
_OWN_RULES = {"type", "enum", "const", "pattern", "multipleOf", "minimum", "maximum", "required"}
_OWN_RULES |= {"exclusiveMinimum", "exclusiveMaximum", "uniqueItems", "dependentRequired"}
_OWN_RULES |= {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")}


def compile_schema(schema: Schema, registry: Any = None) -> Any:
    """Raises ValueError for a schema that is malformed or refers to anything outside itself."""
    try:
        return jsonschema_rs.validator_for(
            schema, registry=registry, offline=True, validate_formats=False, mask="the value"
        )
    except jsonschema_rs.ValidationError as error:
        place = f" at {'.'.join(map(str, error.instance_path))}" if error.instance_path else ""
        problem = error.message.replace("the value", repr(error.instance)[:120], 1)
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


class Part:
    """The schema at one place within a whole. Each is compiled when it is first needed."""

    def __init__(self, schema: Schema, root: "Part | None" = None, pointer: str = "") -> None:
        self.schema = schema
        self.keywords: dict[str, Any] = schema if isinstance(schema, dict) else {}
        self._root = root or self
        self._pointer = pointer
        self._below: dict[str | int, Part] = {}

    def at(self, *steps: str | int) -> "Part":
        part = self
        for step in steps:
            if step not in part._below:
                token = quote(str(step).replace("~", "~0").replace("/", "~1"), safe="$")
                holder: Any = part.schema
                inner = holder[int(step) if isinstance(holder, list) else step]
                part._below[step] = Part(inner, self._root, f"{part._pointer}/{token}")
            part = part._below[step]
        return part

    def each(self, keyword: str) -> list["Part"]:
        return [self.at(keyword, index) for index in range(len(self.keywords.get(keyword, ())))]

    @cached_property
    def _registry(self) -> Any:
        return jsonschema_rs.Registry([(_BASE, self.schema)])

    @cached_property
    def validator(self) -> Any:
        if self is self._root:
            return compile_schema(self.schema)
        return compile_schema({"$ref": f"{_BASE}#{self._pointer}"}, self._root._registry)

    @cached_property
    def own_rules(self) -> Any:
        """A validator whose errors are few and cheap, since it never descends."""
        rules = {key: value for key, value in self.keywords.items() if key in _OWN_RULES}
        dialect = {key: value for key, value in self._root.keywords.items() if key == "$schema"}
        return compile_schema(self.schema and dialect | rules)

    @cached_property
    def _referred(self) -> list["Part"]:
        if not (reference := self.keywords.get("$ref", "")).startswith("#"):
            return []
        steps = [s.replace("~1", "/").replace("~0", "~") for s in unquote(reference).split("/")]
        try:
            return [self._root.at(*steps[1:])] if steps[0] == "#" else []
        except (LookupError, TypeError, ValueError):  # it is relative to an inner $id
            return []

    def together(self, value: Any, *, possibly: bool = False) -> list["Part"]:
        """This part and all that apply to `value` with it; with `possibly`, alternatives too."""
        parts = [self]
        for part in parts:
            more = [*part._referred, *part.each("allOf")]
            if possibly:
                more += [*part.each("anyOf"), *part.each("oneOf")]
            if "if" in part.keywords:
                branch = "then" if part.at("if").validator.is_valid(value) else "else"
                more += [part.at(branch)] if branch in part.keywords else []
            for name in part.keywords.get("dependentSchemas", ()) if type(value) is dict else ():
                more += [part.at("dependentSchemas", name)] if name in value else []
            parts.extend(other for other in more if other not in parts)
        return parts

    def for_field(self, name: str) -> Iterator["Part"]:
        """The parts that declare a field, by its name or by a pattern."""
        if name in self.keywords.get("properties", ()):
            yield self.at("properties", name)
        for pattern in self.keywords.get("patternProperties", ()):
            if self._matcher(pattern).is_valid(name):
                yield self.at("patternProperties", pattern)

    def _matcher(self, pattern: str) -> Any:
        if (key := f"/{pattern}") not in self._below:
            self._below[key] = Part({"pattern": pattern})
        return self._below[key].validator

    def for_item(self, index: int) -> "Part | None":
        first, rest = "prefixItems", "items"
        if isinstance(self.keywords.get("items"), list):  # before draft 2020-12
            first, rest = "items", "additionalItems"
        if index < len(self.keywords.get(first, ())):
            return self.at(first, index)
        return self.at(rest) if rest in self.keywords else None
