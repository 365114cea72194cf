"""YAML text as JSON-like data that remembers its lines.

libyaml parses; we assemble its events, so that nesting and aliases are bounded before they cost
anything. Plain values follow YAML 1.2: `no`, `on`, `09:30` and dates stay text, and so do all keys.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

MAX_NESTING = 100
MAX_EXPANDED = 32 << 20  # roughly the bytes of the whole as JSON, with every alias written out

Location = Sequence[str | int]

_WORDS: dict[str, Any] = {"": None, "~": None} | {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
# A leading zero marks a code or a phone number, not a quantity.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
# From web pages and Chinese keyboards: in the indentation, after a key's colon, or in its place.
_ODD_SPACE = re.compile(r"^ *(?:[\w.-]+(?::[\xa0\u3000]|\uff1a)|[\xa0\u3000])", re.MULTILINE)


class SyntaxProblem(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Document:
    def __init__(self, content: bytes) -> None:
        self._lines: dict[int, dict[Any, int]] = {}  # by the identity of a mapping or list
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size, depth
        self._size = self._deepest = 0
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise SyntaxProblem(line, "this is not UTF-8 text; save the file as UTF-8") from None
        self._events = yaml.parse(text, yaml.CSafeLoader)
        try:
            self.data = self._read_only_document()
        except yaml.MarkedYAMLError as error:
            raise _explain(error, text) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise SyntaxProblem(line, f"{error.reason}; save the file as UTF-8 text") from None

    def locate(self, location: Location) -> tuple[int, list[str | int]]:
        """The line of a value, and those steps of `location` that are really in the file."""
        value, line, found = self.data, 1, []
        for step in location:
            if step in (lines := self._lines.get(id(value), {})):
                line, value = lines[step], value[step]
                found.append(step)
        return line, found

    def _read_only_document(self) -> Any:
        data, seen = None, False
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._read(next(self._events), 0)
                if seen and value is not None:
                    raise SyntaxProblem(_line(event), "a second document begins; remove the `---`")
                if value is not None:
                    data, seen = value, True
        return data

    def _read(self, event: Any, depth: int) -> Any:
        size_before, deepest_before, self._deepest = self._size, self._deepest, depth
        self._size += 4
        value: Any
        if depth > MAX_NESTING:
            value = None
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SyntaxProblem(
                    _line(event), f"*{event.anchor} refers to no anchor above; put a glob in quotes"
                )
            value, size, height = self._anchors[event.anchor]
            self._size += size
            self._deepest += height
        elif event.tag not in (None, "tag:yaml.org,2002:str"):
            raise SyntaxProblem(_line(event), f"tags are not supported; quote or drop {event.tag}")
        elif isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _plain(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._read_list(depth + 1)
        else:
            value = self._read_mapping(depth + 1)
        if self._deepest > MAX_NESTING:
            raise SyntaxProblem(_line(event), f"this is nested more than {MAX_NESTING} levels deep")
        if self._size > MAX_EXPANDED:
            raise SyntaxProblem(
                _line(event),
                f"with its aliases written out, the file is over {MAX_EXPANDED:,} bytes",
            )
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._size - size_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _read_list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            lines[len(items)] = _line(event)
            items.append(self._read(event, depth))
        return items

    def _read_mapping(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        lines: dict[str, int] = {}
        inherited: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise SyntaxProblem(_line(event), "a key must be text; quote a {placeholder}")
            key = event.value
            if key in lines:
                raise SyntaxProblem(
                    _line(event), f"`{key}` is already set on line {lines[key]}; keep only one"
                )
            self._size += len(key)
            lines[key] = _line(event)
            value = self._read(next(self._events), depth)
            if key == "<<" and event.implicit[0]:
                inherited = value if isinstance(value, list) else [value]
            else:
                fields[key] = value
        for base in inherited:
            if not isinstance(base, dict):
                raise SyntaxProblem(lines["<<"], "`<<` takes a mapping, or a list of them")
            fields, lines = base | fields, self._lines[id(base)] | lines
        self._lines[id(fields)] = {key: lines[key] for key in fields}
        return fields


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if not any(number.groups()):
        return int(text)
    return float(text) if math.isfinite(float(text)) else text


def _explain(error: yaml.MarkedYAMLError, text: str) -> SyntaxProblem:
    """The file's own text is never quoted: the line may hold a secret."""
    line = error.problem_mark.line if error.problem_mark else 0
    written = "".join(text.split("\n")[line : line + 1])
    message = f"{error.problem}"
    if error.context and error.context_mark:
        message += f" {error.context} that begins on line {error.context_mark.line + 1}"
    if "\t" in written:
        advice = "indent with spaces, not tabs"
    elif written.startswith("```"):
        advice = "remove the ``` lines that came along from Markdown"
    elif odd := _ODD_SPACE.search(
        text, 0, error.problem_mark.index + len(written) if error.problem_mark else 0
    ):
        place = text.count("\n", 0, odd.start()) + 1
        advice = f"line {place} has U+{ord(odd[0][-1]):04X}, where a plain space or colon belongs"
    elif "alias" in message:
        advice = 'put a glob in quotes, like "*"'
    elif "flow" in message and re.search(r"[$/=]\{", written):
        advice = "inside {...} or [...], put a value with ${VARIABLE} or {placeholder} in quotes"
    else:
        advice = "check the indentation, brackets and quotes"
    return SyntaxProblem(line + 1, f"{message}; {advice}")
