"""What the gateway tells an adapter about the action that it is carrying out."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class File:
    name: str
    data: bytes


class TraceFiles(Protocol):
    """The files of the attempt's trace. A reference is text like `file_` and 32 hex digits.

    Methods raise `ReachError` for a file of another trace, or one that is too large.
    """

    async def get(self, reference: str) -> File: ...

    async def put(self, name: str, data: bytes) -> str: ...

    async def list(self) -> dict[str, str]:
        """Each file's name by its reference, oldest first."""


@dataclass(slots=True)
class Attempt:
    action_id: str
    key: str  # the same for every attempt of this action, and for no other action
    trace_id: str  # 32 hex digits
    user: str
    chain: list[str]  # the agents so far; empty when the user acts directly
    files: TraceFiles
    callback_url: str | None = None  # where a long job reports back
    progress: int = 0  # `Fault.progress` of the attempt before
