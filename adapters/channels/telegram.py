"""A Telegram bot."""

import json
import re
from collections.abc import Mapping
from typing import Any

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import (
    UNVERIFIED,
    BaseUrl,
    Secret,
    Wiring,
    json_reaction,
    rates,
    reveal,
    same,
)
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted, Click, Reaction
from reachbus.adapters.channels.splitting import utf16
from reachbus.adapters.faults import Refused, Throttled
from reachbus.config.units import Section

MAX_ENTITIES = 100
_LIVE = re.compile(r"(?<![\w/:])[@/][A-Za-z0-9_]+", re.ASCII)  # a mention, or a bot's command


class TelegramSettings(Section):
    token: Secret
    chat_id: int | str | None = None
    secret_token: Secret | None = None
    base_url: BaseUrl = "https://api.telegram.org"


def _message(page: Page) -> dict[str, Any]:
    """Without `parse_mode` nothing is markup, and what Telegram would make live is set as code."""
    text = page.text
    spans = [("code", *match.span()) for match in _LIVE.finditer(text)]
    if len(spans) >= MAX_ENTITIES:
        spans = [("pre", 0, len(text))]
    elif page.title and not _LIVE.search(page.title):
        spans.insert(0, ("bold", 0, len(page.title)))
    buttons = [
        {"text": label, "callback_data": f"{answer}:{page.asks}"}
        for label, answer in (("Approve", "y"), ("Reject", "n"))
    ]
    return {
        "text": text,
        "entities": [
            {"type": kind, "offset": utf16(text[:start]), "length": utf16(text[start:end])}
            for kind, start, end in spans
        ],
        "link_preview_options": {"is_disabled": True},
        "reply_markup": {"inline_keyboard": [buttons] if page.asks else []},
    }


class TelegramChannel(ChatAdapter[TelegramSettings]):
    Settings = TelegramSettings
    limit = 4096
    digest_bytes = 2000
    address = re.compile(r"-?[0-9]{1,20}|@[A-Za-z0-9_]{1,64}")

    def __init__(self, settings: TelegramSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.destination = str(settings.chat_id or "")
        self.clickable = settings.secret_token is not None
        private = self.destination.isdecimal()  # a group's id is negative
        self.rates = rates("1/s") if private else rates("1/s", "20/min")

    def size(self, page: Page) -> int:
        return utf16(page.text)

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        sent = await self._call("sendMessage", {"chat_id": page.to, **_message(page)})
        place = {"chat_id": page.to, "message_id": sent["message_id"]}
        return Accepted(str(sent["message_id"])), place

    async def edit(self, page: Page, place: dict[str, Any]) -> None:
        try:
            await self._call("editMessageText", place | _message(page))
        except Refused as fault:
            if "message is not modified" not in str(fault):
                raise

    async def _call(self, method: str, body: dict[str, Any]) -> Any:
        url = f"{self.settings.base_url}/bot{reveal(self.settings.token)}/{method}"
        reply = await web.request(self.wiring, url, body)
        hints = web.json_object(reply).get("parameters") or {}
        if "retry_after" in hints:
            raise Throttled(
                "Telegram asked us to slow down.", web.wait(reply, hints["retry_after"])
            )
        if moved := hints.get("migrate_to_chat_id"):
            raise Refused(f"The Telegram group has a new id; set chat_id to {moved}.")
        answer = web.answer(reply, "Telegram", "ok")
        if not answer["ok"]:
            raise Refused(f"Telegram answered: {answer.get('description')}")
        return answer["result"]

    async def react(self, headers: Mapping[str, str], body: bytes) -> Reaction:
        given = headers.get("x-telegram-bot-api-secret-token")
        if not same(given, reveal(self.settings.secret_token)):
            return UNVERIFIED
        if not (query := json.loads(body).get("callback_query")):
            return Reaction()
        answer, _, card_id = query.get("data", "").partition(":")
        click = Click(card_id, answer == "y", str(query["from"]["id"]))
        # The reply to an update may itself be a call. This one stops the button's spinner.
        call = {"method": "answerCallbackQuery", "callback_query_id": query["id"]}
        return json_reaction(call, click if answer in ("y", "n") and card_id else None)
