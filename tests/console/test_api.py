import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.console import signed
from support.stack import eventually
from support.target import DROP, Held, Status


def code(response):
    return response.status_code, response.json()["error"]["code"]


async def order(stack, sku, **options):
    call = {"tool": "order.create", "args": {"sku": sku}}
    return await stack.api("alice", "POST", "/call", call, **options)


async def test_health_needs_no_token_and_all_else_does(stack):
    async with stack.http() as nobody:
        assert [(await nobody.get(p)).status_code for p in ("/healthz", "/readyz")] == [200, 200]
        paths = (await nobody.get("/openapi.json")).json()["paths"]
        routes = [(verb, re.sub(r"\{\w+\}", "x", p)) for p in paths for verb in paths[p]]
        assert len(routes) > 40
        for verb, path in [*routes, ("get", "/metrics"), ("post", "/mcp")]:
            assert (await nobody.request(verb, path, content="{")).status_code == 401, path


async def test_a_session_is_no_token_and_a_token_no_session(stack):
    async with stack.visit("alice") as browser:
        ((name, secret),) = browser.cookies.items()
        assert (await browser.get("/api/me")).status_code == 401
    async with stack.http(secret) as client:
        assert (await client.get("/api/me")).status_code == 401
        cookie = {"Cookie": f"{name}={await stack.token('alice')}"}
        assert (await client.get("/traces", headers=cookie)).status_code == 303


async def test_a_key_gives_one_effect(stack, target):
    target.answer("order.create", {"id": 1}, {"id": 2})
    answers = await asyncio.gather(*(order(stack, "茶", key="one") for _ in range(5)))
    assert {answer.text for answer in answers} == {answers[0].text}
    assert answers[0].json()["result"] == {"id": 1}
    assert code(await order(stack, "other", key="one")) == (409, "conflict")
    assert target.args("order.create") == [{"sku": "茶"}]
    assert (await order(stack, "茶")).json()["result"] == {"id": 2}


async def test_what_may_have_had_an_effect_invites_no_retry(stack, target):
    target.answer("order.create", Status(400), DROP)
    assert code(await order(stack, "a")) == (424, "failed")
    lost = await order(stack, "b")
    assert code(lost) == (424, "unknown")
    path, found = (
        f"/actions/{lost.json()['error']['action_id']}",
        {"outcome": "succeeded", "result": 7},
    )
    assert code(await stack.api("alice", "POST", f"{path}/resolve", found)) == (403, "denied")
    assert (await stack.api("olga", "POST", f"{path}/resolve", found)).status_code == 200
    assert (await stack.api("alice", "GET", f"{path}/result")).json()["result"] == 7
    assert code(await stack.api("carol", "GET", f"{path}/result")) == (404, "not_found")


async def test_a_caller_comes_back_for_what_waits(stack):
    question = {"question": "May I?", "approvers": ["bob"]}
    first = await stack.api("alice", "POST", "/confirm", question, wait=0)
    assert first.status_code == 202
    path = f"/approvals/{first.json()['action_id']}"
    await eventually(lambda: has(stack, path))
    assert code(await stack.api("olga", "POST", f"{path}/approve")) == (403, "denied")
    assert (await stack.api("bob", "POST", f"{path}/approve")).json()["given"] == ["bob"]
    again = await stack.api("alice", "POST", "/confirm", question, key=first.json()["key"])
    assert (again.json()["result"], again.json()["trace_id"]) == (True, first.json()["trace_id"])


async def has(stack, path):
    return (await stack.api("bob", "GET", path)).is_success


async def test_the_other_verbs(stack, target, cast):
    async def result(path, **body):
        return (await stack.api("alice", "POST", path, body)).json()["result"]

    assert await result("/ask", topic="ticket.seen", body=[1]) == [1]
    assert await result("/publish", topic="ticket.seen", body="told") is None
    await eventually(lambda: ("alice", "told") in cast.seen)
    heard = await result("/broadcast", topic="price.bid", body={"sku": "v"}, timeout=60)
    assert heard["replies"] == {"pricer": True, "matcher": False}
    table = {"columns": ["n"], "rows": [[1.5]]}
    assert (await result("/notify", channel="ops", text="Hi", table=table))["state"] == "accepted"
    assert (await result("/tasks?wait=60", request="Tidy")) == {"answer": "Done: Tidy"}
    assert [each["name"] for each in (await stack.api("alice", "GET", "/schedules")).json()]
    assert (await stack.api("carol", "GET", "/schedules")).json() == []
    tools = (await stack.api("carol", "GET", "/tools")).json()
    assert [tool["name"] for tool in tools] == ["customer.get", "shelf.assign"]
    denied = await stack.api("carol", "POST", "/call", {"tool": "order.cancel"})
    assert code(denied) == (403, "denied")


