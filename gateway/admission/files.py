"""Admits uploads and downloads of a trace's files, one chunk at a time."""

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import FILE_CHUNK
from reachbus.bus.requests import GetFile, PutFile
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import allow_start, envelope
from reachbus.gateway.core import Core
from reachbus.gateway.courier import answer
from reachbus.gateway.files import describe


async def put(core: Core, sender: str, request: PutFile) -> None:
    rules = core.rules
    entry = envelope(rules, sender, request)
    allow_start(rules, sender, request, {"body": ""})
    principal = rules.principals.get(sender)
    if not principal or not (
        request.delivery or principal.send or principal.tools or principal.channels
    ):
        raise ReachError("denied", f"{sender} has no grants, and so no use for a file.")
    id = "file_" + values.digest(sender, request.delivery, request.key or request.id, size=16)
    entry |= describe(id, request.name, request.size)
    expected = min(FILE_CHUNK, request.size - request.index * FILE_CHUNK)
    if request.index >= entry["chunks"] or len(request.data) != expected:
        raise ReachError("invalid", f"Each chunk but a file's last has {FILE_CHUNK} bytes.")
    await core.ledger.run("put_file", entry | {"index": request.index}, request.data)


async def get(core: Core, sender: str, request: GetFile) -> None:
    file = await core.views.file(request.file)
    if file is None:
        allowed = False
    elif request.delivery:
        place = await core.views.place(request.delivery)  # afresh, as it must still be open
        allowed = place is not None and place.agent == sender and place.trace == file.trace
    elif file.trace:
        is_operator = core.rules.grants.has_role(sender, "operator")
        allowed = is_operator or sender == await core.views.originator(file.trace)
    else:
        allowed = sender == file.by
    chunk = await core.views.chunk(request.file, request.index) if allowed else None
    if file is None or chunk is None:
        raise ReachError("not_found", f"{request.file!r} is not a file of this trace.")
    answer(core, sender, request, {"name": file.name, "chunks": file.chunks, "data": chunk})
