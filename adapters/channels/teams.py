"""Microsoft Teams, through a workflow that posts an Adaptive Card."""

import re
from typing import Any

from reachbus.adapters.channels import web
from reachbus.adapters.channels.adapter import UrlSettings, rates, reveal
from reachbus.adapters.channels.chat import ChatAdapter, Page
from reachbus.adapters.channels.message import Accepted
from reachbus.adapters.channels.splitting import utf16

COLOURS = {"approval": "attention", "operation": "warning", "notification": "default"}
_FUNCTION = re.compile(r"\{(?=\{(?:DATE|TIME)\()")  # which a card would expand


def _literal(text: str) -> str:
    return _FUNCTION.sub("{ ", text)


def _run(text: str, **style: Any) -> dict[str, Any]:
    """A TextRun, unlike a TextBlock, renders no Markdown."""
    return {
        "type": "RichTextBlock",
        "inlines": [{"type": "TextRun", "text": _literal(text), **style}],
    }


def _message(page: Page) -> dict[str, Any]:
    body = [
        page.title and _run(page.title, weight="bolder", color=COLOURS[page.priority]),
        page.body and _run(page.body),
        _run(page.footer, size="small", isSubtle=True),
    ]
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": list(filter(None, body)),
        "actions": [
            {"type": "Action.OpenUrl", "title": _literal(label), "url": url}
            for label, url in page.links
        ],
    }
    kind = "application/vnd.microsoft.card.adaptive"
    return {
        "type": "message",
        "attachments": [{"contentType": kind, "contentUrl": None, "content": card}],
    }


class TeamsChannel(ChatAdapter[UrlSettings]):
    Settings = UrlSettings
    rates = rates("4/s", "25/300s")  # the trigger's, and that of the step that posts
    limit = 26_000  # of about 28 KB
    digest_bytes = 6000
    link_buttons = True

    def size(self, page: Page) -> int:
        # Microsoft does not say in which encoding it counts, and refuses only after its 202.
        encoded = web.encode(_message(page))
        return max(len(encoded), 2 * utf16(encoded.decode()))

    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        reply = await web.request(self.wiring, reveal(self.settings.url), _message(page))
        web.expect_success(reply, "Teams")
        run = reply.headers.get("x-ms-workflow-run-id")
        return Accepted(detail={"run_id": run} if run else {}), {}
