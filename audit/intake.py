"""From a message of the AUDIT stream to events."""

import hashlib
import logging
import time
from pathlib import Path

import msgspec

from reachbus.audit.chain import replace_file
from reachbus.bus.events import Recorded

UNREADABLE = "unreadable"  # a folder for what cannot be decoded

_decode = msgspec.msgpack.Decoder(list[Recorded]).decode
_log = logging.getLogger("reachbus.audit")


def read_message(data: bytes, folder: Path) -> list[Recorded]:
    """Whatever cannot be decoded is kept in a file, and an event takes its place."""
    try:
        return _completed(_decode(data))
    except (ValueError, RecursionError):
        pass
    try:
        parts = msgspec.msgpack.decode(data, type=list[msgspec.Raw])
        return _completed([_read_one(bytes(part), folder) for part in parts])
    except (ValueError, RecursionError) as error:
        return [set_aside(data, error, folder)]


def _completed(events: list[Recorded]) -> list[Recorded]:
    """Fills in what the first event says for all."""
    if all(event.id for event in events):
        return events
    first = events[0]
    batch, _, start = first.id.rpartition("-")
    for number, event in enumerate(events, int(start)):
        if not event.id:
            event.id, event.time = f"{batch}-{number}", first.time
            event.host, event.config = first.host, first.config
    return events


def _read_one(data: bytes, folder: Path) -> Recorded:
    try:
        fields = msgspec.msgpack.decode(data)
        if isinstance(fields, dict) and fields.get("detail") == []:  # Lua's empty table
            del fields["detail"]
        return msgspec.convert(fields, Recorded)
    except (ValueError, TypeError, RecursionError) as error:
        return set_aside(data, error, folder)


def set_aside(data: bytes, error: Exception, folder: Path) -> Recorded:
    # Not into the archive, because what cannot be read cannot be redacted.
    digest = hashlib.sha256(data).hexdigest()
    path = folder / UNREADABLE / digest
    path.parent.mkdir(0o700, exist_ok=True)
    replace_file(path, data)
    _log.error("an audit message could not be read (%s); it is kept in %s", error, path)
    detail = {"message": str(error), "bytes": len(data), "sha256": digest}
    return Recorded(id=f"{digest[:16]}-0", time=time.time(), type="unreadable", detail=detail)
