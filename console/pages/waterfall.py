"""A trace's events as nested spans on one time axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Event = dict[str, Any]

_VERBS = {"publish": "publishes", "ask": "asks", "relay": "relays", "broadcast": "broadcasts"}
_DOINGS = {"agent": "handles", "channel": "notifies", "tool": "calls", "note": "notes"}
_WAITING = ("unfinished", "pending", "awaiting_approval", "running", "unknown")
_SHOWN_ELSEWHERE = {"changes", "deliveries", "verb", "code", "message", "round", "proposals"}
_ALARMS = {"loop.cut": "cut", "refused": "refused", "dead_letter": "dead_letter", "alert": "alert"}


@dataclass(eq=False)
class Span:
    id: str
    began: float
    parent: str | None = None
    events: list[Event] = field(default_factory=list)
    recipient: str | None = None  # of a delivery, which has no event until it ends
    children: list["Span"] = field(default_factory=list)
    depth: int = 0
    leads_to_focus: bool = False

    @property
    def first(self) -> Event:
        return self.events[0] if self.events else {"type": "delivery."}

    @property
    def kind(self) -> str:
        family = self.first["type"].partition(".")[0]
        if family in ("action", "approval"):
            return "channel" if self.first.get("channel") else "tool"
        return {"delivery": "agent", "message": "message"}.get(family, "event")

    @property
    def actor(self) -> str:
        return self.recipient or (self.first.get("chain") or [self.first.get("user") or ""])[-1]

    @property
    def title(self) -> tuple[str, str]:
        """A verb and its object. The actor is the subject."""
        first = self.first
        target = first.get("channel") or first.get("tool") or first.get("topic") or ""
        if first["type"] == "message.sent":
            return _VERBS.get(_detail(first).get("verb", ""), "sends"), target
        if self.kind == "tool" and not target:
            return "asks a person", ""
        body = first.get("body")
        if self.kind == "channel" and isinstance(body, dict) and body.get("priority") == "approval":
            return "waits; an approval card goes to", target
        verb = _DOINGS.get(self.kind) or _DOINGS.get(first["type"])
        return verb or "· " + first["type"].replace(".", " ").replace("_", " "), target

    @property
    def state(self) -> str:
        types = [event["type"] for event in self.events]
        ends = [each for each in types if each.startswith(("action.", "delivery."))]
        if not ends:
            return _ALARMS.get(types[-1], "") if types else "unfinished"
        state = ends[-1].partition(".")[2]
        return "cancelled" if state == "closed" else state

    @property
    def is_open(self) -> bool:
        return self.state in _WAITING

    def value(self, name: str) -> Any:
        return next((e[name] for e in reversed(self.events) if e.get(name) is not None), None)

    @property
    def cause(self) -> str:
        return str(_detail(self.events[-1]).get("message") or "") if self.events else ""

    @property
    def approvals(self) -> list[Event]:
        return [event for event in self.events if event["type"] == "approval.given"]

    @property
    def facts(self) -> dict[str, Any]:
        return {
            name: value
            for event in self.events
            if event["type"] != "approval.given"
            for name, value in _detail(event).items()
            if name not in _SHOWN_ELSEWHERE and value not in ([], None)
        }


def _detail(event: Event) -> dict[str, Any]:
    return event.get("detail") or {}


class Waterfall:
    """`focus` is the span with the event `at`, or else the last effect."""

    def __init__(self, events: Sequence[Event], at: int | None) -> None:
        spans = _gather(events)
        self.spans = list(_in_order(spans))
        self.began = min(span.began for span in self.spans)
        self.ended = max(event["time"] for event in events)
        self.is_open = any(span.is_open for span in self.spans)
        self.focus = next((s for s in self.spans if any(e["seq"] == at for e in s.events)), None)
        effects = [span for span in spans.values() if span.kind in ("tool", "channel")]
        last = max(effects, key=lambda span: span.began, default=None)
        longest = max(events, key=lambda event: len(event.get("chain") or ()))
        self.chain = span.first if (span := self.focus or last) else longest
        span = self.focus
        while span and not span.leads_to_focus:
            span.leads_to_focus = True
            span = spans.get(span.parent or "")

    def took(self, span: Span) -> float:
        return float((self.ended if span.is_open else span.events[-1]["time"]) - span.began)

    def bar(self, span: Span) -> tuple[str, str]:
        """Its offset and width."""
        whole = (self.ended - self.began) or 1
        offset, width = (span.began - self.began) / whole, self.took(span) / whole
        return f"{offset * 98.5:.2f}%", f"{max(width * 98.5, 1.5):.2f}%"


def _gather(events: Sequence[Event]) -> dict[str, Span]:
    spans: dict[str, Span] = {}
    for event in sorted(events, key=lambda event: (event["time"], event["seq"])):
        id, began = (
            event.get("span") or f"event-{event['seq']}",
            event.get("began") or event["time"],
        )
        span = spans.setdefault(id, Span(id, began))
        span.events.append(event)
        span.parent = span.parent or event.get("parent")
        for agent, delivery in (_detail(event).get("deliveries") or {}).items():
            spans.setdefault(delivery, Span(delivery, began, id)).recipient = agent
    return spans


def _in_order(spans: dict[str, Span]) -> Iterator[Span]:
    roots: list[Span] = []
    for span in sorted(spans.values(), key=lambda span: span.began):
        parent = spans.get(span.parent or "")  # it may be on an earlier page, or past retention
        (parent.children if parent and parent is not span else roots).append(span)
    stack = roots[::-1]
    while stack:
        yield (span := stack.pop())
        for child in reversed(span.children):
            child.depth = span.depth + 1
            stack.append(child)
