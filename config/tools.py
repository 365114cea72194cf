"""The `tools:` and `channels:` sections, apart from what each adapter owns."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from reachbus.config.units import Duration, Expression, Pause, Rate, Section


class Approval(Section):
    approvers: list[str] = Field(min_length=1)
    required: int = Field(1, ge=1)  # how many of them must agree
    agents: list[str] | None = None  # only when one of these is in the chain; globs
    when: Expression | None = None
    expires: Duration = 86400
    channel: str | None = None
    allow_requester: bool = False


class OtherTool(Section):
    """A call of another tool, with each argument given by an expression."""

    tool: str
    args: dict[str, Expression] = {}


class Check(OtherTool):
    passes: Expression = "true"
    field: str | None = None  # the argument to blame


class ReadBack(OtherTool):
    found: Expression = "true"
    confirm: bool = False  # also ask after an ordinary success


class Poll(OtherTool):
    done: Expression
    failed: Expression = "false"
    every: Duration = 5


class Callback(Section):
    secret: str
    sources: list[str] = []  # addresses or networks; empty allows any


class Job(Section):
    poll: Poll | None = None
    callback: Callback | None = None
    cancel: OtherTool | None = None
    deadline: Duration = 86400

    @model_validator(mode="after")
    def _can_finish(self) -> Self:
        if not (self.poll or self.callback):
            raise ValueError("a job needs `poll` or `callback` to learn that it is done")
        return self


class Retries(Section):
    after: list[Pause] = [0.2, 0.8]  # one pause for each retry
    throttled: int = Field(5, ge=0)


class Breaker(Section):
    failures: int = Field(5, ge=1)
    pause: Duration = 30


class _Adapted(Section):
    """A section with one more key, which names an adapter and holds its settings."""

    model_config = ConfigDict(extra="allow")

    description: str = ""
    enabled: bool = True
    rate: Rate | None = None
    timeout: Duration | None = None  # the default depends on the kind
    connect_timeout: Duration = 3

    @property
    def kind(self) -> str:
        return next(iter(self.model_extra or ()), "")

    @property
    def settings(self) -> Any:
        """The adapter's section, with `${VARIABLES}` unresolved."""
        return (self.model_extra or {})[self.kind]


class Tool(_Adapted):
    parameters: dict[str, Any] | bool | None = None
    idempotent: bool | None = None  # the default depends on the kind
    key_window: Duration = 86400  # how long the target remembers an idempotency key
    repair: bool = True
    pick: str | None = None  # JMESPath over the result
    sensitive: list[str] = []  # fields of arguments and results that the audit trail hides
    concurrency: int = Field(256, ge=1)
    retries: Retries = Retries()
    breaker: Breaker = Breaker()
    approval: Approval | None = None
    check: Check | None = None
    read_back: ReadBack | None = None
    job: Job | None = None
    undo: OtherTool | None = None


class RecipientRule(Section):
    when: Expression


class Channel(_Adapted):
    recipients: list[str] | RecipientRule = []  # whom `to` may name
    template: str | None = None
    digest: bool | None = None  # the default depends on the kind
    retries: Retries = Retries(after=[1, 5, 30, 120, 600], throttled=20)
