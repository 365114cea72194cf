"""The audit service. Of several, one seals and answers, and the others wait to take over."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

import msgspec
import nats.errors
from nats.aio.msg import Msg

from reachbus.audit import chain
from reachbus.audit.archive import Archive
from reachbus.audit.database import ArchiveError, Database, open_database
from reachbus.audit.feed import Feed
from reachbus.audit.policy import Policy
from reachbus.audit.queries import Queries
from reachbus.audit.sealer import Sealer
from reachbus.bus.connection import Connection, connect
from reachbus.bus.errors import ReachError
from reachbus.bus.events import Answer, Query
from reachbus.bus.subjects import AUDIT_QUERIES
from reachbus.config.site import Site
from reachbus.ledger.client import Ledger

if TYPE_CHECKING:
    from reachbus.audit.telemetry import Telemetry

_CHECKPOINT_SECONDS = 1.0
_RETENTION_SECONDS = 3600.0  # at most, between two rounds
_FINISH_SECONDS = 1.5
_STOPPING = Answer(code="unavailable", message="The audit service is stopping.")
_log = logging.getLogger("reachbus.audit")


async def serve(site: Site, ready: Callable[[], None]) -> None:
    """Ends if the archive fails. The stream keeps the events until a service is back."""
    try:
        await _serve(site, ready)
    except ArchiveError as error:
        raise ReachError("unavailable", str(error)) from error


async def _serve(site: Site, ready: Callable[[], None]) -> None:
    folder = chain.audit_folder(site.state)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    async with contextlib.AsyncExitStack() as stack:
        db = open_database(site.archive, folder, writable=True)
        stack.push_async_callback(db.aclose)
        connection = await connect(site.nats, site.seed, name="audit", ca=site.ca)
        stack.push_async_callback(connection.close)
        policy = Policy(await stack.enter_async_context(Ledger(site.redis)))
        if standing_by := not await db.try_lock():
            ready()
            while not await db.try_lock():
                await asyncio.sleep(0.25)
        key = site.variables().get(chain.KEY_VARIABLE)
        sealer = await Sealer.open(Archive(db), folder, key)
        stack.push_async_callback(sealer.save_checkpoint)
        if telemetry := _telemetry():
            stack.callback(telemetry.close)
            stack.push_async_callback(_briefly, telemetry.flush)
        feed = Feed(connection, sealer, policy, folder, telemetry.add if telemetry else None)
        stack.push_async_callback(_briefly, feed.finish)
        await stack.enter_async_context(_answering(connection, Queries(sealer, feed.catch_up)))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(feed.run())
                tasks.create_task(_watch_lock(db))
                tasks.create_task(_keep_checkpoints(sealer))
                tasks.create_task(_keep_retention(sealer, policy))
                if telemetry:
                    tasks.create_task(telemetry.run())
                if not standing_by:
                    ready()
                raise await asyncio.shield(connection.ended)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


def _telemetry() -> "Telemetry | None":
    """Only when the standard variables ask for it, since the SDK is slow to import."""
    get = os.environ.get
    wanted = get("OTEL_EXPORTER_OTLP_ENDPOINT") or get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if exporters := get("OTEL_TRACES_EXPORTER"):
        wanted = "otlp" if "otlp" in exporters else None
    if not wanted or get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    from reachbus.audit.telemetry import Telemetry

    return Telemetry()


async def _briefly(finish: Callable[[], Awaitable[None]]) -> None:
    with contextlib.suppress(ArchiveError, TimeoutError):  # the stream keeps what is not archived
        await asyncio.wait_for(finish(), _FINISH_SECONDS)


@contextlib.asynccontextmanager
async def _answering(connection: Connection, queries: Queries) -> AsyncIterator[None]:
    """Every request gets an answer, even as we stop, so that its reader can ask the next sealer."""
    answering: set[asyncio.Task[Answer]] = set()

    async def answer(data: bytes) -> Answer:
        try:
            return await queries.answer(msgspec.json.decode(data, type=Query))
        except msgspec.DecodeError as error:
            return Answer(code="invalid", message=f"The query cannot be read: {error}")
        except Exception:
            _log.exception("a query failed")
            return Answer(code="failed", message="The query failed; see the audit service's log.")

    async def accept(request: Msg) -> None:
        def reply(task: asyncio.Task[Answer]) -> None:
            answering.discard(task)
            outcome = _STOPPING if task.cancelled() else task.result()
            connection.send(request.reply, msgspec.json.encode(outcome))

        if request.reply:
            answering.add(task := asyncio.create_task(answer(request.data)))
            task.add_done_callback(reply)

    subscription = await connection.nc.subscribe(AUDIT_QUERIES, queue="audit", cb=accept)
    for _ in range(2):  # nats-py's first ping can overtake the subscription
        await connection.nc.flush()
    try:
        yield
    finally:
        with contextlib.suppress(nats.errors.Error, TimeoutError):
            async with asyncio.timeout(_FINISH_SECONDS):
                # `drain` alone can lose a request, for the same reason.
                await connection.nc._send_unsubscribe(subscription._id)
                await connection.nc.flush()
                await subscription.drain()  # type: ignore[no-untyped-call]
        for task in answering:
            task.cancel()
        await asyncio.gather(*answering, return_exceptions=True)


async def _watch_lock(db: Database) -> None:
    """The lock goes with the connection, and an idle sealer must not answer on without it."""
    while True:
        await asyncio.sleep(1)
        await db.write([])


async def _keep_checkpoints(sealer: Sealer) -> None:
    while True:
        grown = sealer.grown
        await sealer.save_checkpoint()
        await asyncio.sleep(_CHECKPOINT_SECONDS)
        await grown.wait()


async def _keep_retention(sealer: Sealer, policy: Policy) -> None:
    await policy.refresh()
    last = 0.0
    while True:
        now, retention = time.time(), policy.retention
        if retention and now - last >= min(retention / 10, _RETENTION_SECONDS):
            await sealer.prune(now - retention)
            last = now
        await asyncio.sleep(1)
