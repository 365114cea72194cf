"""Files, which travel by reference."""

import hashlib
import secrets
from typing import TYPE_CHECKING

import msgspec

from reachbus.agents.encoding import decode, fingerprint
from reachbus.bus.limits import FILE_CHUNK, check_file
from reachbus.bus.requests import GetFile, PutFile

if TYPE_CHECKING:
    from reachbus.agents.verbs import Verbs


class _Chunk(msgspec.Struct):
    name: str
    chunks: int
    data: bytes


class Files:
    """A reference is text that goes in any body, argument or notification.

    What a client puts joins the trace of the first message that names it.
    """

    def __init__(self, verbs: "Verbs", replayable: bool = False) -> None:
        self._verbs = verbs
        self._replayable = replayable

    async def put(self, name: str, data: bytes, *, key: str | None = None) -> str:
        check_file(len(data))
        # A repeat must get the same reference, or the calls that name it would differ.
        upload = secrets.token_hex(12)
        if self._replayable or key:
            upload = fingerprint(key, name, hashlib.sha256(data).hexdigest())
        for index in range(max(-(-len(data) // FILE_CHUNK), 1)):
            chunk = data[index * FILE_CHUNK : (index + 1) * FILE_CHUNK]
            request = PutFile(name=name, size=len(data), index=index, data=chunk, key=upload)
            result = await self._verbs._send(request)
        return str(decode(result.value))

    async def get(self, reference: str) -> bytes:
        first = await self._chunk(reference, 0)
        rest = [(await self._chunk(reference, index)).data for index in range(1, first.chunks)]
        return b"".join([first.data, *rest])

    async def name(self, reference: str) -> str:
        return (await self._chunk(reference, 0)).name

    async def _chunk(self, reference: str, index: int) -> _Chunk:
        result = await self._verbs._send(GetFile(file=reference, index=index))
        return msgspec.json.decode(result.value, type=_Chunk)
