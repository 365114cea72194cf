"""A trace's events as a tree of spans, for the terminal and the console to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

Event = Mapping[str, Any]  # as the audit service answers it

# The entries of `detail` that the tree's shape or a span's headline already shows.
SHOWN_ELSEWHERE = frozenset(
    {"changes", "deliveries", "verb", "code", "message", "round", "proposals", "sender"}
)
_VERBS = {"publish": "publishes", "ask": "asks", "relay": "relays", "broadcast": "broadcasts"}


@dataclass(eq=False)
class Span:
    id: str
    began: float
    parent: str | None = None
    events: list[Event] = field(default_factory=list)
    recipient: str | None = None  # of a delivery, which has no event until it ends
    children: list[Self] = field(default_factory=list)
    depth: int = 0


_Span = TypeVar("_Span", bound=Span)


def detail_of(event: Event) -> Mapping[str, Any]:
    return event.get("detail") or {}


def actor_of(event: Event) -> str:
    """The gateway, for its own cards and alerts; else the last of the chain."""
    chain = event.get("chain") or [event.get("user") or ""]
    return str(detail_of(event).get("sender") or chain[-1])


def verb_of(sent: Event) -> str:
    return _VERBS.get(detail_of(sent).get("verb", ""), "sends")


def spans_of(events: Sequence[Event], kind: type[_Span]) -> list[_Span]:
    """Depth first, and siblings in the order in which they began."""
    spans: dict[str, _Span] = {}
    for event in sorted(events, key=lambda event: (event["time"], event["seq"])):
        id = event.get("span") or f"event-{event['seq']}"
        began = event.get("began") or event["time"]
        span = spans.setdefault(id, kind(id, began))
        span.events.append(event)
        span.parent = span.parent or event.get("parent")
        for agent, delivery in (detail_of(event).get("deliveries") or {}).items():
            spans.setdefault(delivery, kind(delivery, began, id)).recipient = agent
    roots: list[_Span] = []
    for span in sorted(spans.values(), key=lambda span: span.began):
        parent = spans.get(span.parent or "")  # it may be on an earlier page, or past retention
        (parent.children if parent and parent is not span else roots).append(span)
    ordered, stack = [], roots[::-1]
    while stack:
        ordered.append(span := stack.pop())
        for child in reversed(span.children):
            child.depth = span.depth + 1
            stack.append(child)
    return ordered
