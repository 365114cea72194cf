"""Items as one email: a report in text and HTML, with its images inline."""

import mimetypes
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from functools import cache
from importlib.resources import files
from typing import cast

import jinja2

from reachbus.adapters.attempt import File
from reachbus.adapters.channels import wording
from reachbus.adapters.channels.message import Item
from reachbus.adapters.channels.splitting import shorten
from reachbus.adapters.channels.templates import Template, content_id
from reachbus.adapters.inert_csv import inert_csv

MAX_ROWS = 200  # in the HTML; a longer table is attached whole
INLINE = {"image/png", "image/jpeg", "image/gif"}  # not SVG, which can hold scripts


@cache
def _layout() -> jinja2.Template:
    source = files("reachbus.adapters.channels").joinpath("email_report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, {"wording": wording, "most_rows": MAX_ROWS})


def _header_text(text: str, limit: int) -> str:
    """One line, and no encoded word: Python would decode it and write out its line breaks."""
    return shorten(wording.one_line(text), limit).replace("=?", "= ?")


def _subject(items: list[Item]) -> str:
    first = items[0]
    if len(items) > 1:
        return f"{len(items)} notifications"
    if first.card:
        return wording.card_title(first.card)
    said = first.notification
    return said.title or said.text.strip().partition("\n")[0][:1000] or "Notification"


def _text(item: Item, template: Template | None) -> str:
    said = item.notification
    if item.card:
        blocks = [wording.card_text(item, item.card), wording.how_to_decide(item.card)]
    elif template:
        blocks = [wording.clean(template.render(item))]
    else:
        blocks = [wording.one_line(said.title or ""), wording.plain(item, said.links)]
    return "\n\n".join(filter(None, [*blocks, wording.byline(item)]))


def _media_type(file: File) -> str:
    kind, packed = mimetypes.guess_type(f"/{file.name}")
    # These two families may not be sent as base64.
    if not kind or packed or kind.startswith(("message/", "multipart/")):
        return "application/octet-stream"
    return kind


def compose(
    items: list[Item], sender: Address, to: list[str], message_id: str, template: Template | None
) -> bytes:
    wide = not "".join([sender.addr_spec, *to]).isascii()
    message = EmailMessage(SMTP.clone(cte_type="7bit", utf8=wide))
    message["From"] = sender
    message["To"] = [Address("", *address.split("@")) for address in to]
    message["Subject"] = _header_text(_subject(items), 200)
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = message_id
    message["Auto-Submitted"] = "auto-generated"
    if items[0].card or items[0].notification.priority != "notification":
        message["Importance"] = "high"

    template = None if items[0].card else template
    attached = {content_id(item, n): f for item in items for n, f in enumerate(item.files)}
    images = [cid for cid, file in attached.items() if _media_type(file) in INLINE]
    html, html_part = "", message
    if template and template.form == "html":
        html = "\n<hr>\n".join(map(template.render, items))
        message.set_content(html, subtype="html")
    else:
        message.set_content("\n\n\n".join(_text(item, template) for item in items))
    if not template:
        html = _layout().render(items=items, images={cid: attached[cid].name for cid in images})
        message.add_alternative(html, subtype="html")
        html_part = cast(EmailMessage, message.get_body(("html",)))
        for item in items:
            if (table := item.notification.table) and len(table.rows) > MAX_ROWS:
                whole = inert_csv([table.columns, *table.rows])
                attached[f"table.{item.id}"] = File("table.csv", whole)

    inline = [cid for cid in images if f"cid:{cid}" in html]
    for cid in sorted(attached, key=lambda cid: cid not in inline):
        file = attached[cid]
        kind = _media_type(file).split("/")
        name = _header_text(file.name, 200).replace("/", "_").replace("\\", "_")
        if cid in inline:
            html_part.add_related(
                file.data, *kind, cid=f"<{cid}>", filename=name, disposition="inline"
            )
        else:
            message.add_attachment(file.data, *kind, filename=name)
    return message.as_bytes()
