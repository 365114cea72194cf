"""Finds JSON in a model's text, and mends its spelling. It never supplies or guesses a value."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from reachbus.bus.limits import MAX_BODY, MAX_DEPTH

# A brace before a key, or before the text's end. Other braces are prose.
_OPENING = re.compile(r"""(?:\[\s*+)?\{\s*+(?:["']|\w++\s*+(?::|\Z)|/[/*]|\Z)""")
_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<comment>//[^\n]*+|/\*.*?\*/)
      | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<key>[^\W\d]\w*+(?=\s*+:))
      | (?P<mark>[][{}:,])
      | (?P<word>(?!/\*)[^][{}:,"'\s]++)
    )""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""\\.|\"""", re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


class ParseError(ValueError):
    """The message is worded for the model that wrote the output."""


class Found(NamedTuple):
    value: Any
    repairs: list[str]


def cut_off() -> ParseError:
    return ParseError("The output was cut off before its end. Write it again, shorter.")


def without_thoughts(text: str) -> str:
    """A reasoning model may try calls out before it settles on one."""
    return _THOUGHTS.sub("", text).strip()


def find_json(text: str) -> Iterator[Found]:
    """Each outermost object, or list of objects."""
    if len(text) > MAX_BODY:
        raise ParseError(f"The output is longer than {MAX_BODY:,} characters.")
    position = 0
    while opening := _OPENING.search(text, position):
        found, position = _read(text, opening.start())
        yield found


def _read(text: str, position: int) -> tuple[Found, int]:
    pieces: list[str] = []
    repairs: dict[str, None] = {}
    depth = 0
    while depth or not pieces:
        if not (token := _TOKEN.match(text, position)):
            raise cut_off()
        position, kind = token.end(), token.lastgroup or ""
        piece, repair = _respelled(kind, token[kind])
        if kind == "mark":
            depth += (piece in "[{") - (piece in "]}")
            if depth > MAX_DEPTH:
                raise ParseError(f"The JSON is nested more than {MAX_DEPTH} levels deep.")
            if piece in "]}" and pieces[-1] == "," and pieces[-2] not in ("[", "{", ","):
                pieces[-1], repair = "", "a trailing comma"
        if repair:
            repairs[repair] = None
        if piece:
            pieces.append(piece)
    try:
        value = json.loads(" ".join(pieces), strict=False, object_pairs_hook=_without_repeats)
        # What cannot travel is refused here: NaN, an infinity, half a surrogate pair.
        msgspec.json.decode(json.dumps(value))
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error)
        raise ParseError(f"The JSON is malformed: {cause}.") from None
    return Found(value, list(repairs)), position


def _respelled(kind: str, piece: str) -> tuple[str, str | None]:
    if kind == "comment":
        return "", "a comment"
    if kind == "key":
        return f'"{piece}"', "a key without quotes"
    if kind == "word" and piece in _PYTHON_WORDS:
        return _PYTHON_WORDS[piece], "Python's spelling"
    if kind == "text" and piece[0] == "'":
        inner = _QUOTING.sub(lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), piece[1:-1])
        return f'"{inner}"', "single quotes"
    return piece, None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields
