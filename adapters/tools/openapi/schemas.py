"""An OpenAPI document's schemas as plain JSON Schema 2020-12, for requests."""

import re
from collections import deque
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

from reachbus.adapters.tools.schema import compile_schema

FILE = "A reference to one of this task's files."
_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_ONE |= {"unevaluatedItems", "unevaluatedProperties"}
_SEVERAL = {"allOf", "anyOf", "oneOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas"}
_KEPT = {"description", "default", "const", "format", "multipleOf", "minimum", "maximum"}
_KEPT |= {"uniqueItems", "dependentRequired"}
_KEPT |= {
    m + what for m in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
}


class Unsupported(Exception):
    """Why an operation cannot be imported."""


class Schemas:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._names: dict[str, str] = {}  # reference -> its name under $defs
        self._taken: set[str] = set()
        self._converted: dict[str, tuple[Any, list[str], int]] = {}
        self.bad_patterns: set[str] = set()

    def resolved(self, node: Any) -> Any:
        """What a chain of `$ref` leads to."""
        for _ in range(32):
            if not isinstance(node, dict) or not isinstance(node.get("$ref"), str):
                return node
            target, siblings = self._target(node["$ref"]), {**node}
            del siblings["$ref"]
            node = target | siblings if siblings and isinstance(target, dict) else target
        raise Unsupported("a $ref leads only to itself")

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise Unsupported(f"{reference} is outside the document; bundle it into one file first")
        node: Any = self._document
        try:
            for step in unquote(reference[2:]).split("/"):
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            raise Unsupported(f"{reference} is not in the document") from None
        return node

    def convert(self, schema: Any, refers: list[str]) -> Any:
        """Adds the references that it meets to `refers`."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        out: dict[str, Any] = {}
        for key, value in schema.items():
            if key in _KEPT:
                if value is not None or key in ("default", "const"):
                    out[key] = value
            elif key == "type":
                named = [str(name) for name in (value if isinstance(value, list) else [value])]
                if _TYPES.issuperset(named):
                    out[key] = value
            elif key in _BY_NAME and isinstance(value, dict):
                out[key] = {name: self.convert(item, refers) for name, item in value.items()}
            elif isinstance(value, list) and value and (key in _SEVERAL or key == "items"):
                # A discriminator picks the branch, and the branches themselves often overlap.
                loose = key == "oneOf" and "discriminator" in schema and "anyOf" not in schema
                name = "anyOf" if loose else "prefixItems" if key == "items" else key
                out[name] = [self.convert(item, refers) for item in value]
            elif key in _ONE:
                out[key] = self.convert(value, refers)
            elif key == "$ref" and isinstance(value, str):
                refers.append(value)
                out[key] = f"#/$defs/{self._name(value)}"
            elif key == "enum" and isinstance(value, list):
                out[key] = value
            elif key == "required" and isinstance(value, list):
                out[key] = self._required(schema)
            elif key == "pattern":
                if _compiles(str(value)):
                    out[key] = str(value)
                else:
                    self.bad_patterns.add(str(value))
        return _modernised(schema, out)

    def _required(self, schema: dict[str, Any]) -> list[str]:
        """A field that only the server writes is required in replies alone."""
        fields = schema.get("properties") or {}
        return [
            name
            for name in dict.fromkeys(map(str, schema["required"]))
            if not (
                isinstance(field := self.resolved(fields.get(name)), dict) and field.get("readOnly")
            )
        ]

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            plain = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2]) or "schema"
            self._names[reference] = unused(plain, self._taken)
        return self._names[reference]

    def definitions(self, refers: list[str], budget: int) -> tuple[dict[str, Any], bool]:
        """`$defs` for these references, nearest first, and whether all fitted in `budget` bytes."""
        definitions: dict[str, Any] = {}
        waiting, whole = deque(refers), True
        while waiting:
            if (name := self._name(reference := waiting.popleft())) in definitions:
                continue
            if reference not in self._converted:
                self.resolved({"$ref": reference})
                further: list[str] = []
                made = self.convert(self._target(reference), further)
                self._converted[reference] = made, further, len(msgspec.json.encode(made))
            schema, further, size = self._converted[reference]
            if size > budget:
                definitions[name], whole = {}, False
            else:
                definitions[name], budget = schema, budget - size
                waiting += further
        return definitions, whole


def _modernised(schema: dict[str, Any], out: dict[str, Any]) -> dict[str, Any]:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if (value := schema.get(exclusive)) is True and bound in out:
            out[exclusive] = out.pop(bound)
        elif type(value) in (int, float):
            out[exclusive] = value
    if not (schema.get("nullable") is True or schema.get("x-nullable") is True):
        return out
    if out.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return {"anyOf": [out, {"type": "null"}]}
    if isinstance(out.get("type"), str) and out["type"] != "null":
        out["type"] = [out["type"], "null"]
    if None not in out.get("enum", [None]):
        out["enum"] = [*out["enum"], None]
    return out


@lru_cache(maxsize=4096)
def _compiles(pattern: str) -> bool:
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    return True


def unused(name: str, taken: set[str]) -> str:
    """`name`, numbered if it is taken. The choice is added to `taken`."""
    choice, number = name, 1
    while choice in taken:
        number += 1
        choice = f"{name}_{number}"
    taken.add(choice)
    return choice


def from_document(value: Any) -> Any:
    """A document must not be able to have the gateway's variables sent to its server."""
    if b"${" in msgspec.json.encode(value):
        raise Unsupported("it holds `${`, which would be read as one of your variables")
    return value
