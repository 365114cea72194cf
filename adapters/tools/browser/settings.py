"""The `browser:` section of a tool."""

from typing import Self

from pydantic import Field, model_validator

from reachbus.adapters.tools.fields import FunctionName, Text, WebAddress, slots
from reachbus.adapters.tools.hosts import Host, Network
from reachbus.config.units import Duration, Expression, Section

ACTIONS = ("goto", "fill", "select", "check", "press", "upload", "click", "download", "wait")


class Step(Section):
    """One action, on the element that its selector finds."""

    goto: WebAddress | None = None
    fill: str | None = None
    select: str | None = None
    check: str | None = None
    press: str | None = None
    upload: str | None = None
    click: str | None = None
    download: str | None = None
    wait: str | None = None
    value: Text | None = None
    within: str | None = None  # look inside this element, such as a table's row
    has_text: Text | None = None  # it, or else the element, holds an element with just this text

    @property
    def action(self) -> tuple[str, str]:
        return next((name, getattr(self, name)) for name in ACTIONS if getattr(self, name))

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if sum(bool(getattr(self, name)) for name in ACTIONS) != 1:
            raise ValueError(f"a step has exactly one of {', '.join(ACTIONS)}")
        name, selector = self.action
        if name in ("fill", "select", "press", "upload") and self.value is None:
            raise ValueError(f"`{name}` needs a `value`")
        if name != "goto" and slots(selector + (self.within or "")):
            raise ValueError("an argument may not be part of a selector; use `has_text`")
        return self


class Login(Section):
    url: WebAddress
    steps: list[Step] = Field(min_length=1)
    ready: str  # an element that only someone who is logged in sees


class Confirm(Section):
    """The response that shows that the site did it."""

    path: str  # a glob
    method: str = "POST"
    success: Expression = "true"  # over status, headers and body


class Extract(Section):
    text: str | None = None
    texts: str | None = None
    table: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.text, self.texts, self.table))) != 1:
            raise ValueError("give exactly one of text, texts and table")
        return self


class BrowserSettings(Section):
    url: WebAddress  # the first page
    steps: list[Step] = []
    function: FunctionName | None = None  # async, and takes the page first
    confirm: Confirm | None = None
    extract: dict[str, Extract] = {}
    login: Login | None = None
    login_for: dict[str, Login] = {}  # by the agent or user that acts
    hosts: list[Host] = []  # beyond those in the addresses above
    private: list[Network] = []
    step_timeout: Duration = 10
    env: dict[str, Text] = {}
    workers: int = Field(2, ge=1, le=32)
    executable: str | None = None  # the default is chromium or Chrome on PATH
    sandbox: bool | None = None  # Chromium's own; the default is on, unless we run as root
