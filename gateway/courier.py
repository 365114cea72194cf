"""Sends what the ledger says is owed: results, deliveries, rounds and audit events."""

import asyncio
from collections import defaultdict
from typing import Any, cast

import msgspec

from reachbus.bus import subjects
from reachbus.bus.errors import Code, Failure, ReachError
from reachbus.bus.limits import MAX_BROKER_MESSAGE, pack
from reachbus.bus.replies import Delivery, Result
from reachbus.bus.requests import NULL, Request
from reachbus.gateway.core import Core
from reachbus.ledger.records import OwedResult, Parcel, Place, Reply

_encode = msgspec.json.Encoder().encode
_MAX_RESULTS = MAX_BROKER_MESSAGE - 1024


def answer(
    core: Core, sender: str, request: Request, value: Any = None, error: ReachError | None = None
) -> None:
    """A result that the ledger does not keep. If it is lost, the sender asks again."""
    if request.reply is None:
        return
    failure = error.failure if error else None
    result = _encode([Result(request.id, msgspec.Raw(_encode(value)), failure)])
    if len(result) > _MAX_RESULTS:
        too_large = ReachError("too_large", "The answer passes 8 MiB. Ask for less at a time.")
        answer(core, sender, request, error=too_large)
    else:
        core.connection.send(subjects.results(sender, request.reply), result)


def send_owed(core: Core, batch: str, reply: Reply) -> None:
    connection = core.connection
    results = defaultdict(list)
    for owed in reply.results:
        results[owed.to, owed.address].append(_encode(_result(owed)))
    for recipient, encoded in results.items():
        for data in pack(encoded, _MAX_RESULTS, len(encoded)):
            connection.send(subjects.results(*recipient), data)

    storing = [stored for parcel in reply.parcels for stored in _deliver(core, parcel)]
    for round in reply.rounds:
        storing.append(
            connection.store(subjects.inbox(subjects.ARBITER), round.data.encode(), round.id)
        )
    for events in reply.events:
        storing.append(connection.store(subjects.AUDIT_EVENTS, bytes(events)))

    if storing:
        core.spawn(_pay_when_stored(core, batch, storing))
    elif reply.kept:
        core.ledger.paid(batch)


async def _pay_when_stored(core: Core, batch: str, storing: list[asyncio.Future[None]]) -> None:
    for stored in storing:
        await stored
    core.ledger.paid(batch)


def _result(owed: OwedResult) -> Result:
    if owed.code:
        code = cast(Code, owed.code)
        failure = Failure(code, owed.message or "", owed.trace, owed.action, owed.place)
        return Result(owed.id, error=failure)
    value = NULL if owed.value is None else msgspec.Raw(owed.value)
    return Result(owed.id, value, None, owed.trace, owed.action, owed.waiting, owed.closed)


def _deliver(core: Core, parcel: Parcel) -> list[asyncio.Future[None]]:
    body, storing = msgspec.Raw(parcel.body), []
    for copy in parcel.copies:
        agent = copy.chain[-1]
        core.remember(copy.id, Place(agent, parcel.trace, parcel.user, copy.chain))
        delivery = Delivery(
            copy.id,
            parcel.topic,
            body,
            parcel.trace,
            parcel.user,
            copy.chain,
            parcel.sent,
            parcel.deadline,
        )
        id = f"{copy.id}.{copy.replays}"
        storing.append(core.connection.store(subjects.inbox(agent), _encode(delivery), id))
    return storing
