"""A Discord channel's webhook."""

import re
from typing import Any

import httpx

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import UrlSettings, rates, reveal
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted
from reachbus.adapters.channels.splitting import utf16
from reachbus.adapters.faults import Throttled

NO_PREVIEWS = 4
# A plain URL stays as it is: Discord reads no markup inside one, and a backslash would break it.
_MARKUP = re.compile(
    r"(?P<url>(?<!\S)https?://[\w./:?=&%#+-]+(?!\S))|[\\`|*_~\[<]|^(?P<indent> *)(?P<block>[>#-])",
    re.MULTILINE,
)


def _escape(match: re.Match[str]) -> str:
    if match["block"]:
        return f"{match['indent']}\\{match['block']}"
    return match["url"] or f"\\{match[0]}"


def _message(page: Page) -> dict[str, Any]:
    content = _MARKUP.sub(_escape, page.text)
    if page.title:
        title, _, rest = content.partition("\n")
        content = f"**{title}**\n{rest}"
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": NO_PREVIEWS}


class DiscordChannel(ChatAdapter[UrlSettings]):
    Settings = UrlSettings
    rates = rates("5/2s", "30/min")
    limit = 2000
    digest_bytes = 750

    def size(self, page: Page) -> int:
        return utf16(_message(page)["content"])

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        # Without `wait`, Discord answers 204 even for a message that it did not save.
        url = httpx.URL(reveal(self.settings.url)).copy_set_param("wait", "true")
        if message_id := (await self._call("POST", url, page)).get("id"):
            return Accepted(str(message_id)), {"id": message_id}
        return Accepted(verified=False), {}

    async def edit(self, page: Page, place: dict[str, Any]) -> None:
        url = httpx.URL(reveal(self.settings.url))
        path = f"{url.path.rstrip('/')}/messages/{place['id']}"
        await self._call("PATCH", url.copy_with(path=path), page)

    async def _call(self, method: str, url: httpx.URL, page: Page) -> dict[str, Any]:
        reply = await web.request(self.wiring, str(url), _message(page), method=method)
        answer = web.json_object(reply)
        if reply.status_code == 429:
            raise Throttled(
                "Discord asked us to slow down.", web.wait(reply, answer.get("retry_after"))
            )
        web.expect_success(reply, "Discord")
        return answer
