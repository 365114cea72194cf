"""Admits what handlers keep in their trace: notes, steps and shared values."""

from reachbus.bus.errors import ReachError
from reachbus.bus.requests import Note, Shared, Step
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import Envelope, envelope
from reachbus.gateway.core import Core


def _entry(core: Core, sender: str, request: Note | Step | Shared) -> Envelope:
    if request.delivery is None:
        raise ReachError("denied", "Only a handler can do this: name its `delivery`.")
    entry = envelope(core.rules, sender, request)
    entry["key"] = request.key or request.id
    if not isinstance(request, Note) and len(request.value):
        _, entry["value"] = values.read(request.value)
    return entry


async def note(core: Core, sender: str, request: Note) -> None:
    entry = _entry(core, sender, request)
    await core.ledger.run("note", entry | {"body": values.text(request.text)})


async def step(core: Core, sender: str, request: Step) -> None:
    await core.ledger.run("step", _entry(core, sender, request))


async def shared(core: Core, sender: str, request: Shared) -> None:
    entry = _entry(core, sender, request)
    await core.ledger.run("shared", entry | {"name": request.name, "expect": request.version})
