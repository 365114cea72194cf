"""A WeCom group's robot."""

from typing import Any

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import UrlSettings, rates, reveal
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted
from reachbus.adapters.channels.splitting import utf8

THROTTLED = {45009}


def _content(page: Page) -> str:
    # `<@id>` mentions a person even in a text message, and WeCom has no escape.
    return page.text.replace("<@", "＜@")


class WeComChannel(ChatAdapter[UrlSettings]):
    Settings = UrlSettings
    rates = rates("20/min")
    limit = 2048
    digest_bytes = 1000

    def size(self, page: Page) -> int:
        return utf8(_content(page))

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        body = {"msgtype": "text", "text": {"content": _content(page)}}
        reply = await web.request(self.wiring, reveal(self.settings.url), body)
        web.expect_errcode(reply, "WeCom", THROTTLED)
        return Accepted(), {}
