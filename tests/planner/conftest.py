import contextlib

import pytest

from reachbus.config.planner import Planner
from support.models import ModelServer
from support.planner import Scripts
from support.stack import Stack


def _tool(description, required, **more):
    properties = {"sku": {"type": "string"}, "quantity": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": required}
    http = {"method": "POST", "url": "http://127.0.0.1:1/"}
    return {"description": description, "parameters": schema, "http": http} | more


TOOLS = {
    "stock.query": _tool("Stock on hand.", ["sku"], idempotent=True),
    "stock.mirror": _tool("Stock, from the copy.", ["sku"], idempotent=True),
    "order.create": _tool(
        "Place an order.",
        ["sku", "quantity"],
        approval={"approvers": ["bob"], "when": "args.quantity > 100"},
        undo={"tool": "order.cancel", "args": {"sku": "args.sku"}},
    ),
    "order.cancel": _tool("Cancel an order.", ["sku"]),
    "price.set": _tool("Set a price.", ["sku"]),
    "payroll.read": _tool("Not for the planner.", []),
    "refund.send": _tool("For the planner, but not for alice.", []),
    **{f"bulk.report{n}": _tool(f"Report number {n}.", []) for n in range(300)},
    "bulk.parcel": _tool(
        "Track a shipped parcel.", ["sku"], idempotent=True, breaker={"failures": 1}
    ),
    "bulk.invoice": _tool("开具增值税发票", ["sku"]),
}


@pytest.fixture(scope="module")
def scripts():
    return Scripts()


@pytest.fixture(scope="module")
def model(scripts):
    with ModelServer(scripts.answer) as server:
        yield server


@pytest.fixture(scope="module")
def stack(model):
    """`reach up` runs `assistant`. Tests run `local` and `librarian` themselves."""
    grants = {"tools": ["stock.*", "order.*", "refund.send"], "channels": ["purchasing"]}
    planner = {"model": "scripted", "url": model.url, "key": "${MODEL_KEY}", "concurrency": 32}
    by_tests = {"planner": planner, "replicas": 0}
    config = {
        "users": {
            "alice": {
                "send": ["task.*"],
                "tools": ["stock.*", "order.*", "bulk.*", "payroll.read", "price.set"],
                "channels": ["*"],
            },
            "bob": {"tools": ["price.set"]},
            "carol": {"send": ["task.assistant", "task.note"], "delegates": grants},
        },
        "agents": {
            "assistant": {"planner": planner | {"instructions": "Be brief."}, **grants},
            "local": {**by_tests, **grants, "send": ["quote.get"]},
            "librarian": {**by_tests, "tools": ["bulk.*"]},
            "quoter": {"subscribes": ["quote.get", "task.note"], "send": ["task.local"]},
        },
        "tools": TOOLS,
        "channels": {
            name: {"webhook": {"url": "http://127.0.0.1:1/"}} for name in ("purchasing", "press")
        },
        "contests": {
            "price": {
                "tools": ["price.set"],
                "key": ["sku"],
                "policy": "judge",
                "judge": "assistant",
                "window": "30s",
                "expect": ["alice", "bob"],
            }
        },
        "inbound": {"desk": {"user": "alice", "topic": "task.note", "secret": "${DESK_SECRET}"}},
    }
    env = {"MODEL_KEY": "sk-of-the-planner", "DESK_SECRET": "whsec_bm90IGZvciB0aGUgcGxhbm5lcg=="}
    with Stack.faked(config, env=env) as stack:
        yield stack


@pytest.fixture
def shop(stack):
    """The stack, with tools that work and have not been called."""
    for name in TOOLS:
        stack.calls(name).clear()
        stack.fake(name, lambda **_: {"ok": True})
    stack.fake("stock.query", lambda sku: {"sku": sku, "count": 3})
    stack.notifications("purchasing").clear()
    return stack


@pytest.fixture
def planner(shop, model):
    """`async with planner(**settings) as alice:` runs one in this loop."""
    from reachbus.agents.planner.agent import planner_agent  # slow, so not during collection

    @contextlib.asynccontextmanager
    async def running(name="local", **settings):
        agent = planner_agent(Planner(**{"model": "scripted", "url": model.url} | settings))
        async with shop.serve(name, agent), shop.connect("alice") as alice:
            yield alice

    return running


@pytest.fixture
def run(planner):
    async def run(script, name="local", **settings):
        async with planner(name, **settings) as alice:
            return await alice.ask(f"task.{name}", {"request": script.request}, timeout=60)

    return run
