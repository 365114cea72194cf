"""Cutting text to a service's size, in its own unit, between whole characters."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

import regex

_CHARACTER = regex.compile(r"\X")  # as a reader sees it: a flag or a family of emoji is one


def utf8(text: str) -> int:
    return len(text.encode())


def utf16(text: str) -> int:
    """Safe wherever a limit in "characters" might mean either these units or code points."""
    return len(text.encode("utf-16-le")) // 2


def head(text: str, limit: int, size: Callable[[str], int]) -> str:
    """The longest start of `text` whose `size` is within `limit`; at least one code point."""
    text = text[: limit + 1]  # in every unit, a code point takes at least one
    if size(text) <= limit:
        return text
    end = bisect_left(range(1, len(text)), True, key=lambda n: size(text[:n]) > limit)
    # Only a heap of combining marks that is larger than a whole message is cut inside.
    whole = max(match.start() for match in _CHARACTER.finditer(text[: end + 1]))
    return text[: whole or end or 1]


def shorten(text: str, limit: int) -> str:
    """At most `limit` UTF-16 units."""
    return text if head(text, limit, utf16) == text else head(text, limit - 1, utf16) + "…"


def pieces(text: str, limit: int, size: Callable[[str], int]) -> Iterator[str]:
    """Pieces that add up to `text`, each ending with a line where one ends in its second half."""
    start = 0
    while True:
        piece = head(text[start : start + limit + 1], limit, size)
        if start + len(piece) == len(text):
            yield piece
            return
        half = len(piece) // 2
        piece = piece[: piece.rfind("\n", half) + 1 or len(piece)]
        start += len(piece)
        yield piece
