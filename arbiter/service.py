"""The arbiter's process. It is a principal with no grants, and keeps no state."""

import asyncio
from collections.abc import Callable

import msgspec
import structlog

from reachbus.arbiter.policies import decide
from reachbus.bus import subjects
from reachbus.bus.connection import connect
from reachbus.bus.errors import ReachError
from reachbus.bus.link import Link
from reachbus.bus.puller import Message, Puller
from reachbus.bus.requests import Command
from reachbus.bus.rounds import Round
from reachbus.config.site import Site

_ROUNDS_AT_ONCE = 128
_log = structlog.get_logger()


async def serve(site: Site, ready: Callable[[], None]) -> None:
    connection = await connect(site.nats, site.seed, name="arbiter", ca=site.ca)
    link = Link(connection, subjects.ARBITER)

    async def settle(message: Message) -> None:
        round = None
        try:
            verdict = decide(round := msgspec.json.decode(message.data, type=Round))
            await link.request(Command(name="verdict", params=msgspec.structs.asdict(verdict)))
            puller.ack(message)  # only now, so that another arbiter takes over if this one dies
        except (ReachError, ValueError):
            for trace_id in {p.trace_id for p in round.proposals} if round else [None]:
                _log.exception("round.undecided", trace_id=trace_id)
        finally:
            puller.release()

    def receive(message: Message) -> None:
        tasks.add(task := asyncio.create_task(settle(message)))
        task.add_done_callback(tasks.discard)

    tasks: set[asyncio.Task[None]] = set()
    puller = Puller(connection, subjects.inbox_stream(subjects.ARBITER), _ROUNDS_AT_ONCE, receive)
    try:
        await link.open()
        await puller.start()
        ready()
        raise await asyncio.shield(connection.ended)
    finally:
        await puller.stop()
        for task in tasks:
            task.cancel()
        await connection.close()