async def test_a_person_decides_a_proposal(stack):
    proposal = {"tool": "shelf.assign", "args": {"shelf": "api"}}
    proposing = asyncio.create_task(stack.api("carol", "POST", "/propose", proposal))

    async def judging():
        rounds = (await stack.api("bob", "GET", "/contests")).json()
        return [r for r in rounds if (r["phase"], r["resource"]) == ("judging", {"shelf": "api"})]

    (round,) = await eventually(judging)
    await stack.api("bob", "POST", f"/contests/{round['id']}/decide", {"winner": "carol"})
    assert (await proposing).json()["result"]["won"] is True


async def test_a_trace_is_rolled_back_by_its_owner(stack, target):
    target.answer("order.create", {})
    target.answer("order.cancel", {})
    path = f"/traces/{(await order(stack, 'undo')).json()['trace_id']}"
    assert code(await stack.api("carol", "GET", path)) == (404, "not_found")
    assert code(await stack.api("carol", "POST", f"{path}/rollback")) == (404, "not_found")
    assert (await stack.api("alice", "POST", f"{path}/rollback")).json()[0]["undone"]
    assert target.args("order.cancel") == [{"sku": "undo"}]


async def test_files_go_up_and_come_down_as_attachments(stack):
    data = b"<script>" * 100_000
    async with stack.http(await stack.token("alice")) as client:
        put = await client.post("/api/files", params={"name": "报表.html"}, content=data)
        got = await client.get(path := f"/api/files/{put.json()['file']}")
    assert (got.content, got.headers["content-type"]) == (data, "application/octet-stream")
    assert got.headers["content-disposition"].startswith("attachment;")
    assert code(await stack.api("carol", "GET", path[4:])) == (404, "not_found")


@pytest.mark.parametrize(
    ("body", "expected", "words"),
    [
        (b'{"topic": "t", "body": NaN}', (422, "invalid"), "not JSON"),
        (b'{"topic": "t", "body": "\\ud800"}', (422, "invalid"), "not JSON"),
        (b'{"topic": "t", "bdoy": 1}', (422, "invalid"), "body.bdoy"),
        (b'{"topic": "t", "body": %b}' % (b"[" * 99 + b"]" * 99), (413, "too_large"), "nested"),
        (b"[" * 500_000, (413, "too_large"), "nested"),
        (b'{"topic": "t", "body": "%b"}' % (b"x" * 1_100_000), (413, "too_large"), "as a file"),
        (b" " * 3_300_000, (413, "too_large"), "at most"),
    ],
    ids=range(7),
)
async def test_bad_bodies_are_refused_with_their_cause(stack, body, expected, words):
    async with stack.http(await stack.token("alice")) as client:
        headers = {"Content-Type": "application/json"}
        response = await client.post("/api/publish", content=body, headers=headers)
    assert code(response) == expected
    assert words in response.text


async def read_events(response, until):
    found = []
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            found.append(json.loads(line[6:]))
            if until(found[-1]):
                break
    return found


async def test_events_stream_and_resume(stack, target):
    assert code(await stack.api("alice", "GET", "/events")) == (403, "denied")
    query = {"tool": "order.create", "type": "action.succeeded"}
    target.answer("order.create", {})
    async with stack.http(await stack.token("aud")) as client:
        async with client.stream("GET", "/api/events", params=query) as live:
            await order(stack, "first")
            first = (await read_events(live, lambda e: e["body"] == {"sku": "first"}))[-1]
        await order(stack, "missed")
        headers = {"Last-Event-ID": str(first["seq"])}
        async with client.stream("GET", "/api/events", params=query, headers=headers) as again:
            assert (await read_events(again, bool))[0]["body"] == {"sku": "missed"}


