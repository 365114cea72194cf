"""reach.yaml as a whole. Text that refers to `${VARIABLES}` stays unresolved here."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from reachbus.config.audit import Audit
from reachbus.config.console import Console
from reachbus.config.planner import Planner, task_topic
from reachbus.config.tools import Channel, Tool
from reachbus.config.units import Duration, Expression, Pause, Rate, Section

# A principal's name becomes part of subjects, stream names and file names.
PrincipalName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,47}$")]
Role = Literal["operator", "auditor"]


class Delegates(Section):
    tools: list[str] = []
    channels: list[str] = []


class Principal(Section):
    send: list[str] = []
    tools: list[str] = []
    channels: list[str] = []
    rate: Rate | None = None  # of its actions, on all tools together
    quota: int = Field(100_000, ge=1)  # its actions that have not ended


class User(Principal):
    roles: list[Role] = []
    delegates: Delegates = Delegates()
    accounts: dict[str, str] = {}  # channel -> this user's id there, for approval buttons
    login: str | None = None  # who this user is to the console's OIDC provider


class Agent(Principal):
    roles: list[Literal["auditor"]] = []
    run: str | None = None
    planner: Planner | None = None
    replicas: int = Field(1, ge=0)
    env: dict[str, str | int | float | bool] = {}
    subscribes: list[str] = []
    starts: Rate | None = None
    inbox: int = Field(20_000, ge=1)  # open deliveries, beyond which senders are refused


class Contest(Section):
    tools: list[str] = Field(min_length=1)
    key: list[str] = []  # the arguments that name the resource
    policy: Literal["first", "priority", "score", "vote", "rule", "judge", "person"] = "score"
    window: Duration = 0.5
    expect: list[str] = []
    hold: Pause | None = None  # default: one window
    on_failure: Literal["stop", "next"] = "stop"
    max_score: float | None = Field(None, allow_inf_nan=False)
    caps: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}  # max_score, by agent
    vetoes: list[str] = []  # who may veto
    priority: list[str] = []  # for `priority`: the first named wins
    quorum: int | None = Field(None, ge=1)  # for `vote`
    rule: Expression | None = None  # for `rule`: a number for each proposal, or false to bar it
    judge: str | None = None  # for `judge`: an agent, asked on the topic `contest.NAME`
    deciders: list[str] = []  # for `person`
    channel: str | None = None  # where deciders are told
    decide_within: Duration | None = None  # default: 60 s for a judge, 24 h for a person
    on_silence: Literal["nobody", "first", "score"] = "nobody"


class TopicLoops(Section):
    feedback: int | None = Field(None, ge=0)
    hops: int | None = Field(None, ge=1)
    deliveries: int | None = Field(None, ge=1)
    duplicate_window: Pause | None = None


class Loops(Section):
    feedback: int = Field(20, ge=0)
    hops: int = Field(32, ge=1)
    deliveries: int = Field(20_000, ge=1)
    calls: int = Field(50_000, ge=1)
    duplicate_window: Pause = 5
    topics: dict[str, TopicLoops] = {}  # by glob; the first match holds


class Inbound(Section):
    user: str
    topic: str
    secret: str


class Schedule(Section):
    user: str
    cron: str | None = None
    at: datetime | None = None
    timezone: str = "UTC"
    topic: str | None = None
    body: Any = None
    task: str | None = Field(None, min_length=1)  # a request in plain words, in place of `topic`
    planner: str | None = None  # who gets it; default: the only one
    catch_up: Annotated[Duration, Field(ge=1)] = 3600  # how late a time may still fire


class Servers(Section):
    nats: str | None = None
    redis: str | None = None
    archive: str | None = None
    ca: str | None = None  # a PEM file, if the system does not trust the broker's certificate


class Retention(Section):
    trace: Duration = 7 * 86400  # how long a trace may last
    keys: Duration = 86400  # how long a trace's records outlive it


class Config(Section):
    users: dict[PrincipalName, User] = {}
    agents: dict[PrincipalName, Agent] = {}
    tools: dict[str, Tool] = {}
    channels: dict[str, Channel] = {}
    targets: dict[str, Rate] = {}  # by host, or host:port, over all tools that reach it
    alerts: str | None = None
    contests: dict[str, Contest] = {}
    inbound: dict[str, Inbound] = {}
    schedules: dict[str, Schedule] = {}
    loops: Loops = Loops()
    retention: Retention = Retention()
    audit: Audit = Audit()
    console: Console = Console()
    servers: Servers = Servers()

    @model_validator(mode="after")
    def _subscribe_planners(self) -> Self:
        for name in self.planners:
            if task_topic(name) not in (topics := self.agents[name].subscribes):
                topics.append(task_topic(name))
        return self

    @property
    def planners(self) -> list[str]:
        return [name for name, agent in self.agents.items() if agent.planner]

    def planner_of(self, schedule: Schedule) -> str | None:
        return (schedule.planner or self.planners[0]) if schedule.task else None

    @property
    def principals(self) -> dict[str, User | Agent]:
        return {**self.users, **self.agents}
