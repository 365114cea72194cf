"""Opt-in: REACH_TEST_MODEL_URL names an OpenAI-compatible server, and REACH_TEST_MODEL its model.

A small model may well fail the task. What is asserted is that its call went through the gateway.
"""

import contextlib
import os

import pytest

from reachbus.agents import ReachError
from support.stack import Stack

URL = os.environ.get("REACH_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="REACH_TEST_MODEL_URL is not set")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mode", ["schema", "tools"])
async def test_a_real_model_completes_a_tool_call(mode):
    planner = {
        "model": os.environ.get("REACH_TEST_MODEL", "local"),
        "url": URL,
        "mode": mode,
        "reply_tokens": 256,
        "timeout": "10min",
        "budget": {"steps": 4},
    }
    tool = {
        "description": "Stock on hand for one SKU.",
        "parameters": {
            "type": "object",
            "properties": {"sku": {"type": "string"}},
            "required": ["sku"],
        },
        "http": {"url": "http://127.0.0.1:1/stock/{sku}"},
    }
    config = {
        "users": {"alice": {"send": ["task.*"], "tools": ["*"]}},
        "agents": {"assistant": {"planner": planner, "tools": ["*"]}},
        "tools": {"inventory.query": tool},
    }
    fakes = {"inventory.query": lambda sku: {"sku": sku, "count": 3}}
    with Stack.faked(config, tools=fakes) as stack:
        async with stack.connect("alice") as alice:
            with contextlib.suppress(ReachError):
                await alice.ask("task.assistant", "How many of A001 are in stock?")

        print(stack.cli("trace", stack.json("tasks")[0]["id"], "--full").stdout)
        assert {"sku": "A001"} in stack.calls("inventory.query")
