"""A pretend supplier's site, at SUPPLIER_URL."""

import os
from html import escape

from aiohttp import web
from yarl import URL

PAGES = [
    [("A001", "电热水壶", "129.00"), ("A002", "Teapot <large>", "59.50")],
    [("A002", "Teapot <large>", "59.50"), ("A003", "=1+1 gift set", "88.00")],
]


async def items(request):
    number = int(request.query["page"])
    rows = "".join(f"<tr><td>{'<td>'.join(map(escape, item))}" for item in PAGES[number - 1])
    more = f'<a rel=next href="?page={number + 1}">Next</a>' if number < len(PAGES) else ""
    html = f"<!doctype html><table id=items><tr><th>SKU<th>Name<th>Price{rows}</table>{more}"
    return web.Response(text=html, content_type="text/html")


app = web.Application()
app.router.add_get("/items", items)
web.run_app(app, host="127.0.0.1", port=URL(os.environ["SUPPLIER_URL"]).port)
