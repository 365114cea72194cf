"""Gathers the items of a listing that comes in pages."""

from collections.abc import Awaitable, Callable
from typing import Any

import jmespath
import msgspec

from reachbus.adapters.tools.adapter import NoResult
from reachbus.adapters.tools.fields import as_text
from reachbus.adapters.tools.http.exchange import Reply
from reachbus.adapters.tools.http.request import Request
from reachbus.adapters.tools.http.settings import Pages


async def gather(
    pages: Pages,
    request: Request,
    reply: Reply,
    fetch: Callable[[Request], Awaitable[Reply]],
    budget: int,
) -> dict[str, Any]:
    """`complete` is false if a limit ended the listing before the target did."""
    items: list[Any] = []
    seen = set()
    for number in range(1, pages.limit + 1):
        body = reply.value()
        found = jmespath.search(pages.items, body)
        if not isinstance(found, list):
            if found is not None or number == 1:
                raise NoResult(f"page {number} has no list at `{pages.items}`")
            found = []
        if (page := hash(reply.data)) in seen:  # the target ignores our parameter
            break
        seen.add(page)
        items += found
        if not (following := _following(pages, request, reply, body, len(found))):
            return {"items": items, "complete": True}
        budget -= len(reply.data)
        if number == pages.limit or budget <= 0:
            break
        request = following
        reply = await fetch(request)
    return {"items": items, "complete": False}


def _following(pages: Pages, last: Request, reply: Reply, body: Any, count: int) -> Request | None:
    # A search by POST takes its paging fields in the JSON body.
    in_body = isinstance(last.data, bytes) and last.data.startswith(b"{")
    sent: Any = msgspec.json.decode(last.data) if in_body else last.url.query
    value: Any
    if pages.cursor:
        name, value = pages.parameter, jmespath.search(pages.cursor, body)
        value = None if value is False or value == "" else value
    elif pages.page:
        name, value = pages.page, int(sent.get(pages.page, pages.first)) + 1 if count else None
    elif pages.offset:
        name, value = pages.offset, int(sent.get(pages.offset, 0)) + count if count else None
    else:
        if pages.next:
            link = jmespath.search(pages.next, body)
        else:
            link = (header := reply.response.links.get("next")) and header.get("url")
        if not link:
            return None
        return Request(last.method, reply.link(str(link)), last.headers, last.data)
    if value is None:
        return None
    if in_body:
        return Request(
            last.method, last.url, last.headers, msgspec.json.encode(sent | {name: value})
        )
    url = last.url.update_query({name: as_text(value)})
    return Request(last.method, url, last.headers, last.data)