async def test_a_user_follows_a_trace_until_the_token_is_revoked(stack, target):
    target.answer("customer.get", held := Held({"name": "Ann"}))
    ask = {"topic": "ticket.new", "body": {"customer": 1}}
    path = f"/traces/{(await stack.api('alice', 'POST', '/ask', ask, wait=0)).json()['trace_id']}"
    token = stack.json("token", "alice", "--expires", "10min")
    assert token["id"] in [each["id"] for each in stack.json("tokens")]
    async with (
        stack.http(token["token"]) as client,
        client.stream("GET", f"/api{path}/events") as live,
    ):
        held.release()
        seen = []
        async for line in live.aiter_lines():
            seen.append(line)
            if "action.awaiting_approval" in line:
                stack.cli("revoke", token["id"])
        assert seen[-3] == "event: error"
        assert (await client.get("/api/me")).status_code == 401
    assert (await stack.api("alice", "POST", f"{path}/cancel")).json() == {"cancelled": True}


async def test_a_token_expires(stack):
    async with stack.http(stack.cli("token", "bob", "--expires", "1ms").stdout.strip()) as client:
        assert "expired" in (await client.get("/api/me")).text
    assert "no user or agent named bobb" in stack.cli("token", "bobb", check=False).stderr


async def test_a_signed_webhook_begins_one_trace(stack, cast):
    body = '{"subject": "退款"}'
    async with stack.http() as client:

        async def post(headers, content=body, name="tickets"):
            return await client.post(f"/inbound/{name}", content=content, headers=headers)

        for refused in (
            await post({}),
            await post(signed("1", body, secret="whsec_b3RoZXI=")),
            await post(signed("1", body, age=3600)),
            await post(signed("1", body), content="{}"),
            await post(signed("1", body), name="other"),
        ):
            assert refused.status_code == 401
        assert code(await post(signed("1", "no"), content="no")) == (422, "invalid")
        first, again = await post(signed("1", body)), await post(signed("1", body, age=9))
        assert (first.status_code, first.json()) == (202, again.json())
        await post(signed("2", '"last"'), content='"last"')
    await eventually(lambda: ("helpdesk", "last") in cast.seen)
    assert cast.seen.count(("helpdesk", {"subject": "退款"})) == 1


async def test_a_job_calls_back(stack, target):
    target.answer("report.build", {})
    id = (await stack.api("alice", "POST", "/start", {"tool": "report.build"})).json()["action_id"]
    await target.reached("report.build")
    url = target.args("report.build")[0]["callback"]
    body = json.dumps({"action_id": id, "state": "succeeded", "result": {"pages": 3}})
    async with stack.http() as client:
        assert (await client.post(url, content=body)).status_code == 403
        assert (await client.post(url, content=b" " * 600_000)).status_code == 413
        assert (await client.post("/callbacks/channels/nowhere")).status_code == 404
        headers = signed("job", body) | {"X-Forwarded-For": "192.0.2.1"}  # which is not believed
        assert (await client.post(url, content=body, headers=headers)).json() == {"accepted": True}
    assert (await stack.api("alice", "GET", f"/actions/{id}/result")).json()["result"] == {
        "pages": 3
    }


async def test_metrics(stack, target):
    target.answer("order.create", {})
    await order(stack, "counted")
    await stack.api("alice", "POST", "/call", {"tool": "made.up"})
    async with stack.http(await stack.token("alice")) as client:
        assert (await client.get("/metrics")).status_code == 403
    async with stack.http(await stack.token("aud")) as client:
        text = (await client.get("/metrics")).text
    families = text_string_to_metric_families(text)
    values = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
    assert values["reach_service_up", "audit"] == values["reach_service_up", "gateway"] == 1
    assert values["reach_tool_breaker_open", "order.create"] == 0
    assert values["reach_actions", "succeeded"] >= 1
    assert values["reach_actions_per_second", "", "order.create", "succeeded"] > 0
    assert "made.up" not in text


async def test_the_manual_s_example(stack, target):
    target.answer("order.create", {"id": 17})
    page = (Path(__file__).parents[2] / "docs/http-api.md").read_text("utf-8")
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    env = stack.env | {"CONSOLE": stack.url, "TOKEN": await stack.token("alice"), "NO_PROXY": "*"}
    assert subprocess.check_output([sys.executable, "-c", source], env=env) == b"{'id': 17}\n"
