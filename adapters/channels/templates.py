"""Operators' templates. What an agent wrote is only ever a value in them, never source."""

import json
import re
from typing import Any, Literal

import jinja2
import msgspec
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from reachbus.adapters.channels.message import Item
from reachbus.adapters.faults import Refused
from reachbus.bus.notification import Notification, Table

_SAMPLE = Item(
    "id", Notification("text", "title", table=Table(["a"], [[1]])), "trace", "user", ["agent"], []
)


def content_id(item: Item, number: int) -> str:
    """By which an email's HTML shows one of the item's images."""
    return f"{number}.{item.id}@reach"


def fields(item: Item) -> dict[str, Any]:
    """An item as plain data: a template's variables, and the body of a webhook."""
    said = item.notification
    return {
        "id": item.id,
        "title": said.title,
        "text": said.text,
        "figures": said.figures,
        "table": msgspec.to_builtins(said.table),
        "links": said.links,
        "files": [
            {"name": file.name, "size": len(file.data), "cid": content_id(item, number)}
            for number, file in enumerate(item.files)
        ],
        "priority": said.priority,
        "to": said.to,
        "trace_id": item.trace_id,
        "user": item.user,
        "chain": item.chain,
        "tool": item.tool,
        "result": item.result,
    }


def _as_text(value: Any) -> Any:
    return "" if value is None else value


def _as_json(value: Any) -> str:
    if isinstance(value, Markup):  # from `tojson`
        return value
    return json.dumps(None if isinstance(value, jinja2.Undefined) else value, ensure_ascii=False)


class Template:
    """Gives text, unless it starts like the one other `form` that its kind of channel takes."""

    def __init__(self, source: str, takes: Literal["html", "json"] | None = None) -> None:
        start = {"html": r"\s*<[!a-zA-Z]", "json": r'\s*\{\s*"'}
        self.form = takes if takes and re.match(start[takes], source) else "text"
        environment = ImmutableSandboxedEnvironment(
            autoescape=self.form == "html",
            finalize=_as_json if self.form == "json" else _as_text,
            undefined=jinja2.ChainableUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        try:
            used = meta.find_undeclared_variables(environment.parse(source))
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"template: line {error.lineno}: {error.message}") from None
        if unknown := used - fields(_SAMPLE).keys():
            raise ValueError(
                f"template: there is no variable {min(unknown)!r}; "
                f"there are {', '.join(fields(_SAMPLE))}"
            )
        if self.form == "json":
            # Within quotes, a value's own quotes would let an agent's text out into the JSON.
            outline = re.sub(r"\{%.*?%\}|\{#.*?#\}", "", source, flags=re.DOTALL)
            outline = re.sub(r"\{\{.*?\}\}", "\0", outline, flags=re.DOTALL)
            if any("\0" in quoted for quoted in re.findall(r'"(?:\\.|[^"\\])*"', outline)):
                raise ValueError(
                    "template: values arrive as JSON, so inside quotes they are not valid JSON; "
                    'write {{ text }} or {{ "Note: " ~ text }}'
                )

    def render(self, item: Item) -> str:
        try:
            text = self._template.render(fields(item))
            if self.form == "json":
                json.loads(text)
        except Exception as error:
            raise Refused(f"The channel's template failed: {error}") from None
        return text
