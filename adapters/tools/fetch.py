"""Reads a page whose address the agent chooses, on the hosts that the tool allows."""

import asyncio
from contextlib import suppress
from typing import Any

from multidict import CIMultiDict
from pydantic import ByteSize, Field
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.adapter import Adapter, Args, BadArgument, NoResult, Setup
from reachbus.adapters.tools.challenges import CHALLENGE, TITLES, announces_challenge
from reachbus.adapters.tools.fields import HeaderValue, Size
from reachbus.adapters.tools.hosts import Host, Hosts, Network
from reachbus.adapters.tools.http.exchange import MAX_REDIRECTS, Courier, Reply
from reachbus.adapters.tools.http.request import Request
from reachbus.adapters.tools.page_text import PageText
from reachbus.config.units import Section

_MOST_TEXT = 200_000  # characters; with the links, a result stays below the limit of a message


class FetchSettings(Section):
    hosts: list[Host] = Field(min_length=1)
    private: list[Network] = []
    max_reply: Size = ByteSize(4 << 20)
    user_agent: HeaderValue = "Agent-Reach"


class FetchTool(Adapter[FetchSettings]):
    Settings = FetchSettings
    default_timeout = 10
    read_only = idempotent = True

    def __init__(self, settings: FetchSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._hosts = Hosts(settings.hosts, settings.private)
        self._courier = Courier(setup)
        self.needs = ("url",)
        self.description = f"Read a web page. Allowed hosts: {', '.join(settings.hosts)}."
        self.parameters = {
            "type": "object",
            "properties": {"url": {"type": "string", "maxLength": 8000}},
            "required": ["url"],
            "additionalProperties": False,
        }

    def check(self, args: Args) -> None:
        with suppress(KeyError, TypeError, ValueError):
            if self._hosts.lists(URL(args["url"])):
                return
        hosts = ", ".join(self.settings.hosts)
        raise BadArgument("url", f"it must be an http or https address on one of: {hosts}")

    async def act(self, args: Args, attempt: Attempt, session: None) -> Any:
        self.check(args)
        reply = await self._get(URL(args["url"]))
        kind = reply.response.content_type
        result = {"url": str(reply.url), "content_type": kind}
        if reply.flaw:
            raise NoResult(reply.flaw)
        if not kind.startswith("text/") and not kind.endswith(("json", "xml")):
            return result | await self._courier.save(reply, attempt)
        if "html" not in kind:
            return result | _cut(reply.text())
        page = await asyncio.to_thread(PageText, reply.text(), reply.url)
        if page.title.lower() in TITLES:
            raise Refused(CHALLENGE)
        return result | {"title": page.title[:1000], **_cut(page.text), "links": page.links}

    async def _get(self, url: URL) -> Reply:
        headers = CIMultiDict({"User-Agent": self.settings.user_agent})
        for _ in range(MAX_REDIRECTS + 1):
            request = Request("GET", url, headers)
            reply = await self._courier.visit(request, self.settings.max_reply, self._hosts)
            if where := reply.location():
                url = where
            elif 200 <= reply.status < 300 and not announces_challenge(reply.response.headers):
                return reply
            else:
                raise self._courier.fault(reply)
        raise Refused(f"more than {MAX_REDIRECTS} redirects")


def _cut(text: str) -> dict[str, Any]:
    return {"text": text[:_MOST_TEXT], "complete": len(text) <= _MOST_TEXT}
