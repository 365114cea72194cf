"""Draws events for a terminal: a trace as a tree, or each as one line."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from reachbus.audit.spans import (
    SHOWN_ELSEWHERE,
    Event,
    Span,
    actor_of,
    detail_of,
    spans_of,
    verb_of,
)
from reachbus.infra.terminal import safe

_SHORT = 80  # characters of a body or result


def draw_trace(events: Sequence[Event], *, full: bool = False) -> str:
    """`full` leaves long values uncut."""
    began = min(event.get("began") or event["time"] for event in events)
    took = _duration(max(event["time"] for event in events) - began)
    first = events[0]
    lines = [f"trace {first.get('trace_id')}  by {first.get('user')}  {clock(began)}  {took}"]
    for branch, under, node in _walk([span for span in spans_of(events, Span) if not span.depth]):
        head, *notes = _describe(node, full)
        lines.append(f"{'+' + _duration(node.began - began):>10}  {branch}{head}")
        lines += [f"{'':10}  {under}{'│' if node.children else ' '}  {note}" for note in notes]
    return "\n".join(map(safe, lines))


def draw_event(event: Event, *, around: str = "") -> str:
    """`around` is a word to keep in sight when a value is cut."""
    parts = [
        str(event["seq"]),
        clock(event["time"]),
        event.get("trace_id"),
        event["type"],
        _chain(event),
        event.get("topic"),
        _value(event.get("body"), False, around),
        _value(event.get("result"), False, around, "= "),
        _cause(event, False),
        _details(event, False),
    ]
    return safe("  ".join(filter(None, parts)))


def _walk(roots: list[Span]) -> Iterator[tuple[str, str, Span]]:
    """Each node, with what stands before its first line and before those under it."""
    stack = [("", "", root) for root in reversed(roots)]
    while stack:
        _, under, node = entry = stack.pop()
        yield entry
        for index, child in enumerate(reversed(node.children)):
            branch, below = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((under + branch, under + below, child))


def _describe(node: Span, full: bool) -> list[str]:
    """A headline, and notes to go under it."""
    if not node.events:
        return [f"{node.recipient}  has not finished"]
    first, last = node.events[0], node.events[-1]
    family, _, state = last["type"].partition(".")
    took = _duration(last["time"] - node.began)
    body = next((event["body"] for event in node.events if event.get("body") is not None), None)
    if first["type"] == "message.sent":
        words = [f"{actor_of(first)} {verb_of(first)} {first.get('topic')}"]
        words += [f"ended in {took}"] if last is not first else []
    elif family == "delivery":
        words = [actor_of(last), f"{state} in {took}"]
    elif family in ("action", "approval"):
        state = [e["type"] for e in node.events if e["type"].startswith("action.")] or ["approved"]
        state = state[-1].removeprefix("action.").replace("_", " ")
        words = [_chain(first), f"{state} after {took}"]
    else:
        words = [last["type"], _chain(last), last.get("topic", "")]
    notes = []
    for event in node.events:
        if event["type"] == "approval.given":
            after = _duration(event["time"] - node.began)
            notes.append(f"approved by {detail_of(event).get('by')} after {after}")
        else:
            result = _value(event.get("result"), full, prefix="= ")
            notes += filter(None, [_cause(event, full), _details(event, full), result])
    return ["  ".join(filter(None, [*words, _value(body, full)])), *dict.fromkeys(notes)]


def _chain(event: Event) -> str:
    if sender := detail_of(event).get("sender"):
        return f"{sender} → {event.get('channel')}"
    user, agents = event.get("user"), event.get("chain") or []
    start = [] if agents[:1] == [user] else [user]  # an agent may be the originator
    return " → ".join(filter(None, [*start, *agents, event.get("tool"), event.get("channel")]))


def _cause(event: Event, full: bool) -> str:
    detail = detail_of(event)
    cause = ": ".join(str(detail[name]) for name in ("code", "message") if detail.get(name))
    return cause if full else _cut(cause, 3 * _SHORT)


def _details(event: Event, full: bool) -> str:
    return "  ".join(
        f"{name}={_value(value, full)}"
        for name, value in sorted(detail_of(event).items())
        if name not in SHOWN_ELSEWHERE and value != [] and (name, value) != ("attempts", 1)
    )


def _value(value: Any, full: bool, around: str = "", prefix: str = "") -> str:
    """As JSON, so that where an agent's text begins and ends is never in doubt."""
    if value is None:
        return ""
    text = json.dumps(value, ensure_ascii=False)
    if not full and len(text) > _SHORT:
        start = max(text.lower().find(around.lower()) - _SHORT // 4, 0)
        text = "…" * bool(start) + _cut(text[start:], _SHORT)
    return prefix + text


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.1f} ms"
