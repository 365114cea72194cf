"""What a check reports."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

# A problem means that something does not work, or that a promise does not hold.
Level = Literal["problem", "warning", "note"]


class Finding(NamedTuple):
    level: Level
    check: str
    at: str  # a place in reach.yaml, or a server
    message: str


Findings = Iterator[Finding]


def some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
