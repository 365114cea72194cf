"""Looks stock up, and passes a shortage on to the buyer."""

from typing import Any

from reachbus.agents import Agent, Context

agent = Agent()


@agent.on("stock.check")
async def check(ctx: Context, body: dict[str, Any]) -> Any:
    stock = await ctx.call("inventory.query", {"sku": body["sku"]})
    if stock["count"] < stock["minimum"]:
        return await ctx.relay("stock.low", stock)
    return stock


if __name__ == "__main__":
    agent.run()
