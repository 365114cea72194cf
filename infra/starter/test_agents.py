"""Run with `pytest`. The agents are real; the tools are fakes."""

import asyncio
from typing import Any

pytest_plugins = ["reachbus.agents.testing"]


def test_a_shortage_is_ordered(reach_stack: Any) -> None:
    fakes = {
        "inventory.query": lambda sku: {"sku": sku, "count": 5, "minimum": 20},
        "order.create": lambda sku, quantity: {"order": 1},
    }
    stack = reach_stack("reach.yaml", tools=fakes, start=["analyst", "buyer"])

    async def ask() -> Any:
        async with stack.connect("alice") as reach:
            return await reach.ask("stock.check", {"sku": "A001"})

    assert asyncio.run(ask())["ordered"] == {"order": 1}
    assert stack.calls("order.create") == [{"sku": "A001", "quantity": 35}]
