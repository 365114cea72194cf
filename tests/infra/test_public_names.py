"""The names and JSON shapes that outside programs rely on, from one file with every section."""

import asyncio
import json

import pytest
import yaml

from reachbus.agents import Agent
from support.channels_smtp import MailServer
from support.stack import Stack, eventually
from support.target import Target, refused

SAMPLE = r"""
users:
  alice: {send: ["stock.*"], tools: ["*"], channels: ["*"]}
  helpdesk: {send: [ticket.new], delegates: {tools: [order.create], channels: [customer]}}
  bob: {}
  olga: {roles: [operator, auditor]}

agents:
  analyst:
    run: python analyst.py
    replicas: 1
    env: {REGION: east}
    subscribes: [stock.check]
    send: [stock.low]
    tools: [inventory.query]
  buyer:
    subscribes: [stock.low, ticket.new]
    tools: [order.create, price.set]
    channels: [purchasing, customer]
    starts: 60/min

tools:
  inventory.query:
    description: Stock on hand for one SKU.
    parameters: {required: [sku], properties: {sku: {pattern: '^[A-Z]\d{3}$'}}, type: object}
    http: {method: GET, url: "http://127.0.0.1:8000/stock/{sku}"}
  order.create:
    description: Place a purchase order.
    parameters: {type: object, properties: {sku: {type: string}, quantity: {type: integer}}}
    http:
      method: POST
      url: http://127.0.0.1:8000/orders
      headers: {Authorization: "Bearer ${ERP_TOKEN}"}
      idempotency_header: Idempotency-Key
    approval: {approvers: [bob], when: args.quantity > 100, expires: 1h, channel: ops}
    timeout: 10s
    rate: 5/s
    enabled: true
  price.set:
    idempotent: true
    http: {method: PUT, url: "http://127.0.0.1:8000/prices/{sku}"}

channels:
  purchasing:
    webhook: {url: "http://127.0.0.1:8000/hook", secret: "${HOOK_SECRET}"}
    rate: 20/min
  ops:
    dingtalk: {url: "${DINGTALK_URL}"}
  customer:
    email: {url: "${SMTP_URL}", from: shop@example.com}
    recipients: {when: to == origin.email}
alerts: ops

contests:
  price: {tools: [price.set], key: [sku], policy: score, window: 500ms}

inbound:
  tickets: {user: helpdesk, topic: ticket.new, secret: "${DESK_SECRET}"}
schedules:
  morning:
    {cron: "0 9 * * 1-5", timezone: Asia/Shanghai, user: alice,
     topic: stock.check, body: {sku: A001}}

loops: {feedback: 20, hops: 32, deliveries: 20000, calls: 50000, duplicate_window: 5s}
servers: {nats: "${NATS_URL}", redis: "${REDIS_URL}", archive: "${DATABASE_URL}"}
"""
ANALYST = """
import os
from reachbus.agents import Agent, Context

agent = Agent()

@agent.on("stock.check")
async def check(ctx: Context, body: dict) -> dict:
    stock = await ctx.call("inventory.query", {"sku": body["sku"]})
    return await ctx.relay("stock.low", stock | {"region": os.environ["REGION"]})

agent.run()
"""
EVENT = {"seq", "time", "type", "trace_id", "user", "chain"}


@pytest.fixture(scope="module")
def target():
    with Target() as target:
        target.answer("ding", {"errcode": 0})
        yield target


@pytest.fixture(scope="module")
def mail():
    yield (server := MailServer())
    server.close()


@pytest.fixture(scope="module")
def stack(target, mail):
    config = yaml.safe_load(SAMPLE.replace(":8000", f":{target.port}"))
    del config["servers"], config["schedules"]  # the last test checks them; neither may act here
    config["contests"]["price"]["expect"] = ["alice", "buyer"]
    config["contests"]["price"]["window"] = "1min"  # so that a slow machine splits no round
    secrets = f"""ERP_TOKEN=erp\nHOOK_SECRET=hook\nDESK_SECRET=desk
        DINGTALK_URL={target.url("ding")}\nSMTP_URL=smtp://127.0.0.1:{mail.port}\n"""
    with Stack(config, files={"analyst.py": ANALYST, ".env": secrets}) as stack:
        yield stack


@pytest.fixture
async def buyer(stack):
    agent = Agent(grace=0)

    @agent.on("stock.low")
    async def order(ctx, body):
        placed = await ctx.call("order.create", {"sku": "A001", "quantity": 101})
        await ctx.notify("purchasing", "库存不足", title="Ordered")
        return placed | body | {"trace": ctx.trace_id, "chain": [ctx.user, *ctx.chain]}

    @agent.on("ticket.new")
    async def answer(ctx, body):
        await ctx.notify("customer", "Thank you", to=body["reply_to"])

    async with stack.serve("buyer", agent):
        yield


