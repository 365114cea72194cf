"""A block: consecutive events, stored, hashed, signed and indexed as one.

Working per block keeps the cost of an event to a few microseconds.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import msgspec

from reachbus.audit.chain import Checkpoint
from reachbus.audit.database import ArchiveError
from reachbus.bus.events import Event, Recorded
from reachbus.config.planner import task_topic

_MAX_EVENTS = 256
_MAX_BYTES = 256 << 10
# Trace ids are random, so one index over all of them would have a page rewritten for each new
# trace. Marks are instead grouped by era, and a look-up probes each era.
ERA = 1 << 14
TASKS = "#tasks"  # marks the blocks in which a task begins

_encode = msgspec.json.Encoder().encode
_decoder = msgspec.json.Decoder(Recorded)


@dataclass(slots=True, frozen=True)
class Block:
    first_seq: int
    last_seq: int
    sealed: int  # milliseconds since 1970
    hash: str
    signature: str
    sums: bytes  # a CRC of each line: no protection, but it tells which event was altered
    events: bytes  # a line of JSON each

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint("sealed", self.last_seq, self.hash, self.sealed, self.signature)

    def decode(self) -> list[Recorded]:
        try:
            return _decoder.decode_lines(self.events)
        except ValueError:
            raise ArchiveError(
                f"Events {self.first_seq} to {self.last_seq} are damaged; run `reach audit verify`."
            ) from None

    def numbered(self) -> list[tuple[int, Recorded]]:
        return list(enumerate(self.decode(), self.first_seq))


def split(events: list[Recorded]) -> Iterator[tuple[list[Recorded], list[bytes]]]:
    """Block-sized runs of events, each with its lines."""
    try:
        lines = list(map(_encode, events))
    except (TypeError, RecursionError):
        lines = list(map(_encode_what_fits, events))
    start = 0
    while start < len(events):
        count = min(_MAX_EVENTS, len(events) - start)
        while count > 1 and sum(map(len, lines[start : start + count])) > _MAX_BYTES:
            count //= 2
        yield events[start : start + count], lines[start : start + count]
        start += count


def _encode_what_fits(event: Recorded) -> bytes:
    """MessagePack can say things in `detail` that JSON cannot."""
    try:
        return _encode(event)
    except (TypeError, RecursionError) as error:
        event.detail = {"omitted": str(error)}
        return _encode(event)


def sums_of(lines: Sequence[bytes]) -> bytes:
    return struct.pack(f">{len(lines)}I", *map(crc32, lines))


def mark(name: str) -> int:
    """A trace's or user's key in the index. A collision only costs a block read in vain."""
    return crc32(name.encode())


def opens_task(event: Recorded) -> bool:
    if event.type != "message.sent" or event.parent is not None or not event.detail:
        return False
    asked = event.detail.get("deliveries") if event.detail.get("verb") == "ask" else None
    return [event.topic] == list(map(task_topic, asked or ()))


def marks_of(events: Sequence[Recorded]) -> set[int]:
    names = {e.trace_id for e in events} | {e.user for e in events}
    if any(opens_task(e) for e in events if e.parent is None):
        names.add(TASKS)
    return set(map(crc32, map(str.encode, filter(None, names))))


def batches_of(events: Sequence[Recorded]) -> set[str]:
    return {e.id[:16] for e in events}


def _parsed(text: str | None) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def as_event(seq: int, recorded: Recorded) -> Event:
    fields = msgspec.structs.asdict(recorded)
    fields |= {"body": _parsed(recorded.body), "result": _parsed(recorded.result)}
    if recorded.detail and recorded.detail.get("deliveries") == []:  # Lua's empty table
        fields["detail"] = recorded.detail | {"deliveries": {}}
    return Event(seq=seq, **fields)
