"""One call in the browser: its steps, and what a failure at each point proves."""

import asyncio
from contextlib import suppress
from fnmatch import fnmatchcase
from mimetypes import guess_type
from typing import Any

import msgspec
from playwright.async_api import Error, Locator, Page, Request, Response
from pydantic import BaseModel
from yarl import URL

from reachbus.adapters.faults import Fault, NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.tools import challenges
from reachbus.adapters.tools.browser.extraction import extract
from reachbus.adapters.tools.browser.gate import Gate
from reachbus.adapters.tools.browser.settings import BrowserSettings, Confirm, Step
from reachbus.adapters.tools.python import ToolContext
from reachbus.adapters.tools.python.function import load
from reachbus.config.expressions import holds

_SAFE = ("GET", "HEAD", "OPTIONS")
_LITTLE_TEXT = 1500  # a page with a captcha and no more text than this is a challenge page


class Job(BaseModel):
    settings: BrowserSettings
    steps: list[Step]
    own: list[str]
    login_url: str | None
    ready: str | None
    timeout: float
    repeatable: bool
    secrets: list[str]
    state: Any = None
    args: dict[str, Any] | None = None  # None while logging in


# The gateway knows these two by name.
class SessionExpired(Refused):
    pass


class NoResult(Fault):
    pass


class _Verdict(Exception):
    """The site's own answer to the request that mattered."""


