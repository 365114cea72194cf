"""The `planner:` section of an agent, and the names by which others recognise its tasks."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reachbus.config.units import Duration, Section

VARIABLE = "REACH_PLANNER"  # holds this section as JSON, in the planner's own process
MODEL_NOTE = "Model: "  # begins the note in which a planner names its model

Temperature = Annotated[float, Field(ge=0, le=2)] | None  # None leaves it to the model


def task_topic(planner: str) -> str:
    """An `ask` of this topic that begins a trace is a task."""
    return f"task.{planner}"


class Temperatures(Section):
    plan: Temperature = 0.2
    act: Temperature = 0
    summarise: Temperature = 0.7


class Budget(Section):
    steps: int = Field(20, ge=1, le=1000)
    tokens: int = Field(200_000, ge=1)
    time: Duration = 2 * 86400  # waiting included, so longer than an approval's 24 h


class Planner(Section):
    model: str = Field(min_length=1)
    api: Literal["openai", "anthropic"] = "openai"
    url: str | None = Field(None, pattern=r"^(https?://|\$\{)")  # default: the maker's own
    key: str | None = Field(None, repr=False)
    mode: Literal["tools", "schema"] = "tools"
    instructions: str = Field("", max_length=50_000)
    approvers: list[str] = Field(default_factory=list)  # whom it may ask; default: the task's user
    temperature: Temperatures = Temperatures()
    budget: Budget = Budget()
    timeout: Duration = 120  # of one request to the model
    reply_tokens: int = Field(4096, ge=16)
    tools_shown: int = Field(20, ge=1, le=100)  # with more, the model searches
    result_characters: int = Field(8000, ge=100, le=100_000)  # of a result, as the model sees it
    concurrency: int = Field(8, ge=1)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not (self.url or self.key):
            raise ValueError('give the `key`, like "${MODEL_KEY}", or the `url` of a local model')
        if self.mode == "schema" and self.api != "openai":
            raise ValueError("`mode: schema` is for OpenAI-compatible servers; leave it out")
        return self
