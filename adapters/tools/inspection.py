"""Finds what is wrong with invalid arguments, and mends what can only have meant one thing.

Two slips are mended: text that is the JSON of the wanted type, and a missing required field for
which the schema has a default.

We walk the value ourselves, and ask the library only whether a part is valid. Its own list of
errors is made all at once: seconds for a long array, and exponential under a recursive `anyOf`.
"""

import json
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from reachbus.adapters.tools.schema import Part
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body

Path = tuple[str | int, ...]
ENOUGH = 6  # problems
_PROCESSOR_SECONDS = 0.25
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_OTHER_RULES = ("not", "oneOf", "contains", "propertyNames", "unevaluatedItems", "dependencies")
_FIELD_RULES = {"properties", "patternProperties", "additionalProperties"}
NOTHING: Any = object()


class Problem(NamedTuple):
    path: Path
    rule: str
    text: str
    value: Any = NOTHING


@dataclass
class Findings:
    value: Any  # as mended; the original is never changed
    mended: dict[Path, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def take(self, other: "Findings") -> Any:
        self.mended |= other.mended
        self.problems += other.problems
        return other.value


class _TooMuch(Exception):
    pass


def inspect(schema: Part, value: Any, *, mend: bool) -> Findings:
    try:
        return _Walk(mend).visit(schema, value, ())
    except (_TooMuch, RecursionError):
        text = "have too many faults to repair or list; give each value its declared type"
        return Findings(value, problems=[Problem((), "type", text)])


class _Walk:
    def __init__(self, mend: bool) -> None:
        self._mend = mend
        self._seen: dict[tuple[Part, Path, int], tuple[Any, Findings]] = {}
        self._deadline = time.thread_time() + _PROCESSOR_SECONDS

    def visit(self, part: Part, value: Any, path: Path) -> Findings:
        if part.validator.is_valid(value):
            return Findings(value)
        if time.thread_time() > self._deadline:
            raise _TooMuch
        if (key := (part, path, id(value))) not in self._seen:
            self._seen[key] = value, self._examine(part, value, path)
        return self._seen[key][1]

    def _examine(self, part: Part, value: Any, path: Path) -> Findings:
        found, parts = Findings(value), part.together(value)
        if self._mend and path and isinstance(value, str) and (read := _read(value, parts)):
            found.mended[path] = f"text read as {_TYPES[type(read[0])]}"
            found.value = found.take(self.visit(part, read[0], path))
            return found
        if self._mend and isinstance(value, dict):
            for name, default in _defaults(value, parts):
                found.value = {**found.value, name: deepcopy(default)}
                found.mended[*path, name] = "filled in with its default"
        for each in parts:
            self._descend(each, found, path)
        for each in parts:
            for rule in ("anyOf", "oneOf"):
                self._choose(each.each(rule), rule, found, path)
        own = [problem for each in parts for problem in _own_problems(each, found.value, path)]
        found.problems[:0] = own
        if found.problems or part.validator.is_valid(found.value):
            return found
        if found.mended and found.value is not value:  # a repair can bring another `if` into play
            found.value = found.take(self.visit(part, found.value, path))
        else:
            found.problems += _other_problems(part, parts, value, path)
        return found

    def _descend(self, part: Part, found: Findings, path: Path) -> None:
        value, changes = found.value, {}
        for step, inner in _inner_parts(part, value):
            if len(found.problems) >= ENOUGH:
                break
            item = value[step]
            if inner.validator.is_valid(item):
                continue
            if inner.schema is False and isinstance(step, str):
                found.problems.append(_undeclared((*path, step), "additionalProperties"))
            elif (new := found.take(self.visit(inner, item, (*path, step)))) is not item:
                changes[step] = new
        if changes:
            found.value = value.copy()
            for step, new in changes.items():
                found.value[step] = new

    def _choose(self, branches: list[Part], rule: str, found: Findings, path: Path) -> None:
        if not branches or any(branch.validator.is_valid(found.value) for branch in branches):
            return
        tried = [self.visit(branch, found.value, path) for branch in branches]
        if mended := [each for each in tried if not each.problems]:
            if all(each.value == mended[0].value for each in mended):
                found.value = found.take(mended[0])
            else:
                text = "it fits none of the allowed forms, and is near to several"
                found.problems.append(Problem(path, rule, text, found.value))
            return

        def is_other_type(each: Findings) -> bool:
            return (each.problems[0].path, each.problems[0].rule) == (path, "type")

        def distance(each: Findings) -> tuple[int, int]:
            tags = (
                p.rule in ("const", "enum") and len(p.path) <= len(path) + 1 for p in each.problems
            )
            return sum(tags), len(each.problems)

        if near := [each for each in tried if not is_other_type(each)]:
            found.problems += min(near, key=distance).problems[:ENOUGH]
        else:
            texts = dict.fromkeys(each.problems[0].text for each in tried)
            found.problems.append(Problem(path, "type", ", and ".join(texts), found.value))


def _inner_parts(part: Part, value: Any) -> Iterator[tuple[Any, Part]]:
    if isinstance(value, list):
        for index in range(len(value)):
            if not (inner := part.for_item(index)):
                break
            yield index, inner
    elif isinstance(value, dict) and part.keywords.keys() & _FIELD_RULES:
        others = (
            [part.at("additionalProperties")] if "additionalProperties" in part.keywords else []
        )
        for name in value:
            yield from ((name, inner) for inner in list(part.for_field(name)) or others)


def _own_problems(part: Part, value: Any, path: Path) -> Iterator[Problem]:
    for error in part.own_rules.iter_errors(value):
        rule, text = error.kind.name, error.message[:300]
        if rule == "required":
            yield Problem((*path, error.kind.property), rule, "is missing")
            continue
        if rule == "enum":  # the library names only the first few
            text = (
                f"the value is not one of {msgspec.json.encode(error.kind.options).decode():.600}"
            )
        yield Problem(path, rule, text, value)


def _other_problems(part: Part, parts: list[Part], value: Any, path: Path) -> list[Problem]:
    rules = {keyword for each in parts for keyword in each.keywords}
    if "unevaluatedProperties" in rules and isinstance(value, dict):
        possible = part.together(value, possibly=True)
        unknown = (name for name in value if not any(any(p.for_field(name)) for p in possible))
        paths = [(*path, name) for name in islice(unknown, ENOUGH)]
        if paths:
            return [_undeclared(each, "unevaluatedProperties") for each in paths]
    rule = " or ".join(rule for rule in _OTHER_RULES if rule in rules) or "schema"
    return [Problem(path, rule, "the value does not fit the schema", value)]


def _undeclared(path: Path, rule: str) -> Problem:
    return Problem(path, rule, "is not a declared argument")


def _defaults(value: dict[str, Any], parts: list[Part]) -> Iterator[tuple[str, Any]]:
    required = (name for part in parts for name in part.keywords.get("required", ()))
    for name in dict.fromkeys(name for name in required if name not in value):
        fields = (inner for part in parts for inner in part.for_field(name))
        about = (each.keywords for inner in fields for each in inner.together(None))
        offered = [keywords["default"] for keywords in about if "default" in keywords]
        if offered and all(default == offered[0] for default in offered):
            yield name, offered[0]


def _read(text: str, parts: list[Part]) -> tuple[Any] | None:
    """The value whose JSON this is, if text is not allowed here and that value's type is."""
    types = (part.keywords["type"] for part in parts if "type" in part.keywords)
    allowed = [{each} if isinstance(each, str) else set(each) for each in types]
    if all("string" in names for names in allowed):
        return None
    try:
        check_body(text.encode())
        value = msgspec.json.decode(text)
        if "{" in text:
            json.loads(text, object_pairs_hook=_refuse_repeats)
    except (ValueError, ReachError):
        return None
    if isinstance(value, float) and Decimal(repr(value)) != Decimal(text):
        return None  # digits would be lost
    fits = {_TYPES.get(type(value)), "number" if type(value) is int else None}
    return (value,) if all(names & fits for names in allowed) else None


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