class Visit:
    def __init__(self, page: Page, job: Job, tool: ToolContext, gate: Gate) -> None:
        self._page, self._job, self._tool, self._gate = page, job, tool, gate
        self._doing = "opening the page"
        self._presses = 0  # clicks and the like, any of which may have had an effect
        self._writes: set[Request] = set()  # all but those that the site turned away
        self._bounced_at: int | None = None  # presses made when the site asked for a login
        self._bounced_write = False
        self._document: Response | None = None
        self._blocked: str | None = None
        self._succeeded = False
        self._files: list[dict[str, Any]] = []
        self._answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        page.set_default_timeout(job.settings.step_timeout * 1000)
        page.context.on("request", self._on_request)
        page.context.on("response", self._on_response)
        page.on("requestfailed", self._on_failure)

    def _on_request(self, request: Request) -> None:
        if request.method not in _SAFE:
            self._writes.add(request)

    def _on_failure(self, request: Request) -> None:
        if request.is_navigation_request() and request.frame is self._page.main_frame:
            url = URL(request.url)
            self._blocked = self._gate.refusals.get((url.raw_host, url.port))

    def _on_response(self, response: Response) -> None:
        request, confirm = response.request, self._job.settings.confirm
        if request.is_navigation_request():
            with suppress(Error):  # a new window's first request has no frame yet
                if request.frame is self._page.main_frame:
                    self._document = response
        where = response.headers.get("location")
        to_login = where and self._is_login(URL(response.url).join(URL(where)))
        own = str(URL(response.url).origin()) in self._job.own
        if self._job.state and own and (response.status == 401 or to_login):
            self._bounced_write |= request in self._writes
            self._writes.discard(request)
            self._bounced_at = self._presses if self._bounced_at is None else self._bounced_at
        elif confirm and not self._answer.done() and self._confirms(confirm, request):
            self._answer.set_result(response)

    def _confirms(self, confirm: Confirm, request: Request) -> bool:
        matches = fnmatchcase(URL(request.url).path, confirm.path)
        return matches and request.method == confirm.method.upper()

    def _is_login(self, url: URL) -> bool:
        login = URL(self._job.login_url or "")
        place = (url.host, url.path.rstrip("/"), url.fragment.partition("?")[0])
        return place == (login.host, login.path.rstrip("/"), login.fragment)

    async def log_in(self) -> Any:
        await self._take_steps()
        self._doing = "waiting for `ready`"
        await self._page.locator(self._job.ready or "").first.wait_for()
        return await self._page.context.storage_state()

    async def act(self) -> Any:
        settings, result = self._job.settings, {}
        await self._take_steps()
        if settings.function:
            self._doing, self._presses = settings.function, self._presses + 2  # we cannot count
            result["result"] = await load(settings.function, 1)(
                self._job.args or {}, self._tool, self._page
            )
        if settings.confirm:
            result["response"] = await self._confirmation(settings.confirm)
        else:
            await self._settle()
        self._succeeded = bool(settings.confirm)
        for name, what in settings.extract.items():
            self._doing = f"extracting {name}"
            result[name] = await extract(self._page, what)
        if self._files:
            result["files"] = self._files
        if settings.function and len(result) == 1:
            return result["result"]
        return result or {"title": await self._page.title(), "text": await self._text()}

    async def _take_steps(self) -> None:
        for number, step in enumerate(self._job.steps):
            self._doing = f"step {number} ({step.action[0]})" if number else self._doing
            await self._take(step)
            if not self._answer.done():
                await self._look()

    async def _take(self, step: Step) -> None:
        action, selector = step.action
        value = step.value or ""
        if action == "goto":
            await self._page.goto(selector)
            return
        element = self._find(step)
        if action in ("click", "download", "press"):
            await element.wait_for()  # failing to find it is not yet a press
            self._presses += 1
        match action:
            case "fill":
                await element.fill(value)
            case "select":
                await element.select_option(value)
            case "check":
                await element.set_checked(value != "false")
            case "press":
                await element.press(value)
            case "click":
                await element.click()
            case "wait":
                await element.first.wait_for()
            case "upload":
                file = self._tool.read_file(value)
                kind = guess_type(file.name)[0] or "application/octet-stream"
                await element.set_input_files(
                    {"name": file.name, "mimeType": kind, "buffer": file.data}
                )
            case "download":
                async with self._page.expect_download() as started:
                    await element.click()
                download = await started.value
                name, data = download.suggested_filename, (await download.path()).read_bytes()
                self._files.append({"file": self._tool.save_file(name, data), "name": name})

    def _find(self, step: Step) -> Locator:
        outer = self._page.locator(step.within or step.action[1])
        if step.has_text is not None:  # exactly, or A001 would find the row of A0011
            exact = self._page.get_by_text(step.has_text, exact=True)
            outer = outer.filter(has=exact).or_(outer.and_(exact))
        return outer.locator(step.action[1]) if step.within else outer

    async def _look(self) -> None:
        """Stop at a page that is not the one that the steps were written for."""
        if self._expired() or self._blocked or await self._challenged(anywhere=False):
            raise Refused("the site did not show the page")
        if self._document and (status := self._document.status) >= 400:
            message = f"the page answered with HTTP {status}"
            raise {429: Throttled}.get(status, NotSent if status >= 500 else Refused)(message)

    async def _settle(self) -> None:
        """Without `confirm`, at least see the page's own writes through before it is closed."""
        self._doing = "waiting for the site"
        if not self._presses and all(step.goto or step.wait for step in self._job.steps):
            return
        await asyncio.sleep(0.25)  # a click's handler may send a moment later
        for request in list(self._writes):
            response = await request.response()
            failed = response is None or response.status >= 400
            if failed and str(URL(request.url).origin()) in self._job.own:
                raise Refused(f"a {request.method} of the page failed")
        await self._page.wait_for_load_state()
        await self._look()

    async def _confirmation(self, confirm: Confirm) -> Any:
        self._doing = f"waiting for the response to {confirm.method} {confirm.path}"
        async with asyncio.timeout(self._job.settings.step_timeout):
            while not (await asyncio.wait([self._answer], timeout=0.1))[0]:
                if self._expired() or self._page.is_closed():
                    raise Refused("the page was closed, or asks for a login")
        response, body = self._answer.result(), None
        with suppress(Error, ValueError):  # a redirect has no body
            body = await response.text()
            body = msgspec.json.decode(body)
        facts = {"status": response.status, "headers": response.headers, "body": body}
        said = f"HTTP {response.status}: {msgspec.json.encode(body).decode()}"
        if response.status >= 500:
            raise Uncertain(f"the site answered {said}")
        if response.status >= 400 or not holds(confirm.success, facts):
            raise _Verdict(f"the site answered {said}")
        return body

    async def _text(self) -> str:
        return str(await self._page.evaluate("document.body?.innerText ?? ''"))

    def _expired(self) -> bool:
        at_login = self._job.state and self._is_login(URL(self._page.url))
        starts_there = self._is_login(URL(self._job.steps[0].goto or ""))
        return self._bounced_at is not None or bool(at_login and not starts_there)

    async def _challenged(self, *, anywhere: bool) -> bool:
        if self._document and challenges.announces_challenge(self._document.headers):
            return True
        with suppress(Error):  # the page may be between two documents
            if (await self._page.title()).lower() in challenges.TITLES:
                return True
            if await self._page.locator(challenges.WIDGETS).filter(visible=True).count():
                return anywhere or len(await self._text()) < _LITTLE_TEXT
        return False

    async def fault(self, error: Exception) -> Fault:
        """What to tell the gateway. Once the page may have acted, nothing short of proof counts."""
        expired = self._expired()
        # The press whose request was turned away did nothing. Any other may have.
        presses = self._presses - (self._bounced_write and self._bounced_at == self._presses)
        harmless = self._job.repeatable or self._job.args is None or not (presses or self._writes)
        if expired and harmless:
            return SessionExpired("the site does not accept the session")
        kind, reason = await self._diagnose(error)
        message = f"{'the session expired' if expired else reason} (at: {self._doing}"
        message += f"; screenshot: {shot})" if (shot := await self._screenshot()) else ")"
        if self._succeeded:
            return NoResult(message)
        if isinstance(error, _Verdict) and len(self._writes) <= 1:
            return Refused(message)
        return kind(message) if harmless else Uncertain(message)

    async def _diagnose(self, error: Exception) -> tuple[type[Fault], str]:
        with suppress(TimeoutError):
            if await asyncio.wait_for(self._challenged(anywhere=True), 3):
                return Refused, challenges.CHALLENGE
        if self._blocked:
            return Refused, self._blocked
        # Only the first line: Playwright's log of a call repeats what was typed.
        reason = str(error).partition("\n")[0][:500] or "the time is up"
        if isinstance(error, Fault):
            return type(error), reason
        passing = "net::" in reason or "closed" in reason or "crashed" in reason
        return NotSent if passing or self._doing == "opening the page" else Refused, reason

    async def _screenshot(self) -> str | None:
        page, secrets = self._page, self._job.secrets
        typed = [
            s for s in self._job.steps if s.fill and any(x in (s.value or "") for x in secrets)
        ]
        masks = [*map(self._find, typed), *map(page.get_by_text, secrets)]
        with suppress(Exception):
            picture = await page.screenshot(mask=masks, timeout=8000)
            return self._tool.save_file("screenshot.png", picture)
        return None
