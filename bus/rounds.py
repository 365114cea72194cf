"""What passes between the gateway and the arbiter."""

from typing import Any, Literal

from msgspec import Struct


class Proposal(Struct):
    action_id: str
    agent: str  # the proposer; a user may be one too
    tool: str
    args: dict[str, Any]
    score: float
    reason: str
    stance: Literal["for", "abstain", "veto"]
    user: str
    trace_id: str


class Rules(Struct):
    """The contest's settings at the time when the round opened."""

    policy: str
    max_score: float | None = None
    caps: dict[str, float] = {}
    vetoes: list[str] = []
    priority: list[str] = []
    quorum: int | None = None
    rule: str | None = None
    on_silence: str = "nobody"


class Ruling(Struct):
    """A judge's, a person's or an operator's word: `{"winner": agent or null, "reason": text}`."""

    by: str
    answer: Any


class Round(Struct):
    """A closed round, as it arrives in the arbiter's inbox. Proposals are in order of arrival."""

    id: str
    contest: str
    resource: dict[str, Any]
    rules: Rules
    proposals: list[Proposal]
    ruling: Ruling | None = None


class Verdict(Struct):
    """`ranking` holds action ids: the winner, then those who may go if it has no effect."""

    round: str
    ranking: list[str]
    reason: str
