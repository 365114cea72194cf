"""The demo's agents. Each runs in a process of its own, under the name that it is started with."""

import sys
from typing import Any

from reachbus.agents import Agent, Context

Body = dict[str, Any]


async def check_stock(ctx: Context, body: Body) -> Any:
    stock = await ctx.call("inventory.query", {"sku": body["sku"]})
    if stock["count"] >= stock["minimum"]:
        return stock
    await ctx.note(f"{stock['count']} in stock is under the safety line of {stock['minimum']}")
    return await ctx.relay("stock.low", stock)


async def restock(ctx: Context, stock: Body) -> Body:
    quotes = await ctx.broadcast("quote.request", {"sku": stock["sku"]}, timeout=30)
    plans = await ctx.broadcast("order.plan", stock | {"quotes": quotes.replies}, timeout=60)
    found = {"stock": stock, "quotes": quotes.replies, "plans": plans.replies}
    return found | {"trace_id": ctx.trace_id}


async def quote(ctx: Context, body: Body) -> Any:
    return await ctx.call("quote.get", {"supplier": ctx.chain[-1], "sku": body["sku"]})


async def buy_cheap(ctx: Context, body: Body) -> Body:
    return await _propose(ctx, body, best="price", quantity=2 * body["minimum"] - body["count"])


async def buy_soon(ctx: Context, body: Body) -> Body:
    return await _propose(ctx, body, best="days", quantity=body["minimum"] - body["count"])


async def _propose(ctx: Context, body: Body, best: str, quantity: int) -> Body:
    supplier, offer = min(body["quotes"].items(), key=lambda quote: quote[1][best])
    order = {"sku": body["sku"], "supplier": supplier, "quantity": quantity}
    score = round(100 - 5 * offer["price"] - offer["days"], 1)
    outcome = await ctx.propose("order.create", order, score=score, reason=f"lowest {best}")
    if outcome.won:
        text = f"Order {outcome.result['order']}: {quantity} x {body['sku']} from {supplier}"
        await ctx.notify("purchasing", text)
    return {"order": order, "score": score, "won": outcome.won, "reason": outcome.reason}


async def overstep(ctx: Context, body: Body) -> Any:
    """Its grants let it read stock, and no more."""
    return await ctx.call("order.create", body | {"supplier": "southgate", "quantity": 20})


async def lower_price(ctx: Context, body: Body) -> Any:
    return await ctx.relay("price.match", {"price": body["price"] - 1})


async def undercut(ctx: Context, body: Body) -> Any:
    return await ctx.relay("price.review", {"price": body["price"] - 1})


ROLES = {
    "analyst": ("stock.check", check_stock),
    "sourcing": ("stock.low", restock),
    "northwind": ("quote.request", quote),
    "southgate": ("quote.request", quote),
    "thrifty": ("order.plan", buy_cheap),
    "speedy": ("order.plan", buy_soon),
    "reporter": ("stock.report", overstep),
    "pricer": ("price.review", lower_price),
    "matcher": ("price.match", undercut),
}

if __name__ == "__main__":
    topic, handler = ROLES[sys.argv[1]]
    agent = Agent()
    agent.on(topic)(handler)
    agent.run()
