"""The ledger's records, as far as Python reads them. The Lua scripts write them."""

from typing import Any, Literal

from msgspec import Raw, Struct

State = Literal[
    "pending",
    "awaiting_approval",
    "running",
    "succeeded",
    "failed",
    "unknown",
    "rejected",
    "expired",
    "lost",
    "cancelled",
    "rolled_back",
]
Stage = Literal["contest", "approval", "ready", "read_back", "job"]


class Place(Struct, gc=False):
    """Where an open delivery stands in its trace."""

    agent: str
    trace: str
    user: str
    chain: list[str]


class Approval(Struct):
    approvers: list[str]
    required: int
    given: list[str]
    expires: float
    allow_requester: bool = False


class Stopping(Struct):
    code: str
    message: str


class Action(Struct, gc=False):
    id: str
    kind: Literal["tool", "channel", "confirm"]
    target: str
    state: State
    by: str
    user: str
    chain: list[str]
    trace: str
    args: str = "null"  # JSON text, like `result`, `started`, `card` and `proposal`
    result: str | None = None
    code: str | None = None
    message: str | None = None
    began: float = 0
    stage: Stage = "ready"
    fence: int = 0
    stopping: Stopping | None = None  # cancelled while an attempt or job was under way

    intent: int | None = None  # the fence of the latest attempt
    first_intent: float | None = None
    fingerprint: str | None = None  # of the tool's definition at that attempt
    unreported: bool = False  # nobody has said how that attempt went
    noticed: int | None = None  # the attempt whose interruption has been dealt with
    doubt: bool = False  # some attempt may have had its effect
    probe: bool = False
    attempts: int = 0
    throttles: int = 0
    interruptions: int = 0
    read_backs: int = 0

    approval: Approval | None = None
    approved: str | None = None  # the fingerprint that the approvers agreed to
    spent: list[tuple[str, float]] = []  # on this tool by its trace, before this action
    proposal: str | None = None
    round: str | None = None

    started: str | None = None  # what the target said when the job began
    job_deadline: float | None = None
    effect: int | None = None  # its place among the trace's effects
    twin_of: str | None = None
    undoes: str | None = None

    progress: int = 0
    riders: list[str] = []  # what this send carries as a digest
    carrier: str | None = None
    card: str | None = None
    source: str | None = None  # JSON text: a tool's result that is sent on
    source_tool: str | None = None


class Round(Struct):
    id: str
    contest: str
    resource: str
    phase: str
    opened: float
    proposals: list[str]
    deciders: list[str] = []
    winner: str | None = None
    reason: str | None = None


class StoredFile(Struct):
    id: str
    by: str
    name: str
    size: int
    chunks: int
    stored: int
    trace: str | None = None


class OwedResult(Struct, gc=False):
    to: str
    address: str
    id: str | None = None
    value: str | None = None
    code: str | None = None
    message: str | None = None
    place: str | None = None
    trace: str | None = None
    action: str | None = None
    waiting: str | None = None
    closed: list[str] | None = None


class Copy(Struct, gc=False):
    id: str
    chain: list[str]
    replays: int = 0


class Parcel(Struct, gc=False):
    """One message, and its deliveries."""

    topic: str
    body: str
    trace: str
    user: str
    sent: float
    deadline: float
    copies: list[Copy]


class OwedRound(Struct):
    id: str
    data: str


class DecidedCard(Struct):
    channel: str
    card: str
    sent: str
    outcome: str
    trace: str | None = None


class Reply(Struct, gc=False):
    """What one batch gives back: an outcome for each operation, new work, and what is owed."""

    version: int
    outcomes: list[Any]
    errors: list[tuple[int, str]]
    work: list[Action]
    cards: list[DecidedCard]
    results: list[OwedResult]
    parcels: list[Parcel]
    rounds: list[OwedRound]
    events: list[Raw]
    adopted: list[str]
    kept: bool  # stored until `paid`
    soonest: float | None = None  # seconds until a timer is due
    refuses: bool = False
    bundles: dict[str, int] = {}  # by agent: how many deliveries go in one message, if not 1
