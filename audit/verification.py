"""Checks an archive against a public key and checkpoints. It needs no running service."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from nacl.signing import VerifyKey

from reachbus.audit import text
from reachbus.audit.archive import Archive
from reachbus.audit.blocks import Block, marks_of, sums_of
from reachbus.audit.chain import ORIGIN, Checkpoint, link


class Altered(Exception):
    """The trail is not what was sealed. `seq` is the first event that cannot be trusted."""

    def __init__(self, seq: int, message: str) -> None:
        super().__init__(message)
        self.seq = seq


@dataclass(frozen=True)
class Intact:
    events: int
    first_seq: int
    last_seq: int
    hash: str


async def verify(archive: Archive, key: VerifyKey, checkpoints: Sequence[Checkpoint]) -> Intact:
    for checkpoint in checkpoints:
        if not checkpoint.is_signed_by(key):
            message = f"The checkpoint at event {checkpoint.seq} is not signed with this key."
            raise Altered(checkpoint.seq, message)
    while True:
        start = await archive.start()
        try:
            return await _walk(archive, key, start, checkpoints)
        except Altered as altered:
            if not start.seq < altered.seq <= (await archive.start()).seq:
                raise  # unless retention overtook us


async def _walk(
    archive: Archive, key: VerifyKey, start: Checkpoint, checkpoints: Sequence[Checkpoint]
) -> Intact:
    if start != ORIGIN and not (start.kind == "pruned" and start.is_signed_by(key)):
        raise Altered(1, f"{_events(1, start.seq)} removed, but not by retention.")
    unmet = {checkpoint for checkpoint in checkpoints if checkpoint.seq > start.seq}
    head = start
    async with contextlib.aclosing(archive.forward(start.seq)) as blocks:
        async for block in blocks:
            _check_seal(block, head, key)
            await _check_indexes(archive, block)
            head = block.checkpoint
            unmet = {c for c in unmet if (c.seq, c.hash) != (head.seq, head.hash)}
    if unmet:
        seq = min(checkpoint.seq for checkpoint in unmet)
        if seq <= head.seq:
            raise Altered(seq, f"The trail up to event {seq} is not the one in the checkpoint.")
        raise Altered(head.seq + 1, f"{_events(head.seq + 1, seq)} cut off the end.")
    return Intact(head.seq - start.seq, start.seq + 1, head.seq, head.hash)


def _check_seal(block: Block, previous: Checkpoint, key: VerifyKey) -> None:
    first = previous.seq + 1
    if block.first_seq > first:
        raise Altered(first, f"{_events(first, block.first_seq - 1)} removed.")
    if block.first_seq < first:
        raise Altered(block.first_seq, f"Events were inserted at {block.first_seq}.")
    if link(previous.hash, first, block.events) != block.hash:
        raise _locate(block)
    if not block.checkpoint.is_signed_by(key):
        raise Altered(first, f"{_events(first, block.last_seq)} not sealed with this key.")


def _locate(block: Block) -> Altered:
    """The hash says that something changed, and the lines' sums say what."""
    sealed = [block.sums[index : index + 4] for index in range(0, len(block.sums), 4)]
    found = [sums_of([line]) for line in block.events.split(b"\n")]
    for seq, (was, now) in enumerate(zip_longest(sealed, found), block.first_seq):
        if was != now:
            if was in found:
                how = "is out of order" if now in sealed else "has another put before it"
            else:
                how = "was edited" if now and now not in sealed else "was removed"
            return Altered(seq, f"Event {seq} {how if was else 'was inserted'}.")
    span = _events(block.first_seq, block.last_seq)
    return Altered(block.first_seq, f"{span} edited or moved.")


async def _check_indexes(archive: Archive, block: Block) -> None:
    """An event that no search or trace finds is as good as removed."""
    events = block.decode()
    marks = marks_of(events)
    if await archive.indexed(block.first_seq, marks) != (text.block_text(events), len(marks)):
        span = _events(block.first_seq, block.last_seq)
        raise Altered(block.first_seq, f"{span} hidden or altered in the indexes.")


def _events(first: int, last: int) -> str:
    return f"Event {first} was" if first == last else f"Events {first} to {last} were"