async def shell(stack, *words):
    return await asyncio.to_thread(stack.json, *words)


async def test_an_order_from_the_question_to_its_trace(stack, target, buyer):
    target.answer("stock/A001", {"count": 12})
    asking = asyncio.create_task(
        shell(stack, "ask", "stock.check", '{"sku": "A001"}', "--as", "alice")
    )
    await target.told("ding", "order.create")
    (waiting,) = await shell(stack, "approvals")
    assert [waiting[name] for name in ("tool", "args", "user", "chain")] == [
        "order.create", {"sku": "A001", "quantity": 101}, "alice", ["analyst", "buyer"],
    ]  # fmt: skip
    await shell(stack, "approve", waiting["id"], "--as", "bob")
    answer = await asking
    assert (answer["region"], answer["chain"]) == ("east", ["alice", "analyst", "buyer"])
    assert target.hits["orders"][0].headers["Authorization"] == "Bearer erp"

    events = await shell(stack, "trace", answer["trace"], "--as", "olga")
    assert all(event.keys() >= EVENT for event in events)
    assert {e["action_id"] for e in events if e.get("tool") == "order.create"} == {waiting["id"]}
    (found,) = await shell(stack, "search", "库存不足")
    assert (found["channel"], found["trace_id"]) == ("purchasing", answer["trace"])

    async with stack.connect("olga") as olga:
        senders = {(r["sender"], r["channel"]) for r in (await olga.command("traffic"))["actions"]}
    assert {("reach", "ops"), ("buyer", "purchasing")} <= senders  # the card is not the buyer's
    assert "─ reach → ops  succeeded" in stack.cli("trace", answer["trace"]).stdout


async def test_a_customer_is_answered_only_at_the_address_of_the_ticket(stack, mail, buyer):
    async with stack.connect("helpdesk") as desk:
        await desk.ask("ticket.new", {"email": "a@example.com", "reply_to": "a@example.com"})
        with refused("denied"):
            await desk.ask("ticket.new", {"email": "a@example.com", "reply_to": "b@example.com"})
        with refused("denied"):
            await desk.notify("customer", "Only through agents", to="a@example.com")
    assert [envelope.rcpt_tos for envelope in mail.envelopes] == [["a@example.com"]]


async def test_a_verdict_keeps_what_each_trace_said(stack):
    async with stack.connect("alice") as alice, stack.connect("buyer") as buyer:
        lost, won = await asyncio.gather(
            alice.propose("price.set", {"sku": "A001", "price": 1}, score=1, reason="dear"),
            buyer.propose("price.set", {"sku": "A001", "price": 2}, score=2.5, reason="cheap"),
        )
        assert (lost.won, lost.winner, won.won, won.result) == (False, "buyer", True, {"ok": True})
    async with stack.connect("olga") as olga:
        verdicts = olga.events(after=0, type="contest.decided")
        said = {
            (event["user"], entry["agent"]): (entry.get("score"), entry.get("reason"))
            for event in (await anext(verdicts), await anext(verdicts))
            for entry in event["detail"]["proposals"]
        }
    assert said == {
        ("alice", "alice"): (1, "dear"),
        ("alice", "buyer"): (None, None),
        ("buyer", "alice"): (None, None),
        ("buyer", "buyer"): (2.5, "cheap"),
    }


async def test_what_an_operator_sees_and_repairs(stack):
    status = await shell(stack, "status")
    names = {"nats", "redis", "gateway", "arbiter", "audit", "console", "analyst"}
    assert {each["name"] for each in status["processes"] if each["pid"]} == names
    assert status["console_url"].startswith("http://127.0.0.1:")
    assert "--as NAME" in stack.cli("call", "price.set", '{"sku": "B"}', check=False).stderr

    agent = Agent(grace=0)
    agent.on("stock.low")(_count)
    async with stack.connect("alice") as alice, stack.serve("buyer", agent):
        assert {"name", "description", "parameters"} <= (await alice.tools())[0].keys()
        await alice.publish("stock.low", "no number")
        (letter,) = await eventually(lambda: shell(stack, "dead-letters"))
    assert letter["trace_id"] and letter["reason"].startswith("invalid: ")
    assert await shell(stack, "replay", letter["id"]) == {"id": letter["id"]}
    actions = await shell(stack, "actions", "--state", "succeeded")
    assert actions and all(each.keys() >= {"id", "tool", "state", "trace_id"} for each in actions)


async def _count(ctx, body: int):
    return body


def test_the_file_is_valid_as_written(stack):
    (file := stack.folder / "written.yaml").write_text(SAMPLE)
    assert json.loads(stack.cli("apply", "--check", "--json", "-c", file).stdout) == {"valid": True}
