"""Python functions as tools. This file is all that their authors import."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from reachbus.adapters.attempt import File
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain

__all__ = ["NotSent", "Refused", "Throttled", "ToolContext", "Uncertain"]


@dataclass
class ToolContext:
    """A function gets this through a parameter of this type, which agents do not see."""

    action_id: str
    key: str  # the same for every attempt of this action, and for no other action
    trace_id: str
    user: str
    chain: list[str]
    callback_url: str | None
    _ask: Callable[..., Any] = field(repr=False)

    def read_file(self, reference: str) -> File:
        return File(*self._ask("read_file", reference))

    def save_file(self, name: str, data: bytes) -> str:
        """Add a file to the trace. Returns its reference."""
        return str(self._ask("save_file", name, data))
