"""What chat services have in common: short pages, digests, and cards with buttons."""

import re
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any
from urllib.parse import urlsplit

from reachbus.adapters.channels import wording
from reachbus.adapters.channels.adapter import ChannelAdapter, S
from reachbus.adapters.channels.message import Accepted, Card, Item
from reachbus.adapters.channels.splitting import head, pieces, shorten, utf8
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Notification, Priority

MAX_PAGES = 4  # of one notification; every service takes a burst of this size
MAX_TITLE = 140
MAX_BUTTONS = 5
MAX_BUTTON_URL = 1000
SHORTENED = "… (shortened; the trace has it all)"


@dataclass(frozen=True, slots=True)
class Page:
    """One chat message. All of its text is literal: the adapter keeps it so."""

    body: str
    footer: str
    title: str = ""
    priority: Priority = "notification"
    links: list[tuple[str, str]] = field(default_factory=list)  # buttons: label and URL
    asks: str | None = None  # the id that its Approve and Reject buttons carry
    origin: dict[str, Any] | None = None  # on a card's last page: what is needed to redraw it
    to: str = ""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.title, self.body.strip("\n"), self.footer)))


class ChatAdapter(ChannelAdapter[S, Page]):
    merges = True
    carries_files = False
    limit: int  # of a page's `size`
    link_buttons = False  # links become buttons, where URLs in literal text are not live
    clickable = False  # its buttons call back, and we can verify that they do
    address: re.Pattern[str] | None = None  # of a recipient; None for a fixed destination
    destination: str | None = None  # for a notification without `to`
    keyword: str | None = None  # that the robot wants in every message

    @abstractmethod
    def size(self, page: Page) -> int:
        """In the service's own unit, after escaping."""

    @abstractmethod
    async def show(self, page: Page, key: str) -> tuple[Accepted, dict[str, Any]]:
        """Post a page. Also gives what `edit` needs to find it again."""

    async def edit(self, page: Page, place: dict[str, Any]) -> None:
        """Replace a posted page."""

    def check(self, to: list[str]) -> None:
        if self.address is None:
            return super().check(to)
        if not (to or self.destination):
            raise ReachError("invalid", "to: name a recipient; this channel has no default one.")
        for recipient in to:
            if not self.address.fullmatch(recipient):
                raise ReachError("invalid", f"to: {recipient[:80]!r} is not an id of this service.")
        return None

    def render(self, items: list[Item]) -> list[Page]:
        first = items[0]
        if len(items) > 1:
            pages = self._digest(items)
        else:
            pages = self._card(first, first.card) if first.card else self._single(first)
        recipients = dict.fromkeys(first.notification.to or [self.destination or ""])
        return [replace(page, to=to) for to in recipients for page in pages]

    async def post(self, part: Page, key: str) -> Accepted:
        accepted, place = await self.show(part, key)
        if part.origin and place:
            return replace(accepted, detail={"place": place, "origin": part.origin})
        return accepted

    async def settle(self, card: Card, detail: dict[str, Any], outcome: str) -> None:
        if "place" not in detail:
            return
        # Drawn afresh, so that the arguments are not kept a second time in the receipt.
        item = Item(card.id, Notification(""), files=[], card=card, **detail["origin"])
        page = self._card(item, card)[-1]
        title = shorten(wording.one_line(outcome[:1].upper() + outcome[1:]), MAX_TITLE)
        page = replace(
            page, title=title, footer=self._footer(wording.byline(item)), links=[], asks=None
        )
        await self.edit(self._shortened(page, page.body), detail["place"])

    def _footer(self, *lines: str) -> str:
        return "\n".join(filter(None, (*lines, self.keyword)))

    def _single(self, item: Item) -> list[Page]:
        said = item.notification
        footer = self._footer(
            wording.files_left_out(item),
            wording.byline(item)
            + ("" if said.priority == "notification" else f" · {said.priority}"),
        )
        page = Page("", footer, priority=said.priority)
        if self.wiring.template:
            return self._split(page, wording.clean(self.wiring.template.render(item)))
        short = (link for link in said.links.items() if utf8(link[1]) <= MAX_BUTTON_URL)
        buttons = dict(islice(short, MAX_BUTTONS if self.link_buttons else 0))
        body = wording.plain(item, {k: url for k, url in said.links.items() if k not in buttons})
        title = wording.one_line(said.title or "")
        heading = shorten(title, MAX_TITLE)
        if heading != title:
            body = f"{title}\n{body}"
        # A button hides its URL, so its label says where it leads.
        links = [
            (
                f"{shorten(wording.one_line(label), 30)} ({(urlsplit(url).hostname or '')[-40:]})",
                url,
            )
            for label, url in buttons.items()
        ]
        return self._split(replace(page, title=heading, links=links), body)

    def _card(self, item: Item, card: Card) -> list[Page]:
        """Never from the operator's template, which might leave out what is approved."""
        linked = self.link_buttons and card.url
        page = Page(
            "",
            self._footer("" if linked else wording.how_to_decide(card), f"trace {item.trace_id}"),
            shorten(wording.card_title(card), MAX_TITLE),
            "approval",
            links=[("Review", card.url)] if linked and card.url else [],
            asks=card.id if self.clickable else None,
        )
        text = wording.card_text(item, card)
        *pages, last = self._split(page, text)
        if "".join(each.body for each in (*pages, last)) != text:
            last = replace(last, asks=None)  # nobody approves here what they could not read here
        origin = {"trace_id": item.trace_id, "user": item.user, "chain": item.chain}
        return [*pages, replace(last, origin=origin)]

    def _digest(self, items: list[Item]) -> list[Page]:
        """Loses no item. Where room is short, the bylines give way: the receipts keep them."""
        page = Page("", self._footer(f"({len(items)} notifications)"))
        entries = [(item, f"• {self._entry(item)}") for item in items]
        for byline in (wording.byline, wording.sender, lambda item: ""):
            lines: list[str] = []
            for line, run in groupby(entries, lambda entry: byline(entry[0])):  # noqa: B023
                lines += [*(text for _, text in run), line]
            body = "\n".join(filter(None, lines))
            if self.size(replace(page, body=body)) <= self.limit:
                break
        return self._split(page, body, most=None)

    def _entry(self, item: Item) -> str:
        if self.wiring.template:
            return wording.clean(self.wiring.template.render(item))
        said = item.notification
        text = wording.plain(item, said.links)
        if item.tool:  # a result is not within the digest's budget
            text = shorten(text, self.limit * MAX_PAGES)
        return f"{wording.one_line(said.title)}: {text}" if said.title else text

    def _split(self, page: Page, body: str, most: int | None = MAX_PAGES) -> list[Page]:
        whole = replace(page, body=body)
        if len(body) <= self.limit and self.size(whole) <= self.limit:
            return [whole]
        room = replace(page, footer=f"(000/000) {page.footer}")
        bodies = list(
            islice(pieces(body, self.limit, lambda t: self.size(replace(room, body=t))), most)
        )
        if sum(map(len, bodies)) < len(body):
            bodies[-1] = self._shortened(room, bodies[-1], always=True).body
        pages = [
            replace(page, body=text, footer=f"({number}/{len(bodies)}) {page.footer}")
            for number, text in enumerate(bodies, 1)
        ]
        return [*(replace(each, links=[], asks=None) for each in pages[:-1]), pages[-1]]

    def _shortened(self, page: Page, body: str, always: bool = False) -> Page:
        if not always and self.size(replace(page, body=body)) <= self.limit:
            return replace(page, body=body)
        kept = head(body, self.limit, lambda text: self.size(replace(page, body=text + SHORTENED)))
        return replace(page, body=kept + SHORTENED)
