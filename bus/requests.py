"""What a principal puts in its outbox: one request, or a JSON array of them.

Nothing here names the sender, the user or the chain. The gateway takes the sender from the stream
and the rest from its record of the delivery.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from reachbus.bus.errors import Failure
from reachbus.bus.limits import MAX_BUNDLE
from reachbus.bus.notification import Notification

Token = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]

NULL = Raw(b"null")


class Request(
    Struct, tag_field="op", kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    id: Name = ""  # required; a request sent again keeps it
    reply: Token | None = None  # the address of the process that waits for the result
    delivery: Name | None = None  # the delivery being handled; without one, a trace begins
    run: Name | None = None  # tells one run of that delivery's handler from the next
    step: Annotated[str, Meta(max_length=64)] = ""  # the recorded step that this is made within
    key: Name | None = None  # what makes a repeat the same request; the default is `id`
    announce: bool = False  # send the trace's id at once, ahead of the outcome
    v: Literal[1] = 1


class Call(Request, tag="call"):
    tool: Name
    args: Raw = Raw(b"{}")
    mode: Literal["call", "start", "propose"] = "call"
    then: Name | None = None
    score: float = 0
    reason: Annotated[str, Meta(max_length=4000)] = ""
    stance: Literal["for", "abstain", "veto"] = "for"


class Notify(Request, tag="notify"):
    channel: Name
    message: Notification


class Confirm(Request, tag="confirm"):
    question: Annotated[str, Meta(min_length=1, max_length=4000)]
    approvers: Annotated[list[Name], Meta(min_length=1, max_length=100)]
    expires: Seconds | None = None
    channel: Name | None = None


class Send(Request, tag="send"):
    verb: Literal["publish", "ask", "broadcast"]
    topic: Name
    body: Raw = NULL
    to: Name | None = None
    timeout: Seconds | None = None  # a broadcast's
    quorum: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    deadline: Seconds | None = None  # the trace's, where this begins one


class Done(Request, tag="done"):
    """Closes the delivery: with an answer, an error, or by relaying `body` to `topic`."""

    body: Raw = NULL
    error: Failure | None = None
    crashed: bool = False  # the error is the handler's own fault, so the message is a dead letter
    topic: Name | None = None
    to: Name | None = None
    # An offer to take this many deliveries in one inbox message, for the next second.
    bundle: Annotated[int, Meta(ge=1, le=MAX_BUNDLE)] = 1


class Resume(Request, tag="resume"):
    """Asks whether a delivery that came late or again is still open."""

    # `crashed` counts toward the dead letters; `released` takes one such count back.
    after: Literal["delay", "crashed", "released"] = "delay"


class Job(Request, tag="job"):
    action_id: Name
    do: Literal["wait", "status", "cancel"]


class Note(Request, tag="note"):
    text: Annotated[str, Meta(max_length=65536)]


class Step(Request, tag="step"):
    """Reads the value recorded under `key`, after recording `value` if there was none."""

    value: Raw = Raw()


class Shared(Request, tag="shared"):
    """Reads one shared value, or writes it if it is still at `version`."""

    name: Name
    value: Raw = Raw()
    version: int | None = None


class PutFile(Request, tag="put_file"):
    """One chunk. `key` names the upload, and chunks come in order."""

    name: Name
    size: Annotated[int, Meta(ge=0)]
    index: Annotated[int, Meta(ge=0)] = 0
    data: bytes = b""


class GetFile(Request, tag="get_file"):
    file: Name
    index: Annotated[int, Meta(ge=0)] = 0


class Command(Request, tag="command"):
    """Everything that inspects or steers: `tools`, `approve`, `resolve`, `trace` and the like."""

    name: Name
    params: dict[str, Any] = {}


AnyRequest = (
    Call
    | Notify
    | Confirm
    | Send
    | Done
    | Resume
    | Job
    | Note
    | Step
    | Shared
    | PutFile
    | GetFile
    | Command
)
