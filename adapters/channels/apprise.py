"""The long tail of services, through Apprise, which cannot tell whether they took a message."""

import asyncio
import re
from typing import Any

from pydantic import SecretStr, field_validator

from reachbus.adapters.channels.adapter import Secret, Wiring, rates, reveal
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted
from reachbus.adapters.channels.splitting import utf8
from reachbus.adapters.faults import Uncertain
from reachbus.config.site import VARIABLE
from reachbus.config.units import Section

try:
    import apprise
except ModuleNotFoundError:
    raise ImportError("install the extra reachbus[apprise]") from None

SMALLEST_PAGE = 1500
# Apprise passes mentions, tags and labelled links on as they are, and each service has its own.
_LIVE = re.compile(r"<(?=[^\s\d=])|@(?=(?:all|channel|everyone|here|room)\b)|\](?=\()", re.I)
_FULL_WIDTH = {"<": "＜", "@": "＠", "]": "］"}


def _content(page: Page) -> str:
    return _LIVE.sub(lambda match: _FULL_WIDTH[match[0]], page.text)


class AppriseSettings(Section):
    url: Secret

    @field_validator("url")
    @classmethod
    def _is_known(cls, url: SecretStr) -> SecretStr:
        if not VARIABLE.search(reveal(url)) and len(apprise.Apprise(reveal(url))) != 1:
            raise ValueError("write one URL that Apprise knows, like ntfy://host/topic")
        return url


class AppriseChannel(ChatAdapter[AppriseSettings]):
    Settings = AppriseSettings
    rates = rates("1/s")

    def __init__(self, settings: AppriseSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self._apprise = apprise.Apprise(reveal(settings.url))
        service = self._apprise[0]
        # Where a message is too small for a page's title and footer, Apprise cuts our pages up.
        service.overflow_mode = apprise.OverflowMode.SPLIT
        self.limit = max(service.body_maxlen, SMALLEST_PAGE)
        self.digest_bytes = self.limit // 3

    def size(self, page: Page) -> int:
        return utf8(_content(page))

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        await asyncio.to_thread(self._notify, _content(page))
        return Accepted(verified=False), {}

    def _notify(self, text: str) -> None:
        with self._apprise.notify(text, body_format=apprise.NotifyFormat.TEXT) as result:
            if not result:
                # A refusal and a lost answer look alike from here.
                said = " ".join(entry.message for entry in result.logs())
                raise Uncertain(f"Apprise reported a failure. {said}", answered=True)
