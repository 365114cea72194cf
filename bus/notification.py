"""What an agent wants to say to people. Each channel renders it in its own way."""

from typing import Any, Literal

from msgspec import Struct

Priority = Literal["approval", "operation", "notification"]
Cell = str | int | float | bool | None


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    columns: list[str]
    rows: list[list[Cell]]


class Notification(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    text: str
    title: str | None = None
    to: list[str] = []
    figures: dict[str, Cell] = {}
    table: Table | None = None
    links: dict[str, str] = {}  # label -> URL
    files: list[str] = []  # references to the trace's files
    priority: Priority = "notification"
    fallback: str | None = None  # the channel to use if this one certainly did not take it
    receipt_within: float | None = None  # seconds after which a missing receipt raises an alert
    result_of: str | None = None  # an action of this trace, whose result is sent on


class Receipt(Struct, frozen=True, omit_defaults=True):
    """`accepted` by the service, `queued` behind a limit, or handed over `unverified`."""

    id: str
    channel: str
    state: Literal["accepted", "queued", "unverified"]
    trace_id: str
    message_id: str | None = None  # the service's own, where it gives one
    detail: dict[str, Any] = {}
