"""The one writer: numbers events, chains and signs them, and applies retention."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Self

import msgspec
from nacl.signing import SigningKey

from reachbus.audit import chain
from reachbus.audit.archive import Archive
from reachbus.audit.blocks import Block, split, sums_of
from reachbus.audit.chain import Checkpoint
from reachbus.audit.schema import migrate
from reachbus.bus.events import Recorded

_log = logging.getLogger("reachbus.audit")


class Sealer:
    def __init__(self, archive: Archive, folder: Path, key: SigningKey, head: Checkpoint) -> None:
        self.archive = archive
        self.head = head
        self.grown = asyncio.Event()  # replaced each time that it is set
        self._folder = folder
        self._key = key
        self._saved: Checkpoint | None = None

    @classmethod
    async def open(cls, archive: Archive, folder: Path, given_key: str | None = None) -> Self:
        """For the holder of the database's lock."""
        await migrate(archive.db)
        public = await archive.get("public_key")
        key = chain.load_signing_key(folder, given_key, public)
        if public is None:
            await archive.put("public_key", bytes(key.verify_key).hex())
        head = await archive.head()
        if (folder / chain.CHECKPOINT).exists():
            outside = chain.read_checkpoint(folder / chain.CHECKPOINT)
            behind = outside.seq >= head.seq and outside.hash != head.hash
            if behind and outside.is_signed_by(key.verify_key):
                # Going on from the checkpoint leaves a hole, which verification will always find.
                _log.error(
                    "the archive ends at event %d, but %d were sealed", head.seq, outside.seq
                )
                head = outside
        sealer = cls(archive, folder, key, head)
        await sealer.save_checkpoint()
        return sealer

    async def seal(self, events: list[Recorded]) -> list[Recorded]:
        """Archive those of the events that are new, and return them."""
        fresh = {event.id: event for event in events}
        for repeated in await self.archive.archived_ids(events) & fresh.keys():
            del fresh[repeated]
        if not fresh:
            return []
        events, head, now = list(fresh.values()), self.head, int(time.time() * 1000)
        blocks = []
        for run, lines in split(events):
            first, data = head.seq + 1, b"\n".join(lines)
            digest = chain.link(head.hash, first, data)
            head = Checkpoint("sealed", head.seq + len(run), digest, now).signed(self._key)
            block = Block(first, head.seq, now, digest, head.signature, sums_of(lines), data)
            blocks.append((block, run))
        await self.archive.append(blocks)
        self.head = head
        self.grown.set()
        self.grown = asyncio.Event()
        return events

    async def save_checkpoint(self) -> None:
        head = self.head
        if head != self._saved:
            signed = head if head.signature else head.signed(self._key)
            line = msgspec.json.encode(signed) + b"\n"
            await asyncio.to_thread(chain.replace_file, self._folder / chain.CHECKPOINT, line)
            self._saved = head

    async def prune(self, older_than: float) -> None:
        """Remove what was sealed before this time, a little at once so that sealing goes on."""
        start = through = (await self.archive.start()).seq
        while block := await self.archive.last_sealed_before(int(older_than * 1000), through):
            if not block.checkpoint.is_signed_by(self._key.verify_key):
                # Otherwise backdating a block would have us erase it and sign for that.
                _log.error("retention stops at event %d, whose seal is broken", block.first_seq)
                break
            through = block.last_seq
            pruned = Checkpoint("pruned", through, block.hash, int(time.time() * 1000))
            await self.archive.remove_through(pruned.signed(self._key))
        if through > start:
            await self.archive.forget_batches(through)
