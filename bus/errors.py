"""The one error that callers see, and its form on the wire."""

from typing import Literal, Self

from msgspec import Struct

Code = Literal[
    "denied",
    "not_found",
    "invalid",
    "too_large",
    "conflict",
    "rejected",
    "expired",
    "cancelled",
    "suppressed",
    "lost",
    "unavailable",
    "failed",
    "unknown",
    "timeout",
]


class Failure(Struct, omit_defaults=True, frozen=True):
    code: Code
    message: str
    trace_id: str | None = None
    action_id: str | None = None
    place: str | None = None


class ReachError(Exception):
    """A verb did not succeed. `place` names the agent and topic, if it arose in a handler."""

    def __init__(
        self,
        code: Code,
        message: str,
        trace_id: str | None = None,
        action_id: str | None = None,
        place: str | None = None,
    ) -> None:
        super().__init__(code, message, trace_id, action_id, place)
        self.code: Code = code
        self.message = message
        self.trace_id = trace_id
        self.action_id = action_id
        self.place = place

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" + (f" (in {self.place})" if self.place else "")

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return cls(
            failure.code, failure.message, failure.trace_id, failure.action_id, failure.place
        )

    @property
    def failure(self) -> Failure:
        return Failure(self.code, self.message, self.trace_id, self.action_id, self.place)
