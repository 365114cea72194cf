"""Orders enough to have twice the minimum."""

from typing import Any

from reachbus.agents import Agent, Context

agent = Agent()


@agent.on("stock.low")
async def reorder(ctx: Context, stock: dict[str, Any]) -> Any:
    quantity = 2 * stock["minimum"] - stock["count"]
    order = await ctx.call("order.create", {"sku": stock["sku"], "quantity": quantity})
    return {"ordered": order, "trace_id": ctx.trace_id}


if __name__ == "__main__":
    agent.run()
