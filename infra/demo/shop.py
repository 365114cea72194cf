"""The business system that the demo's agents act on, and a stand-in for its team's chat."""

import secrets
from typing import Any, Self

from aiohttp import web

_STOCK = {"A001": {"count": 12, "minimum": 20}}
_QUOTES = {"northwind": {"price": 4.2, "days": 6}, "southgate": {"price": 6.9, "days": 2}}


class Shop:
    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        self.orders: list[Any] = []
        self.notices: list[Any] = []
        self.chat: list[str] = []

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_get("/stock/{sku}", self._stock)
        app.router.add_get("/quotes/{supplier}", self._quote)
        app.router.add_post("/orders", self._order)
        app.router.add_post("/purchasing", self._notice)
        app.router.add_post("/chat", self._chat)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _stock(self, request: web.Request) -> web.Response:
        sku = request.match_info["sku"]
        return web.json_response({"sku": sku, **_STOCK[sku]})

    async def _quote(self, request: web.Request) -> web.Response:
        return web.json_response(_QUOTES[request.match_info["supplier"]])

    async def _order(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise web.HTTPUnauthorized
        self.orders.append({"order": f"PO-{len(self.orders) + 1}", **await request.json()})
        return web.json_response(self.orders[-1])

    async def _notice(self, request: web.Request) -> web.Response:
        self.notices.append(await request.json())
        return web.json_response({})

    async def _chat(self, request: web.Request) -> web.Response:
        self.chat.append((await request.json())["text"]["content"])
        return web.json_response({"errcode": 0})
