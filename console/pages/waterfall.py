"""A trace's events as nested spans on one time axis."""

from collections.abc import Sequence
from typing import Any

from reachbus.audit import spans
from reachbus.audit.spans import SHOWN_ELSEWHERE, Event, actor_of, detail_of, verb_of

_DOINGS = {"agent": "handles", "channel": "notifies", "tool": "calls", "note": "notes"}
_WAITING = ("unfinished", "pending", "awaiting_approval", "running", "unknown")
_ALARMS = {"loop.cut": "cut", "refused": "refused", "dead_letter": "dead_letter", "alert": "alert"}


class Span(spans.Span):
    leads_to_focus = False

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
        return self.recipient or actor_of(self.first)

    @property
    def title(self) -> tuple[str, str]:
        """A verb and its object. The actor is the subject."""
        first = self.first
        target = first.get("channel") or first.get("tool") or first.get("topic") or ""
        if first["type"] == "message.sent":
            return verb_of(first), target
        if self.kind == "tool" and not target:
            return "asks a person", ""
        if detail_of(first).get("sender"):
            is_card = (
                isinstance(body := first.get("body"), dict) and body.get("priority") == "approval"
            )
            return "asks for a decision on" if is_card else "sends an alert to", target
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
        return str(detail_of(self.events[-1]).get("message") or "") if self.events else ""

    @property
    def approvals(self) -> list[Event]:
        return [event for event in self.events if event["type"] == "approval.given"]

    @property
    def facts(self) -> dict[str, Any]:
        return {
            name: value
            for event in self.events
            if event["type"] != "approval.given"
            for name, value in detail_of(event).items()
            if name not in SHOWN_ELSEWHERE and value not in ([], None)
        }


class Waterfall:
    """`focus` is the span with the event `at`, or else the last effect."""

    def __init__(self, events: Sequence[Event], at: int | None) -> None:
        self.spans = spans.spans_of(events, Span)
        by_id = {span.id: span for span in self.spans}
        self.began = min(span.began for span in self.spans)
        self.ended = max(event["time"] for event in events)
        self.is_open = any(span.is_open for span in self.spans)
        self.focus = next((s for s in self.spans if any(e["seq"] == at for e in s.events)), None)
        effects = [
            span
            for span in self.spans
            if span.kind in ("tool", "channel") and not detail_of(span.first).get("sender")
        ]
        last = max(effects, key=lambda span: span.began, default=None)
        longest = max(events, key=lambda event: len(event.get("chain") or ()))
        self.chain = span.first if (span := self.focus or last) else longest
        span = self.focus
        while span and not span.leads_to_focus:
            span.leads_to_focus = True
            span = by_id.get(span.parent or "")

    def took(self, span: Span) -> float:
        return float((self.ended if span.is_open else span.events[-1]["time"]) - span.began)

    def bar(self, span: Span) -> tuple[str, str]:
        """Its offset and width."""
        whole = (self.ended - self.began) or 1
        offset, width = (span.began - self.began) / whole, self.took(span) / whole
        return f"{offset * 98.5:.2f}%", f"{max(width * 98.5, 1.5):.2f}%"
