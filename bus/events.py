"""The trace stream.

A message in the AUDIT stream is a MessagePack array of `Recorded`, packed by the ledger in the same
script that made the change. It may arrive more than once. An event without an `id` is numbered on
from the message's first, and shares its `time`, `host` and `config`. Readers get `Event`, in JSON.
"""

from typing import Any

from msgspec import Raw, Struct


class _Facts(Struct, kw_only=True, omit_defaults=True):
    id: str = ""  # BATCH-NUMBER, the same on every repeat
    time: float = 0  # seconds since 1970, by the ledger's clock
    type: str
    trace_id: str | None = None
    user: str | None = None  # the trace's originator
    chain: list[str] | None = None  # the agents so far, the acting one last
    span: str | None = None  # the message, delivery, action or round that this is about
    parent: str | None = None  # the span that caused it; none at a trace's root
    began: float | None = None  # when the span began, on an event that ends it
    action_id: str | None = None
    tool: str | None = None
    channel: str | None = None
    topic: str | None = None
    host: str | None = None
    config: int | None = None  # the configuration's version
    detail: dict[str, Any] | None = None


class Recorded(_Facts, kw_only=True, gc=False):
    body: str | None = None  # JSON text: arguments, message body, notification or note
    result: str | None = None  # JSON text


class Event(_Facts, kw_only=True):
    seq: int
    body: Any = None
    result: Any = None


class Query(Struct, omit_defaults=True):
    """What the gateway asks the audit service on AUDIT_QUERIES, once it has checked the asker."""

    what: str  # "events", "trace", "search", ...
    params: dict[str, Any] = {}
    only_user: str | None = None  # set unless the asker may see everyone's traces


class Answer(Struct, omit_defaults=True):
    value: Raw = Raw(b"null")
    code: str | None = None  # an error code, with `message`
    message: str | None = None
