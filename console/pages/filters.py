"""Values as people read them."""

import json
import re
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

# What is invisible or reorders its neighbours could make an approver read something else.
_HIDDEN = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e"
    "\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_TONES = {
    "good": "succeeded done completed closed live won approved accepted relayed ended",
    "bad": "failed refused rejected open cut down dead_letter",
    "warn": "unknown awaiting_approval paused judging unverified alert expired missed",
    "busy": "pending running unfinished deciding collecting",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


def visible(value: Any) -> Any:
    """Applied to everything that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return "" if value is None else value


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _plain(value: Any) -> str:
    """Without JSON's escapes, so that words are found as the search found them."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_nested(item)}" for name, item in value.items())
    return ", ".join(map(_nested, value)) if isinstance(value, list) else _nested(value)


def _nested(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{_plain(value)}}}"
    if isinstance(value, list):
        return f"[{_plain(value)}]"
    return value if isinstance(value, str) else as_json(value)


def brief(value: Any, length: int = 160) -> str:
    return "" if value is None else cut(_plain(value), length)


def excerpt(event: dict[str, Any], query: str) -> Markup:
    """The part of an event's text around the first of the words, with all of them marked."""
    parts = (event.get("body"), event.get("result"), (event.get("detail") or {}).get("message"))
    text = " → ".join(_plain(part) for part in parts if part is not None)
    longest_first = sorted(query.split(), key=len, reverse=True)
    words = re.compile(f"({'|'.join(map(re.escape, longest_first))})", re.IGNORECASE)
    start = max(first.start() - 80, 0) if (first := words.search(text)) else 0
    pieces = map(visible, words.split("…" * bool(start) + cut(text[start:], 320)))
    mark = Markup("<mark>{}</mark>").format
    return Markup().join(mark(piece) if n % 2 else piece for n, piece in enumerate(pieces))


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def from_now(seconds: float) -> str:
    return duration(max(seconds - time.time(), 1))


def when(moment: float | str) -> Markup:
    """In UTC; the page's script puts it in the reader's own zone."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment).timestamp()
    at = datetime.fromtimestamp(moment, UTC)
    stamp = at.isoformat(timespec="seconds")
    return Markup('<time datetime="{}">{}</time>').format(stamp, f"{at:%Y-%m-%d %H:%M:%S} UTC")


def links(of: dict[str, Any]) -> list[tuple[str, str]]:
    """The kind and name of each link of a chain: user, agents, tool, channel."""
    user, agents = of.get("user"), of.get("chain") or []
    start = [] if agents[:1] == [user] else [("user", user)]  # an agent may be the originator
    ends = [(kind, of.get(kind)) for kind in ("tool", "channel")]
    return [(kind, name) for kind, name in [*start, *(("agent", a) for a in agents), *ends] if name]


FILTERS: dict[str, Any] = {
    "json": as_json,
    "segment": lambda text: quote(text, safe=""),
    "tone": lambda state: _TONE_OF.get(state, "plain"),
    **{f.__name__: f for f in (cut, brief, excerpt, duration, from_now, when, links)},
}
