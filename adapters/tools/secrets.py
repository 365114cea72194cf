"""Keeps a tool's secrets out of what it returns, even where the target echoes them."""

import html
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import msgspec

from reachbus.config.site import VARIABLE

HIDDEN = "[secret]"
SHORTEST = 6  # anything shorter turns up in honest results by chance
_TOKEN_LIKE = 16
_TELLING = ("authorization", "key", "token", "secret", "password")  # endings of names
_WORDS = re.compile(r"([a-z]{1,12}\d?[-_.])+[a-z]{1,12}\d?")


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._fixed = set(values)
        self._passing: deque[str] = deque(maxlen=256)
        self._index()

    def add(self, *values: str) -> None:
        self._fixed.update(values)
        self._index()

    def learn(self, values: Iterable[str]) -> None:
        """Add tokens of a session. Only the latest are kept, since sessions come and go."""
        if new := [value for value in values if value not in self._passing]:
            self._passing.extend(new)
            self._index()

    def _index(self) -> None:
        forms = {
            form
            for value in (*self._fixed, *self._passing)
            if len(value) >= SHORTEST
            for form in _forms(value)
        }
        self._forms = sorted(forms, key=len, reverse=True)
        self._in_json = [msgspec.json.encode(form)[1:-1] for form in forms]

    @property
    def forms(self) -> list[str]:
        return self._forms

    def within(self, encoded: bytes) -> bool:
        """Whether JSON that msgspec wrote holds a secret."""
        return bool(self._in_json) and any(form in encoded for form in self._in_json)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, HIDDEN)
        return text

    def data(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form.encode(), HIDDEN.encode())
        return data

    def value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.value(key): self.value(item) for key, item in value.items()}
            case list():
                return [self.value(item) for item in value]
            case int() if str(value) in self._forms:
                return HIDDEN
        return value

    def excerpt(self, text: str, length: int = 400) -> str:
        """One short, printable line. Secrets go first, so that the cut leaves no half of one."""
        line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", self.text(text)[: length * 8]).strip()
        return line if len(line) <= length else line[: length - 1] + "…"


def _forms(value: str) -> set[str]:
    """As it is, and as a URL, JSON or a page would write it."""
    in_json = {json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False)}
    in_url = {quote(value, safe=""), quote(value), quote_plus(value)}
    slashes = {form.replace("/", r"\/") for form in in_json}
    return {value, html.escape(value), *in_url, *in_json, *slashes}


def referred_to(section: Any, variables: Mapping[str, str]) -> Iterator[str]:
    """The secrets among the variables that a section names.

    A server's address or a folder is not one: results are full of links and paths that hold it.
    """
    text = msgspec.json.encode(section).decode()
    for match in VARIABLE.finditer(text):
        value = variables[match[1]]
        if value.startswith(("http://", "https://")):
            url = urlsplit(value)
            yield unquote(url.password or url.username or "")
            parts = [*url.path.split("/"), *(item for _, item in parse_qsl(url.query))]
            yield from query_secrets(value)
            yield from (p for p in parts if len(p) >= _TOKEN_LIKE and not _WORDS.fullmatch(p))
        elif value.startswith("/") and os.path.exists(value):  # noqa: PTH110 - never raises
            continue
        elif not (text.endswith("://", 0, match.start()) and text[match.end()] != "@"):
            yield value
            if "://" in value:  # a database's address, say
                yield unquote(urlsplit(value).password or "")
            elif value.startswith(("Bearer ", "Basic ")):
                yield value.partition(" ")[2]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """Credentials that were written out instead of coming from a variable."""
    return [
        text.rpartition(" ")[2] for name, text in headers.items() if name.lower().endswith(_TELLING)
    ]


def query_secrets(url: str) -> list[str]:
    """The values of parameters whose names say that they are credentials."""
    pairs = parse_qsl(urlsplit(url).query)
    return [text for name, text in pairs if name.lower().endswith(_TELLING) and "{" not in text]
