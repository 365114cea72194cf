"""The streams and consumers in HUB. Everything here is safe to do again."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Iterable
from typing import Any, NamedTuple

import nats.errors

from reachbus.bus import subjects
from reachbus.bus.connection import Connection
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_OUTBOX_MESSAGE
from reachbus.config.model import Config
from reachbus.identity.keys import principals

_SECOND = 10**9
_AT_ONCE = 16
_PATIENCE = 30  # seconds; a cluster may be electing a leader
_NOT_FOUND = {10014, 10037, 10043, 10057, 10059}  # consumer, message (three ways), stream
_NOT_YET = {10008}  # the cluster has no leader
_ADVICE = {10047: " Each outbox reserves 64 MiB; raise the broker's jetstream.max_file_store."}
_OURS = (subjects.outbox_stream(""), subjects.inbox_stream(""))


class _Queue(NamedTuple):
    subject: str
    ack_wait: float
    limits: dict[str, int]


def _queues(config: Config) -> dict[str, _Queue]:
    outbox = {
        "max_msgs": 250_000,
        "max_bytes": 64 << 20,
        "max_msg_size": MAX_OUTBOX_MESSAGE + 1024,  # with headers
        "duplicate_window": _SECOND,  # the ledger, not the broker, knows a repeated request
    }
    inbox = {"max_msgs": 10_000_000, "duplicate_window": 120 * _SECOND}
    audit = {"duplicate_window": 10 * _SECOND}
    queues = {subjects.AUDIT_STREAM: _Queue(subjects.AUDIT_EVENTS, 10, audit)}
    for name, has_inbox in principals(config).items():
        queues[subjects.outbox_stream(name)] = _Queue(
            subjects.outbox(name), subjects.OUTBOX_ACK_WAIT, outbox
        )
        if has_inbox:
            queues[subjects.inbox_stream(name)] = _Queue(
                subjects.inbox(name), subjects.INBOX_ACK_WAIT, inbox
            )
    return queues


async def create_streams(hub: Connection, config: Config) -> None:
    existing = await _existing(hub)
    replicas = 3 if hub.nc._server_info.get("cluster") else 1

    async def create(name: str, queue: _Queue) -> None:
        stream = {
            "name": name,
            "subjects": [queue.subject],
            "retention": "workqueue",
            "discard": "new",
            "storage": "file",
            "num_replicas": replicas,
            **queue.limits,
        }
        found = existing.get(name)
        if not found:
            await _api(hub, f"STREAM.CREATE.{name}", stream)
        elif found["config"] | stream != found["config"]:
            await _api(hub, f"STREAM.UPDATE.{name}", found["config"] | stream)
        if not found or not found["state"]["consumer_count"]:
            consumer = {
                "durable_name": name,
                "ack_policy": "explicit",
                "ack_wait": int(queue.ack_wait * _SECOND),
                "max_deliver": -1,
                "max_ack_pending": -1,
                "max_waiting": 65_536,  # open pulls, of all replicas together
            }
            request = {"stream_name": name, "config": consumer}
            await _api(hub, f"CONSUMER.DURABLE.CREATE.{name}.{name}", request)

    await _each(create(name, queue) for name, queue in _queues(config).items())
    if subjects.MARKS_STREAM not in existing:
        marks = {"name": subjects.MARKS_STREAM, "subjects": [subjects.MARKS], "max_msgs": 16}
        await _api(hub, f"STREAM.CREATE.{marks['name']}", marks | {"num_replicas": replicas})


async def stored_marks(hub: Connection) -> list[bytes]:
    """The latest of the ledger's high-water marks. A loss always takes the latest changes."""
    name = subjects.MARKS_STREAM
    state = (await _api(hub, f"STREAM.INFO.{name}")).get("state", {})
    numbers = range(state["first_seq"], state["last_seq"] + 1) if state.get("messages") else ()
    found = await asyncio.gather(
        *(_api(hub, f"STREAM.MSG.GET.{name}", {"seq": n}) for n in numbers)
    )
    return [base64.b64decode(each["message"]["data"]) for each in found if "message" in each]


async def delete_other_streams(hub: Connection, config: Config) -> None:
    """Delete the outboxes and inboxes of principals that are no longer declared."""
    others = (await _existing(hub)).keys() - _queues(config).keys()
    await _each(_api(hub, f"STREAM.DELETE.{name}") for name in others if name.startswith(_OURS))


async def purge_acknowledged(hub: Connection) -> None:
    """After a crash, nats-server 2.9 brings back acknowledged messages, which use up the limits.

    They are deleted one by one. A purge would make the consumer forget the messages that are in
    someone's hands, and never deliver them again.
    """

    async def purge(name: str, first: int) -> None:
        consumer = await _api(hub, f"CONSUMER.INFO.{name}.{name}")
        floor = consumer.get("ack_floor", {}).get("stream_seq", 0)
        while first <= floor:
            found = await _api(hub, f"STREAM.MSG.GET.{name}", {"seq": first, "next_by_subj": ">"})
            start = found.get("message", {}).get("seq", floor + 1)
            first = min(start + 256, floor + 1)
            await _each(
                _api(hub, f"STREAM.MSG.DELETE.{name}", {"seq": number, "no_erase": True})
                for number in range(start, first)
            )

    await _each(
        purge(name, stream["state"]["first_seq"])
        for name, stream in (await _existing(hub)).items()
        if stream["state"]["messages"] and name.startswith((*_OURS, subjects.AUDIT_STREAM))
    )


async def _existing(hub: Connection) -> dict[str, Any]:
    streams: list[Any] = []
    while True:
        page = await _api(hub, "STREAM.LIST", {"offset": len(streams)})
        streams += page["streams"] or []
        if not page["streams"] or len(streams) >= page["total"]:
            return {stream["config"]["name"]: stream for stream in streams}


async def _each(jobs: Iterable[Awaitable[object]]) -> None:
    remaining = iter(jobs)

    async def work() -> None:
        for job in remaining:
            await job

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


async def _api(hub: Connection, call: str, request: dict[str, Any] | None = None) -> Any:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _PATIENCE
    data = json.dumps(request).encode() if request else b""
    while loop.time() < deadline:
        try:
            answer = json.loads((await hub.nc.request(f"$JS.API.{call}", data, timeout=5)).data)
        except (nats.errors.NoRespondersError, TimeoutError):
            pass
        else:
            error = answer.get("error")
            if not error or (error["err_code"] in _NOT_FOUND and "CREATE" not in call):
                return answer
            if error["err_code"] not in _NOT_YET:
                cause = f"{error['description']}.{_ADVICE.get(error['err_code'], '')}"
                raise ReachError("unavailable", f"The broker refused {call}: {cause}")
        await asyncio.sleep(0.2)
    raise ReachError("unavailable", "JetStream does not answer. Is it enabled on the broker?")
