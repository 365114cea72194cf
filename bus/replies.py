"""What the gateway sends to a principal: results to one process, deliveries to its inbox."""

from msgspec import Raw, Struct

from reachbus.bus.errors import Failure
from reachbus.bus.requests import NULL


class Result(Struct, omit_defaults=True, gc=False):
    """Results travel as a JSON array. One without an `id` is for every process."""

    id: str | None = None
    value: Raw = NULL
    error: Failure | None = None
    trace_id: str | None = None
    action_id: str | None = None
    waiting: str | None = None  # not the outcome yet: what the action is waiting for
    closed: list[str] | None = None  # deliveries that were cancelled or ran out of time
    roll_call: str | None = None  # to be answered with the `present` command


class Delivery(Struct, omit_defaults=True, gc=False):
    id: str
    topic: str
    body: Raw
    trace_id: str
    user: str
    chain: list[str]  # ends with the recipient
    sent: float  # seconds since 1970
    deadline: float
    v: int = 1
