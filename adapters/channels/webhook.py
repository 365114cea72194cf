"""Structured JSON to any receiver, signed as Standard Webhooks describes."""

import time
from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import Field, SecretStr, field_validator

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import (
    ChannelAdapter,
    Secret,
    Url,
    Wiring,
    reveal,
)
from reachbus.adapters.channels.message import Accepted, Item
from reachbus.adapters.channels.templates import fields
from reachbus.adapters.channels.webhook_signature import signature, signing_key, verify
from reachbus.adapters.faults import Uncertain
from reachbus.config.site import VARIABLE
from reachbus.config.units import Duration, Section

__all__ = ["WebhookChannel", "verify"]


class WebhookSettings(Section):
    url: Url
    secret: Secret | None = None
    previous_secret: Secret | None = None  # signs too, while the receiver changes over
    headers: dict[str, Secret] = Field(default_factory=dict)
    dedupes: bool = False  # the receiver drops a `webhook-id` that it has seen
    key_window: Duration = 86400

    @field_validator("secret", "previous_secret")
    @classmethod
    def _decodes(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not VARIABLE.search(reveal(secret)):
            signing_key(reveal(secret))
        return secret

    @field_validator("headers")
    @classmethod
    def _are_lines(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not ((line := name + reveal(value)).isascii() and line.isprintable()):
                raise ValueError(f"the header {name!r} must be one line of ASCII")
        return headers


class WebhookChannel(ChannelAdapter[WebhookSettings, bytes]):
    Settings = WebhookSettings
    template_form = "json"

    def __init__(self, settings: WebhookSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self._url = reveal(settings.url)
        self._headers = {name: reveal(text) for name, text in settings.headers.items()}
        secrets = filter(None, (settings.secret, settings.previous_secret))
        self._keys = [signing_key(reveal(secret)) for secret in secrets]
        self._shape = (
            wiring.template if wiring.template and wiring.template.form == "json" else None
        )
        self.key_window = settings.key_window if settings.dedupes else 0
        self.digest_bytes = 0 if self._shape else 16_000

    def check(self, to: list[str]) -> None:
        """`to` is passed on for the receiver to act on."""

    def render(self, items: list[Item]) -> list[bytes]:
        first = items[0]
        if self._shape and not first.card:
            return [self._shape.render(item).encode() for item in items]
        if len(items) > 1:
            kind, data = "digest", {"items": [self._data(item) for item in items]}
        else:
            kind, data = "approval" if first.card else "notification", self._data(first)
        event = {"type": f"reach.{kind}", "timestamp": datetime.now(UTC), "data": data}
        return [msgspec.json.encode(event)]

    def _data(self, item: Item) -> dict[str, Any]:
        data = fields(item)
        for entry, file in zip(data["files"], item.files, strict=True):
            del entry["cid"]
            entry["data"] = file.data  # becomes base64
        if item.card:
            expires = datetime.fromtimestamp(item.card.expires, UTC)
            data["approval"] = msgspec.to_builtins(item.card) | {"expires": expires}
        elif self.wiring.template:
            data["text"] = self.wiring.template.render(item)
        return data

    async def post(self, part: bytes, key: str) -> Accepted:
        message_id, timestamp = f"msg_{key}", str(int(time.time()))
        headers = {**self._headers, "webhook-id": message_id, "webhook-timestamp": timestamp}
        if self._keys:
            headers["webhook-signature"] = " ".join(
                signature(each, message_id, timestamp, part) for each in self._keys
            )
        reply = await web.request(self.wiring, self._url, part, headers)
        if reply.status_code in (302, 303):  # how some receivers point to what they have done
            raise Uncertain(
                f"The receiver answered HTTP {reply.status_code}, which does not say whether it "
                "took the message. Redirects are not followed.",
                answered=True,
            )
        web.expect_success(reply, "The receiver")
        return Accepted(message_id)
