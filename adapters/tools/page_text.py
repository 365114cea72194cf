"""An HTML page as text and links."""

import re
from contextlib import suppress
from html.parser import HTMLParser

from yarl import URL

_MOST_LINKS = 200
_UNSEEN = frozenset({"script", "style", "template", "noscript", "svg"})
_INLINE = frozenset({"a", "abbr", "b", "code", "em", "i", "small", "span", "strong", "sub", "sup"})


class PageText(HTMLParser):
    """What a reader would see, one block a line."""

    def __init__(self, html: str, url: URL) -> None:
        super().__init__()
        self.title = ""
        self.links: list[str] = []
        self._url = url
        self._parts: list[str] = []
        self._inside: str | None = None
        self.feed(html + "<p>")  # not close(), which is quadratic on unfinished tags
        lines = (
            " ".join(line.split()).removeprefix("| ") for line in "".join(self._parts).split("\n")
        )
        self.text = "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if not self._inside and (tag in _UNSEEN or tag == "title"):
            self._inside = tag
        elif tag not in _INLINE:
            self._parts.append(" | " if tag in ("td", "th") else "\n")
        elif (href := dict(attrs).get("href")) and len(self.links) < _MOST_LINKS:
            with suppress(ValueError):
                link = str(self._url.join(URL(href)))
                if link.startswith("http") and len(link) < 1000 and link not in self.links:
                    self.links.append(link)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = None
        elif tag not in _INLINE and tag not in ("td", "th"):
            self._parts.append("\n")

    def handle_data(self, data: str) -> None:
        if self._inside == "title":
            self.title = self.title or data.strip()
        elif not self._inside:
            self._parts.append(re.sub(r"\s+", " ", data))
