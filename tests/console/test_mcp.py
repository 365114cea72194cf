import asyncio
import contextlib
import json

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from reachbus.agents.testing.stack import REACH
from support.console import signed
from support.stack import eventually
from support.target import DROP, Held, awaiting_approval, command

ORDER = ("order.create", {"sku": "A001"})


@contextlib.asynccontextmanager
async def over_http(stack, name, mode="auto"):
    headers = {"Authorization": f"Bearer {await stack.token(name)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False) as http,
        Client(streamable_http_client(f"{stack.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(stack, name, *options):
    words = [*REACH[1:], "mcp", "--as", name, *options]
    return Client(StdioServerParameters(command=REACH[0], args=words, cwd=stack.folder))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_sees_and_calls_only_its_own_tools(stack, target, mode):
    target.answer("customer.get", {"name": "王"})
    target.answer("order.create", {})
    async with over_http(stack, "carol", mode) as carol:
        assert [t.name for t in (await carol.list_tools()).tools] == [
            "customer.get",
            "shelf.assign",
        ]
        found = await carol.call_tool("customer.get", {"id": 1})
        refused = await carol.call_tool(*ORDER)
    assert found.structured_content == json.loads(found.content[0].text) == {"name": "王"}
    assert (refused.is_error, refused.meta["reach/code"]) == (True, "denied")
    assert target.args("order.create") == []
    events = (await command(stack, "trace", id=found.meta["reach/trace_id"]))["events"]
    assert {event["user"] for event in events} == {"carol"}


async def test_a_call_that_was_answered_is_made_again_unless_it_has_a_key(stack, target):
    target.answer("order.create", {"id": 1}, {"id": 2}, {"id": 3}, {"id": 4})
    async with over_http(stack, "alice") as alice:
        metas = (None, None, {"reach/key": "mine"}, {"reach/key": "mine"})
        results = [await alice.call_tool(*ORDER, meta=meta) for meta in metas]
    assert [result.structured_content["id"] for result in results] == [1, 2, 3, 3]


@pytest.mark.parametrize("ends_meanwhile", [False, True])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_sent_again_after_a_broken_stream_joins_the_first(
    stack, target, mode, ends_meanwhile
):
    target.answer("order.create", held := Held({"id": 1}), {"id": 2})
    args = {"sku": f"{mode}-{ends_meanwhile}"}

    async def broken():
        async with over_http(stack, "alice", mode) as alice:
            await alice.call_tool("order.create", args)

    first = asyncio.create_task(broken())
    await target.reached("order.create")
    first.cancel()
    await asyncio.wait([first])
    async with over_http(stack, "alice", mode) as alice:

        async def release(*_):
            held.release()

        if ends_meanwhile:
            held.release()
            await eventually(lambda: has_succeeded(stack, args["sku"]))
        again = await alice.call_tool("order.create", args, progress_callback=release)
    assert (again.structured_content, again.meta["reach/joined"]) == ({"id": 1}, True)
    assert target.args("order.create") == [args]


async def test_an_answer_to_a_cancelled_request_does_not_count(stack, target):
    """Older clients that time out say so in another request, and leave the stream open."""
    target.answer("order.create", held := Held({"id": 1}), {"id": 2})
    async with stack.http(await stack.token("alice")) as client:
        client.headers["Accept"] = "application/json, text/event-stream"

        async def post(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            return await client.post("/mcp", json=message)

        call = {"name": "order.create", "arguments": {"sku": "impatient"}}
        first = asyncio.create_task(post("tools/call", call, id=1))
        await target.reached("order.create")
        await post("notifications/cancelled", {"requestId": 1})
        held.release()
        await first
        assert "reach/joined" in (await post("tools/call", call, id=2)).text
    assert len(target.args("order.create")) == 1


async def has_succeeded(stack, words):
    events = (await command(stack, "search", text=words))["events"]
    return any(event["type"] == "action.succeeded" for event in events)


async def test_a_call_waits_through_approval_and_a_long_job(stack, target):
    target.answer("refund.issue", {"paid": True})
    target.answer("report.build", {})
    heard = []

    async def hear(_progress, _total, message):
        heard.append(message)

    async with over_http(stack, "alice") as alice:
        refund = asyncio.create_task(alice.call_tool("refund.issue", {"to": "mcp"}, None, hear))
        report = asyncio.create_task(alice.call_tool("report.build", {}, None, hear))
        await eventually(lambda: {"Waiting for approval.", "Waiting for its job."} <= set(heard))
        waiting = await awaiting_approval(stack, args={"to": "mcp"})
        await command(stack, "approve", by="bob", id=waiting["id"])
        url = target.args("report.build")[0]["callback"]
        body = json.dumps(
            {"action_id": url.rpartition("/")[2], "state": "succeeded", "result": "ok"}
        )
        async with stack.http() as client:
            await client.post(url, content=body, headers=signed("job", body))
        assert (await refund).structured_content == {"paid": True}
        assert (await report).content[0].text == "ok"


async def test_stdio_hands_back_what_waits_and_joins_it_from_another_transport(stack, target):
    target.answer("refund.issue", {"paid": True})
    async with over_stdio(stack, "alice", "--wait", "0") as alice:
        assert "refund.issue" in [tool.name for tool in (await alice.list_tools()).tools]
        early = [await alice.call_tool("refund.issue", {"to": "stdio"}) for _ in range(2)]
    assert all(each.is_error and "has not finished" in each.content[0].text for each in early)
    waiting = await awaiting_approval(stack, args={"to": "stdio"})
    assert {each.meta["reach/action_id"] for each in early} == {waiting["id"]}
    await command(stack, "approve", by="bob", id=waiting["id"])
    async with over_http(stack, "alice") as alice:
        done = await alice.call_tool("refund.issue", {"to": "stdio"})
    assert done.structured_content == {"paid": True}
    assert len(target.args("refund.issue")) == 1


async def test_an_unknown_outcome_is_not_tried_again(stack, target):
    target.answer("order.create", DROP, {})
    async with over_http(stack, "alice") as alice:
        results = [await alice.call_tool("order.create", {"sku": "lost"}) for _ in range(2)]
    assert [result.meta["reach/code"] for result in results] == ["unknown", "unknown"]
    assert len(target.args("order.create")) == 1
    await command(stack, "resolve", id=results[0].meta["reach/action_id"], outcome="failed")


async def test_files_come_as_content_only_to_their_owner(stack, target, alice):
    file = {"file": await alice.files.put("a.png", b"\x89PNG"), "name": "a.png", "size": 4}
    target.answer("customer.get", ["See:", file])
    kinds = {}
    for name in ("alice", "carol"):
        async with over_http(stack, name) as client:
            kinds[name] = [each.type for each in (await client.call_tool("customer.get")).content]
    assert kinds == {"alice": ["text", "image"], "carol": ["text", "text"]}


async def test_a_page_of_another_site_is_refused(stack):
    async with stack.http(await stack.token("alice")) as client:
        response = await client.post("/mcp", json={}, headers={"Origin": "https://example.com"})
    assert response.status_code == 403
