"""Who has lately sent what to whom. Counted when asked, so that sealing pays nothing for it."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from reachbus.audit.archive import END, Archive
from reachbus.bus.events import Recorded

_MAX_EVENTS = 50_000
_MAX_ROWS = 2000  # of each kind
_OUTCOMES = ("succeeded", "failed", "unknown", "rejected", "expired", "lost", "cancelled")
_ENDED = {f"action.{state}" for state in _OUTCOMES}
_COLUMNS = {
    "messages": ("sender", "topic", "recipient"),
    "actions": ("sender", "tool", "channel", "outcome"),
    "loops": ("sender", "topic", "limit", "cycle"),
}

Edge = tuple[Any, ...]  # the trace's user, a kind, then that kind's columns


def _edges(event: Recorded) -> Iterator[Edge]:
    sender, detail = event.chain[-1] if event.chain else event.user, event.detail or {}
    sender = detail.get("sender", sender)  # the gateway's own cards and alerts
    if event.type == "message.sent":
        for recipient in detail.get("deliveries") or [None]:
            yield event.user, "messages", sender, event.topic, recipient
    elif event.type == "loop.cut":
        cycle = detail.get("cycle") or ()
        steps = tuple(map(str, cycle)) if isinstance(cycle, list | tuple) else (str(cycle),)
        yield event.user, "loops", sender, event.topic, str(detail.get("limit")), steps
    elif (event.type in _ENDED or event.type == "refused") and (event.tool or event.channel):
        outcome = event.type.removeprefix("action.")
        yield event.user, "actions", sender, event.tool, event.channel, outcome


class Traffic:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._counted: dict[int, Counter[Edge]] = {}  # by block, from the last time

    async def count(self, seconds: float, only_user: str | None) -> dict[str, Any]:
        """`since` is later than asked for where there was too much to count."""
        since, events = time.time() - seconds, 0
        counted: dict[int, Counter[Edge]] = {}
        async with contextlib.aclosing(self._archive.backward(END, only_user)) as blocks:
            async for block in blocks:
                if block.sealed / 1000 < since or events >= _MAX_EVENTS:
                    since = max(since, block.sealed / 1000)
                    break
                counted[block.first_seq] = self._counted.get(block.first_seq) or Counter(
                    edge for event in block.decode() for edge in _edges(event)
                )
                events += block.last_seq - block.first_seq + 1
        self._counted = counted
        totals: dict[str, Counter[Edge]] = {kind: Counter() for kind in _COLUMNS}
        for counts in counted.values():
            for (user, kind, *columns), count in counts.items():
                if only_user in (None, user):
                    totals[kind][tuple(columns)] += count
        return {"since": since} | {
            kind: [
                dict(zip(_COLUMNS[kind], columns, strict=True), count=count)
                for columns, count in total.most_common(_MAX_ROWS)
            ]
            for kind, total in totals.items()
        }
