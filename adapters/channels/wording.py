"""An item as plain text, which each channel then keeps literal in its own way."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import regex

from reachbus.adapters.channels.message import Card, Item
from reachbus.adapters.channels.splitting import shorten
from reachbus.bus.notification import Cell

_LINE_BREAK = regex.compile(r"\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROL = regex.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")
# What an approver could not see, or that would reorder what they see.
_INVISIBLE = regex.compile(r"(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]")


def clean(text: str) -> str:
    return _CONTROL.sub("", _LINE_BREAK.sub("\n", text))


def one_line(text: str) -> str:
    return " ".join(clean(text).split())


def cell(value: Cell) -> str:
    if value is None:
        return ""
    return one_line(value) if isinstance(value, str) else json.dumps(value)


def _visible(text: str) -> str:
    return _INVISIBLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def as_json(value: Any) -> str:
    """JSON that parses to exactly `value`, with nothing in it hidden from the eye."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return _visible(text if len(text) < 1500 else json.dumps(value, ensure_ascii=False))


def chain(item: Item) -> str:
    tool = item.card.tool if item.card else item.tool
    return " → ".join(filter(None, [item.user, *item.chain, tool]))


def sender(item: Item) -> str:
    text = chain(item)
    return f"— {text}" if len(text) <= 160 else f"— {text[:79]}…{text[-80:]}"


def byline(item: Item) -> str:
    return f"{sender(item)} · trace {item.trace_id}"


def files_left_out(item: Item) -> str:
    if not item.files:
        return ""
    count = "1 file was" if len(item.files) == 1 else f"{len(item.files)} files were"
    names = shorten(", ".join(one_line(file.name) for file in item.files), 120)
    return f"{count} not sent, as this channel takes only text: {names}"


def card_title(card: Card) -> str:
    return f"Approval needed: {card.tool}" if card.tool else "Confirmation needed"


def card_text(item: Item, card: Card) -> str:
    """The arguments come last, so that shortening never takes what else the approver needs."""
    lines = [
        _visible(one_line(card.summary)),
        f"Chain: {chain(item)}",
        f"Expires: {datetime.fromtimestamp(card.expires, UTC):%Y-%m-%d %H:%M:%S} UTC",
        f"Approvers: {', '.join(card.approvers)}",
    ]
    if card.tool or card.args:
        lines.append(f"Arguments:\n{as_json(card.args)}")
    return "\n".join(lines).strip()


def how_to_decide(card: Card) -> str:
    return f"Decide at {card.url}" if card.url else f"Decide with: reach approve {card.id}"


def plain(item: Item, links: dict[str, str]) -> str:
    """All that a notification says but its title and its files."""
    said = item.notification
    table: list[Sequence[Cell]] = [said.table.columns, *said.table.rows] if said.table else []
    blocks = [
        clean(said.text).strip("\n"),
        "\n".join(f"{one_line(name)}: {cell(value)}" for name, value in said.figures.items()),
        "\n".join(f"{one_line(label)}: {url}" for label, url in links.items()),
        "\n".join(" | ".join(map(cell, row)) for row in table),
        f"Result of {item.tool}:\n{as_json(item.result)}" if item.tool else "",
    ]
    return "\n\n".join(filter(None, blocks))
