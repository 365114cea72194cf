"""Writes a value into a path, query, header or form, in the styles that OpenAPI names."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from reachbus.adapters.tools.fields import as_text
from reachbus.adapters.tools.http.settings import Place

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


def escaped(value: Any) -> str:
    plain = as_text(value)
    return plain if plain.isalnum() and plain.isascii() else quote(plain, safe="")


def _parts(value: Any, explode: bool, write: Callable[[Any], str]) -> list[str]:
    if isinstance(value, dict):
        between = "=" if explode else ","
        return [f"{write(key)}{between}{write(item)}" for key, item in value.items()]
    return [write(item) for item in value] if isinstance(value, list) else [write(value)]


def inline(name: str, value: Any, place: Place, write: Callable[[Any], str]) -> str:
    """For a path or a header."""
    if place.style == "json":
        return write(msgspec.json.encode(value).decode())
    parts = _parts(value, bool(place.explode), write)
    if place.style == "label":
        return "." + ("." if place.explode else ",").join(parts)
    if place.style != "matrix":
        return ",".join(parts)
    if not place.explode:
        return f";{name}={','.join(parts)}"
    return "".join(f";{part}" if isinstance(value, dict) else f";{name}={part}" for part in parts)


def pairs(name: str, value: Any, place: Place) -> Iterator[tuple[str, str]]:
    """Escaped names and values for a query, a cookie or a form. Null is left out."""
    if value is None:
        return
    if place.style == "json":
        yield escaped(name), escaped(msgspec.json.encode(value).decode())
    elif not isinstance(value, list | dict):
        yield escaped(name), escaped(value)
    elif place.style == "deepObject":
        yield from _nested(name, value)
    elif place.explode is False or (place.explode is None and place.style in _DELIMITERS):
        delimiter = _DELIMITERS.get(place.style or "", ",")
        items = value if isinstance(value, list) else [x for pair in value.items() for x in pair]
        yield escaped(name), delimiter.join(map(escaped, items))
    elif isinstance(value, list):
        yield from ((escaped(name), escaped(item)) for item in value)
    elif place.style:
        yield from ((escaped(key), escaped(item)) for key, item in value.items())
    else:  # with no style asked for, an object's keys stay under its own name
        yield from _nested(name, value)


def _nested(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nested(f"{name}[{key}]", item)
    elif value is not None:
        yield escaped(name), escaped(value)
