"""Feishu and Lark, by custom bot or as an app."""

import asyncio
import base64
import hmac
import re
import time
from collections.abc import Mapping
from typing import Any, Self

import httpx
from pydantic import model_validator

from reachbus.adapters.channels import feishu_callback, web
from reachbus.adapters.channels.adapter import (
    UNVERIFIED,
    BaseUrl,
    Secret,
    Url,
    Wiring,
    rates,
    reveal,
)
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted, Reaction
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.config.units import Section

THROTTLED = {11232, 11233, 11247, 230020, 99991400}
STILL_SENDING = 230049
STALE_TOKEN = 99991663
COLOURS = {"approval": "red", "operation": "orange", "notification": "blue"}
ID_TYPES = {"oc_": "chat_id", "ou_": "open_id", "on_": "union_id"}


def signature(secret: str, timestamp: str) -> str:
    return base64.b64encode(hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")).decode()


class FeishuSettings(Section):
    url: Url | None = None
    secret: Secret | None = None
    keyword: str | None = None
    app_id: str | None = None
    app_secret: Secret | None = None
    chat_id: str | None = None
    encrypt_key: Secret | None = None
    verification_token: Secret | None = None
    base_url: BaseUrl = "https://open.feishu.cn"

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        of_app = self.app_id or self.app_secret or self.chat_id or self.encrypt_key
        if of_app if self.url else self.secret or not (self.app_id and self.app_secret):
            raise ValueError(
                "give either `url` and perhaps `secret` (a custom bot), "
                "or `app_id` and `app_secret` (an app)"
            )
        if bool(self.encrypt_key) != bool(self.verification_token):
            raise ValueError("buttons need both `encrypt_key` and `verification_token`")
        return self


def _plain(text: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": text}


def _button(label: str, look: str, **behaviour: Any) -> dict[str, Any]:
    return {"tag": "button", "text": _plain(label), "type": look, "behaviors": [behaviour]}


def _card(page: Page) -> dict[str, Any]:
    """Always a card: only its `plain_text` is literal, while a text message honours `<at>`."""
    elements = [{"tag": "div", "text": _plain(page.body)}] if page.body else []
    if page.asks:
        elements += [
            _button("Approve", "primary", type="callback", value={"approve": page.asks}),
            _button("Reject", "danger", type="callback", value={"reject": page.asks}),
        ]
    elements += [_button(text, "default", type="open_url", default_url=u) for text, u in page.links]
    elements.append({"tag": "div", "text": _plain(page.footer) | {"text_size": "notation"}})
    card = {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}}
    if page.title:
        card["header"] = {"title": _plain(page.title), "template": COLOURS[page.priority]}
    return card


def _answer(reply: httpx.Response) -> dict[str, Any]:
    code = web.json_object(reply).get("code")
    if code in THROTTLED or reply.status_code == 429:
        wait = web.wait(reply, reply.headers.get("x-ogw-ratelimit-reset"))
        raise Throttled(f"Feishu asked us to slow down ({code}).", wait)
    if code == STILL_SENDING:
        raise Uncertain(f"Feishu is still sending this message ({code}).")
    answer = web.answer(reply, "Feishu", "code")
    if code != 0:
        raise Refused(f"Feishu answered {code}: {answer.get('msg')}")
    return answer


class FeishuChannel(ChatAdapter[FeishuSettings]):
    Settings = FeishuSettings
    link_buttons = True
    digest_bytes = 8000

    def __init__(self, settings: FeishuSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.keyword = settings.keyword
        if settings.url:
            self.rates = rates("5/s", "100/min")
            self.limit = 19_500  # of 20 KB, less the envelope
        else:
            self.rates = rates("5/s")
            self.limit = 29_000  # of 30 KB
            self.key_window = 3600
            self.address = re.compile(r"[\w.+@-]{1,254}")
            self.destination = settings.chat_id
            self.clickable = settings.encrypt_key is not None
        self._token = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    def size(self, page: Page) -> int:
        card = web.encode(_card(page))
        return len(card if self.settings.url else web.encode(card.decode()))

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        body: dict[str, Any] = {"msg_type": "interactive"}
        if self.settings.url:
            body["card"] = _card(page)
            if self.settings.secret:
                now = str(int(time.time()))
                body |= {"timestamp": now, "sign": signature(reveal(self.settings.secret), now)}
            _answer(await web.request(self.wiring, reveal(self.settings.url), body))
            return Accepted(), {}
        id_type = "email" if "@" in page.to else ID_TYPES.get(page.to[:3], "user_id")
        body |= {"receive_id": page.to, "content": web.encode(_card(page)).decode(), "uuid": key}
        answer = await self._call("POST", f"?receive_id_type={id_type}", body)
        message_id = answer.get("data", {}).get("message_id")
        return Accepted(message_id), {"id": message_id} if message_id else {}

    async def edit(self, page: Page, place: dict[str, Any]) -> None:
        await self._call("PATCH", f"/{place['id']}", {"content": web.encode(_card(page)).decode()})

    async def _call(self, method: str, path: str, body: dict[str, Any]) -> dict[str, Any]:
        url = f"{self.settings.base_url}/open-apis/im/v1/messages{path}"
        token = None
        for _ in range(2):
            token = await self._fresh_token(refused=token)
            headers = {"authorization": f"Bearer {token}"}
            reply = await web.request(self.wiring, url, body, headers, method)
            if web.json_object(reply).get("code") != STALE_TOKEN:
                break
        return _answer(reply)

    async def _fresh_token(self, refused: str | None) -> str:
        async with self._renewing:
            if self._token == refused or time.monotonic() >= self._renew_at:
                settings = self.settings
                url = f"{settings.base_url}/open-apis/auth/v3/tenant_access_token/internal"
                login = {"app_id": settings.app_id, "app_secret": reveal(settings.app_secret)}
                try:
                    answer = _answer(await web.request(self.wiring, url, login))
                except Uncertain as fault:  # about the login; the message has not left
                    raise NotSent(f"No access token came: {fault}") from None
                self._token = answer["tenant_access_token"]
                self._renew_at = time.monotonic() + answer["expire"] - 300
            return self._token

    async def react(self, headers: Mapping[str, str], body: bytes) -> Reaction:
        if not self.clickable:
            return UNVERIFIED
        key, token = reveal(self.settings.encrypt_key), reveal(self.settings.verification_token)
        return feishu_callback.react(key, token, headers, body)
