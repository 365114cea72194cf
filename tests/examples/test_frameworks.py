"""The real frameworks, with a scripted model."""

import asyncio

import pytest

from reachbus.agents import ReachError
from support.examples import EXAMPLES
from support.models import ModelServer, Say, call
from support.stack import Stack, eventually

FOLDER = EXAMPLES / "frameworks"
both = pytest.mark.parametrize("framework", ["openai", "langgraph"])


def answer(body):
    assert [tool["function"]["name"] for tool in body["tools"]] == ["stock_query", "order_create"]
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    return [
        call("stock_query", sku="A001"),
        call("order_create", sku="A001", quantity="many"),
        call("order_create", sku="A001", quantity=500),
        Say("\n".join(results)),
    ][len(results)]


@pytest.fixture(scope="module")
def stack():
    tools = {"stock_query": lambda sku: {"count": 3}, "order_create": lambda **_: {"order": 7}}
    with ModelServer(answer) as model:
        env = {"MODEL": "scripted", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
        with Stack.faked(FOLDER / "reach.yaml", tools=tools, env=env) as stack:
            yield stack


async def ask(stack, framework, decision):
    stack.calls("order_create").clear()
    async with stack.connect("alice") as alice, stack.connect("bob") as bob:
        asking = asyncio.create_task(alice.ask(f"ask.{framework}", "Restock A001."))
        (waiting,) = await eventually(lambda: bob.command("approvals"))
        assert (waiting["user"], waiting["chain"]) == ("alice", [framework])
        await bob.command(decision, id=waiting["id"])
        return await asking


@both
async def test_its_calls_are_checked_approved_and_made_by_the_gateway(stack, framework):
    stock, refusal, order = (await ask(stack, framework, "approve")).splitlines()
    assert (stock, order) == ('{"count": 3}', '{"order": 7}')
    assert refusal.startswith("invalid: ") and "quantity" in refusal
    assert stack.calls("order_create") == [{"sku": "A001", "quantity": 500}]


@both
async def test_a_rejection_reaches_the_asker_and_not_the_model(stack, framework):
    with pytest.raises(ReachError) as caught:
        await ask(stack, framework, "reject")
    assert caught.value.code == "rejected" and not stack.calls("order_create")


@pytest.mark.parametrize("name", ["with_openai_agents.py", "with_langgraph.py"])
def test_the_page_shows_the_files_as_they_are(name):
    page = (EXAMPLES.parent / "docs" / "frameworks.md").read_text("utf-8")
    assert (FOLDER / name).read_text("utf-8") in page
