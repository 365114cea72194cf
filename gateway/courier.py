"""Sends what the ledger says is owed: results, deliveries, rounds and audit events."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import msgspec

from reachbus.bus import subjects
from reachbus.bus.errors import Code, Failure, ReachError
from reachbus.bus.limits import MAX_BROKER_MESSAGE, group, json_array, pack
from reachbus.bus.replies import Delivery, Result
from reachbus.bus.requests import NULL, Request
from reachbus.gateway.core import Core
from reachbus.ledger.records import Copy, OwedResult, Place, Reply

_encode = msgspec.json.Encoder().encode
_MAX_RESULTS = MAX_BROKER_MESSAGE - 1024
_BUNDLE_BYTES = 64 << 10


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
    storing = _deliver(core, batch, reply)  # first, since new work waits on these
    results = defaultdict(list)
    for owed in reply.results:
        results[owed.to, owed.address].append(_encode(_result(owed)))
    for recipient, encoded in results.items():
        for data in pack(encoded, _MAX_RESULTS, len(encoded)):
            connection.send(subjects.results(*recipient), data)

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


def _deliver(core: Core, batch: str, reply: Reply) -> list[asyncio.Future[None]]:
    inboxes = defaultdict(list)
    for parcel in reply.parcels:
        body = msgspec.Raw(parcel.body)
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
            inboxes[agent].append((copy, _encode(delivery)))
    return [
        core.connection.store(subjects.inbox(agent), data, id)
        for agent, waiting in inboxes.items()
        for id, data in _messages(batch, waiting, reply.bundles.get(agent, 1))
    ]


def _messages(
    batch: str, waiting: list[tuple[Copy, bytes]], most: int
) -> Iterator[tuple[str, bytes]]:
    """Each inbox message, and the id by which the broker drops its repeats."""
    start = 0
    for run in group([data for _, data in waiting], _BUNDLE_BYTES, most):
        if len(run) == 1:
            copy, data = waiting[start]
            yield f"{copy.id}.{copy.replays}", data
        else:  # not named after a delivery, which may have gone out before in other company
            yield f"{batch}.{start}", json_array(run)
        start += len(run)
