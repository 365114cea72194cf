"""Hiding sensitive fields before anything is hashed, indexed or exported.

Agents pass values from tool to tool and to each other, so a name that is sensitive for one tool is
hidden in every event. A hidden value is also removed where its trace later quotes it: in an error
message, a notification or a note.
"""

import json
import re
from collections import OrderedDict
from typing import Any

from reachbus.bus.events import Recorded
from reachbus.config.model import Config

HIDDEN = "[redacted]"
_SHORTEST_QUOTE = 4  # shorter values are sought only in error messages, as whole words
_LONGEST_QUOTE = 4096
_VALUES_PER_TRACE = 256
_REMEMBERED_CHARACTERS = 1 << 20
# The product's own entries in `detail`, on which the tree and its timings depend.
_STRUCTURE = frozenset({"verb", "deliveries", "changes", "code", "sender"})


def sensitive_names(config: Config) -> frozenset[str]:
    marked = [name for tool in config.tools.values() for name in tool.sensitive]
    return frozenset(name.casefold() for name in marked + config.audit.redact)


class Redactor:
    def __init__(self) -> None:
        self._names: frozenset[str] = frozenset()
        self._hint = re.compile("")
        self._values: OrderedDict[str, set[str]] = OrderedDict()  # by trace, oldest first
        self._remembered = 0

    def redact(self, events: list[Recorded], names: frozenset[str]) -> None:
        if not names:
            return
        # `card.number` hides a field of that very name, and `number` at any depth.
        names |= {name.rpartition(".")[2] for name in names}
        if names != self._names:
            self._names = names
            # A name may be spelled with escapes.
            self._hint = re.compile("|".join([*map(re.escape, names), r"\\[u/]"]))
        suspect = self._hint.search
        for event in events:
            text = f"{event.body} {event.result} {event.detail}".casefold()
            if event.trace_id in self._values or suspect(text):
                self._redact(event)

    def _redact(self, event: Recorded) -> None:
        found: set[str] = set()
        body, result = (
            self._hide_in_json(event.body, found),
            self._hide_in_json(event.result, found),
        )
        detail = event.detail or {}
        free = self._hide({k: v for k, v in detail.items() if k not in _STRUCTURE}, found)
        # Longest first, in case one holds another.
        known = sorted(self._remember(event.trace_id, found), key=len, reverse=True)
        values = [value for value in known if len(value) >= _SHORTEST_QUOTE]
        if (short := known[len(values) :]) and isinstance(free.get("message"), str):
            words = "|".join(map(re.escape, short))
            free["message"] = re.sub(rf"(?a)(?<!\w)(?:{words})(?!\w)", HIDDEN, free["message"])
        event.body, event.result = _unquote_in_json(body, values), _unquote_in_json(result, values)
        event.detail = (detail | _unquote(free, values)) or None

    def _hide_in_json(self, text: str | None, found: set[str]) -> str | None:
        if text is None or not self._hint.search(text.casefold()):
            return text
        try:
            # Written anew even if nothing changed: a repeated key may have shadowed a field.
            return _dump(self._hide(json.loads(text), found))
        except (ValueError, RecursionError):
            return _dump(HIDDEN)  # it may hold such a field, and we cannot tell where

    def _hide(self, value: Any, found: set[str]) -> Any:
        if isinstance(value, list):
            return [self._hide(item, found) for item in value]
        if isinstance(value, dict):
            hidden = {}
            for key, item in value.items():
                if str(key).casefold() in self._names:
                    _collect(item, found)
                    hidden[key] = HIDDEN
                else:
                    hidden[key] = self._hide(item, found)
            return hidden
        if isinstance(value, str) and self._hint.search(value.casefold()):
            return self._hide_in_text(value, found)
        return value

    def _hide_in_text(self, text: str, found: set[str]) -> str:
        """Text that quotes JSON, whole or cut short, as an error from a tool does."""
        names = "|".join(map(re.escape, self._names))
        parts, position = [], 0
        for match in re.finditer(rf'"(?:{names})"\s*:\s*', text, re.IGNORECASE):
            if match.start() < position:
                continue
            parts += [text[position : match.end()], _dump(HIDDEN)]
            try:
                value, position = json.JSONDecoder().raw_decode(text, match.end())
                _collect(value, found)
            except (ValueError, RecursionError):
                position = len(text)
        return "".join(parts) + text[position:]

    def _remember(self, trace_id: str | None, found: set[str]) -> set[str]:
        known = self._values.pop(trace_id or "", set())
        new = sorted(found - known - {HIDDEN}, key=len, reverse=True)[
            : _VALUES_PER_TRACE - len(known)
        ]
        known.update(new)
        if trace_id and known:
            self._values[trace_id] = known
            self._remembered += sum(map(len, new))
            while self._remembered > _REMEMBERED_CHARACTERS:
                self._remembered -= sum(map(len, self._values.popitem(last=False)[1]))
        return known


def _dump(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace").decode()  # half a surrogate pair stays escaped


def _collect(value: Any, found: set[str]) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _collect(item, found)
    elif type(value) in (str, int, float) and 0 < len(str(value)) <= _LONGEST_QUOTE:
        found.add(str(value))


def _unquote(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, list):
        return [_unquote(item, secrets) for item in value]
    if isinstance(value, dict):
        return {_unquote(key, secrets): _unquote(item, secrets) for key, item in value.items()}
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, HIDDEN)
    elif type(value) in (int, float) and str(value) in secrets:
        return HIDDEN
    return value


def _unquote_in_json(text: str | None, secrets: list[str]) -> str | None:
    if text is None or not secrets or not ("\\" in text or any(s in text for s in secrets)):
        return text
    try:
        return _dump(_unquote(json.loads(text), secrets))
    except (ValueError, RecursionError):
        return str(_unquote(text, secrets))
