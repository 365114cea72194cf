"""Slack, by incoming webhook or as a bot."""

import hmac
import html
import json
import re
import time
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import parse_qs

from pydantic import model_validator

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import (
    TOLERANCE,
    UNVERIFIED,
    BaseUrl,
    Secret,
    Url,
    Wiring,
    rates,
    reveal,
    same,
)
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted, Click, Reaction
from reachbus.adapters.channels.splitting import shorten, utf16
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.config.units import Section


def signature(secret: str, timestamp: str, body: bytes) -> str:
    return "v0=" + hmac.digest(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hex()


class SlackSettings(Section):
    url: Url | None = None
    token: Secret | None = None
    channel: str | None = None
    signing_secret: Secret | None = None
    base_url: BaseUrl = "https://slack.com"

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.url) == bool(self.token):
            raise ValueError("give either `url` (an incoming webhook) or `token` (a bot)")
        if self.url and self.channel:
            raise ValueError("an incoming webhook has its own channel; leave `channel` out")
        return self


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _button(label: str, action: str, **rest: str) -> dict[str, Any]:
    return {"type": "button", "text": _plain(label), "action_id": action, **rest}


def _message(page: Page) -> dict[str, Any]:
    message: dict[str, Any] = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    buttons = [_button(label, f"link{n}", url=url) for n, (label, url) in enumerate(page.links)]
    if page.asks:
        buttons[:0] = [
            _button("Approve", "approve", value=page.asks, style="primary"),
            _button("Reject", "reject", value=page.asks, style="danger"),
        ]
    if not (page.title or buttons):
        return message | {"text": html.escape(page.text, quote=False)}
    blocks = [
        page.title and {"type": "header", "text": _plain(page.title)},
        page.body.strip() and {"type": "section", "text": _plain(page.body)},
        buttons and {"type": "actions", "elements": buttons},
        {"type": "context", "elements": [_plain(page.footer)]},
    ]
    preview = html.escape(shorten(page.text, 300), quote=False)
    return message | {"text": preview, "blocks": list(filter(None, blocks))}


class SlackChannel(ChatAdapter[SlackSettings]):
    Settings = SlackSettings
    rates = rates("1/s")
    limit = 3000
    digest_bytes = 1400
    link_buttons = True

    def __init__(self, settings: SlackSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.clickable = settings.signing_secret is not None
        if settings.token:
            self.address = re.compile(r"#?[\w.-]{1,80}")
            self.destination = settings.channel

    def size(self, page: Page) -> int:
        return utf16(page.body)

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        if self.settings.url:
            reply = await web.request(self.wiring, reveal(self.settings.url), _message(page))
            web.expect_success(reply, "Slack")
            ok = web.json_object(reply).get("ok", reply.text.strip() == "ok" or None)
            if ok is False:
                raise Refused(f"Slack answered: {reply.text}")
            return Accepted(verified=ok is True), {}  # any web page answers 200
        answer = await self._call("chat.postMessage", {"channel": page.to, **_message(page)})
        return Accepted(answer["ts"]), {"channel": answer["channel"], "ts": answer["ts"]}

    async def edit(self, page: Page, place: dict[str, Any]) -> None:
        message = _message(page)
        await self._call("chat.update", place | {key: message[key] for key in ("text", "blocks")})

    async def _call(self, method: str, body: dict[str, Any]) -> dict[str, Any]:
        headers = {"authorization": f"Bearer {reveal(self.settings.token)}"}
        url = f"{self.settings.base_url}/api/{method}"
        reply = await web.request(self.wiring, url, body, headers)
        answer = web.answer(reply, "Slack", "ok")
        if answer["ok"]:
            return answer
        error = answer.get("error")
        reason = f"Slack answered {error}."
        if error in ("rate_limited", "ratelimited"):
            raise Throttled(reason, web.wait(reply))
        if error == "service_unavailable":
            raise NotSent(reason)
        if error in ("fatal_error", "internal_error"):
            raise Uncertain(reason, answered=True)
        raise Refused(reason)

    async def react(self, headers: Mapping[str, str], body: bytes) -> Reaction:
        secret = reveal(self.settings.signing_secret)
        timestamp = headers.get("x-slack-request-timestamp", "")
        signed = secret and same(
            headers.get("x-slack-signature"), signature(secret, timestamp, body)
        )
        if not signed or abs(time.time() - int(timestamp)) > TOLERANCE:
            return UNVERIFIED
        payload = json.loads(parse_qs(body.decode()).get("payload", ["{}"])[0])
        if payload.get("type") != "block_actions":
            return Reaction()
        action = payload["actions"][0]
        if action["action_id"] not in ("approve", "reject"):  # link buttons call back too
            return Reaction()
        approve = action["action_id"] == "approve"
        return Reaction(click=Click(action["value"], approve, payload["user"]["id"]))
