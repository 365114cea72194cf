"""A DingTalk group's custom robot."""

import base64
import hmac
import time
from typing import Any

import httpx

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import Secret, Url, Wiring, rates, reveal
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted
from reachbus.config.units import Section

THROTTLED = {410100, 130101}


def signature(secret: str, milliseconds: str) -> str:
    signed = f"{milliseconds}\n{secret}".encode()
    return base64.b64encode(hmac.digest(secret.encode(), signed, "sha256")).decode()


class DingTalkSettings(Section):
    url: Url
    secret: Secret | None = None
    keyword: str | None = None


class DingTalkChannel(ChatAdapter[DingTalkSettings]):
    """Sends `text`, the one type without markup. Only an `at` object would mention anyone."""

    Settings = DingTalkSettings
    rates = rates("20/min")
    limit = 19_800  # of 20,000 bytes, less the envelope
    digest_bytes = 8000

    def __init__(self, settings: DingTalkSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.keyword = settings.keyword

    def size(self, page: Page) -> int:
        return len(web.encode(page.text))

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        url = httpx.URL(reveal(self.settings.url))
        if self.settings.secret:
            now = str(int(time.time() * 1000))
            sign = signature(reveal(self.settings.secret), now)
            url = url.copy_merge_params({"timestamp": now, "sign": sign})
        # How long `msgUuid` is remembered is not documented, so we do not rely on it.
        body = {"msgtype": "text", "text": {"content": page.text}, "msgUuid": key}
        web.expect_errcode(await web.request(self.wiring, str(url), body), "DingTalk", THROTTLED)
        return Accepted(), {}
