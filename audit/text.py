"""What search looks in, and what it looks for.

Search is by substring, so it needs no word boundaries and serves Chinese as well as English.
"""

import json
import re
from collections.abc import Iterable

from reachbus.bus.events import Recorded

SEPARATOR = b"\0"
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def _unescape(match: re.Match[str]) -> str:
    return str(json.loads(f'"{match[0]}"')).replace("\0", " ")


def _raw_texts(events: Iterable[Recorded]) -> list[str]:
    return [
        f"{e.tool or e.channel or ''} {e.body or ''} {e.result or ''} "
        f"{e.detail.get('message', '') if e.detail else ''}"
        for e in events
    ]


def _folded(texts: Iterable[str]) -> list[bytes]:
    return [
        (_ESCAPES.sub(_unescape, text) if "\\" in text else text)
        .casefold()
        .encode("utf-8", "replace")
        for text in texts
    ]


def event_texts(events: Iterable[Recorded]) -> list[bytes]:
    return _folded(_raw_texts(events))


def block_text(events: Iterable[Recorded]) -> bytes:
    """Each distinct text once: a body that is relayed three times costs one entry."""
    return SEPARATOR.join(_folded(dict.fromkeys(_raw_texts(events))))


def words_of(query: str) -> list[bytes]:
    """Longest first, since that is likely the rarest."""
    words = set(query.replace("\0", " ").casefold().encode("utf-8", "replace").decode().split())
    return sorted((word.encode() for word in words), key=len, reverse=True)


def any_entry_has(block: bytes, words: list[bytes]) -> bool:
    entries = block.split(SEPARATOR)
    for word in words:
        entries = [entry for entry in entries if word in entry]
    return bool(entries)
