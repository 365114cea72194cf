"""A toy shop for the tools to call."""

import itertools
import sys

from aiohttp import web

STOCK = {"A001": (12, 20), "B002": (30, 200), "C003": (90, 50)}  # count, minimum
order_numbers = itertools.count(1)


async def stock(request: web.Request) -> web.Response:
    sku = request.match_info["sku"]
    if sku not in STOCK:
        raise web.HTTPNotFound(text=f"The shop sells only {', '.join(STOCK)}.")
    count, minimum = STOCK[sku]
    return web.json_response({"sku": sku, "count": count, "minimum": minimum})


async def order(request: web.Request) -> web.Response:
    return web.json_response({"order": next(order_numbers), **await request.json()})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/stock/{sku}", stock), web.post("/orders", order)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None)
