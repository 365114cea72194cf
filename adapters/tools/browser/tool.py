"""The gateway's side of a browser tool: arguments, the saved login, and the workers."""

import hashlib
import importlib.util
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.adapter import (
    GENTLE,
    Adapter,
    Args,
    BadArgument,
    Session,
    SessionExpired,
    Setup,
    actor,
)
from reachbus.adapters.tools.browser.settings import BrowserSettings, Login, Step
from reachbus.adapters.tools.fields import fill, slots
from reachbus.adapters.tools.http.request import Template
from reachbus.adapters.tools.http.settings import HttpSettings
from reachbus.adapters.tools.http.styles import escaped
from reachbus.adapters.tools.python.runner import Runner
from reachbus.adapters.tools.saved import save_privately
from reachbus.adapters.tools.secrets import SHORTEST

_DRIVER = "reachbus.adapters.tools.browser.driver"
_SLACK = 45.0  # to start Chromium and take a screenshot; the driver keeps the timeout itself


class BrowserTool(Adapter[BrowserSettings]):
    Settings = BrowserSettings
    times_itself = True
    rate = GENTLE

    def __init__(self, settings: BrowserSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._steps = [Step(goto=settings.url), *settings.steps]
        self._addresses = {
            step.goto: Template(HttpSettings(url=step.goto)) for step in self._steps if step.goto
        }
        origin = self._addresses[settings.url].origin
        self.target = f"{origin.host}:{origin.port}"
        looks = all(step.goto or step.wait for step in self._steps)
        self.read_only = self.idempotent = looks and not (settings.function or settings.confirm)
        texts = (text for s in self._steps for text in (s.goto, s.value, s.has_text) if text)
        in_addresses = (name for address in self._addresses.values() for name in address.needs)
        self.needs = tuple(dict.fromkeys([*in_addresses, *(n for t in texts for n in slots(t))]))
        self._logins = [login for login in (settings.login, *settings.login_for.values()) if login]
        for step in (step for login in self._logins for step in login.steps):
            if step.fill and step.value and "pass" in step.fill.lower():
                setup.secrets.add(step.value)
        module = (settings.function or f"{_DRIVER}:").rpartition(":")[0]
        chromium = ("browser", settings.executable, settings.sandbox)
        self._runner = Runner(setup, module, settings.env, settings.workers, chromium)

    async def open(self) -> None:
        if not importlib.util.find_spec("playwright"):
            raise Refused("install reachbus[browser] to use browser tools")
        if self.settings.function and self.parameters is None:
            described = await self._runner.describe(self.settings.function, given=1)
            self.description, self.parameters = described["description"], described["parameters"]

    def outdated(self) -> bool:
        return self._runner.edited()

    def check(self, args: Args) -> None:
        for name in self.needs:
            if args.get(name) is None:
                raise BadArgument(name, "the tool's steps need it (rule: required)")
        for address in self._addresses.values():
            address.address(args)

    def _login(self, attempt: Attempt) -> Login | None:
        login = self.settings.login_for.get(actor(attempt), self.settings.login)
        if not login and self._logins:
            raise Refused(f"the tool has no login for {actor(attempt)}; add one to `login_for`")
        return login

    def account(self, attempt: Attempt) -> Hashable | None:
        login = self._login(attempt)
        return hashlib.sha256(login.model_dump_json().encode()).hexdigest()[:32] if login else None

    def _saved(self, attempt: Attempt) -> Path:
        return self.setup.site.state / "sessions" / f"{self.account(attempt)}.json"

    async def handshake(self, attempt: Attempt) -> Session:
        saved, login = self._saved(attempt), self._login(attempt)
        assert login
        if not saved.exists():
            steps = [Step(goto=login.url), *login.steps]
            state = await self._drive("log_in", steps, attempt)
            save_privately(saved, msgspec.json.encode(state))
        state = msgspec.json.decode(saved.read_bytes())
        stored = (item for origin in state["origins"] for item in origin["localStorage"])
        tokens = [item["value"] for item in stored if "token" in item["name"].lower()]
        tokens += [cookie["value"] for cookie in state["cookies"]]
        return Session(state, [token for token in tokens if len(token) >= 2 * SHORTEST])

    async def act(self, args: Args, attempt: Attempt, session: Any) -> Any:
        self.check(args)
        steps = [self._filled(step, args) for step in self._steps]
        try:
            return await self._drive("act", steps, attempt, state=session, args=args)
        except SessionExpired:
            saved = self._saved(attempt)
            if saved.exists() and msgspec.json.decode(saved.read_bytes()) == session:
                saved.unlink(missing_ok=True)
            raise

    def _filled(self, step: Step, args: Args) -> Step:
        if step.goto:
            fragment = "".join(step.goto.partition("#")[1:])  # a one-page application's route
            quoted = {name: escaped(args[name]) for name in slots(fragment)}
            return Step(goto=self._addresses[step.goto].address(args) + fill(fragment, quoted))
        texts = {"value": step.value, "has_text": step.has_text}
        return step.model_copy(update={k: fill(v, args) for k, v in texts.items() if v})

    async def _drive(self, task: str, steps: list[Step], attempt: Attempt, **more: Any) -> Any:
        login = self._login(attempt)
        pages = [step.goto for step in (*steps, *(login.steps if login else ())) if step.goto]
        job = {
            "settings": self.settings.model_dump(mode="json", exclude={"login", "login_for"}),
            "steps": [step.model_dump() for step in steps],
            "own": [str(URL(page).origin()) for page in (*pages, *([login.url] if login else ()))],
            "login_url": login and login.url,
            "ready": login and login.ready,
            "timeout": self.setup.timeout,
            "repeatable": self.idempotent or bool(self.setup.spec.idempotent),
            "secrets": self.setup.secrets.forms,
            **more,
        }
        limit = self.setup.timeout + _SLACK
        return await self._runner.call(f"{_DRIVER}:{task}", {"job": job}, attempt, limit)
