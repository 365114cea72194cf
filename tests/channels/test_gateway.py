"""Notifications on a real installation, with stand-ins for the services."""

import asyncio
import base64
import json
import re
import textwrap
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from reachbus.agents import Agent, ReachError
from support import channels_clicks as clicks
from support.channels import (
    TOKEN,
    Answer,
    DingTalk,
    FeishuApp,
    Message,
    Receiver,
    SlackBot,
    StandIn,
    Telegram,
    WeCom,
)
from support.channels_smtp import MailServer
from support.stack import Stack, eventually

IN_FLIGHT = 4  # sends at once on a channel with a rate
FAST = {"rate": "1000/s", "retries": {"after": ["50ms", "50ms"], "throttled": 100}}


class Erp(StandIn):
    def read(self, request):
        return Message(request.raw.decode())

    def taken(self, message):
        return Answer(200, {"order": 4711}, {"content-type": "application/json"})


class Held:
    """Throttles whatever comes while `holds(message)`."""

    hint = 1

    def holds(self, message):
        return False

    def trouble(self, message):
        return "throttle" if self.holds(message) else super().trouble(message)


class HeldReceiver(Held, Receiver):
    pass


class HeldSlack(Held, SlackBot):
    pass


KINDS = {
    "alerts": DingTalk,
    "hook": Receiver,
    "ops": DingTalk,
    "slow": WeCom,
    "customer": MailServer,
    "slack": SlackBot,
    "feishu": FeishuApp,
    "telegram": Telegram,
    "busy": HeldSlack,
    "hourly": Receiver,
    "throttled": HeldReceiver,
    "flood_hook": HeldReceiver,
    "flood_chat": HeldSlack,
}
WITH_CARDS = ["slack", "feishu", "telegram", "throttled", "flood_hook", "flood_chat"]


@pytest.fixture(scope="module")
def world():
    with ExitStack() as running:
        services = {name: running.enter_context(kind()) for name, kind in KINDS.items()}
        erp = running.enter_context(Erp())
        channels = {name: service.channel | FAST for name, service in services.items()}
        channels["slow"]["rate"] = channels["alerts"]["rate"] = "1/300ms"
        channels["throttled"]["rate"] = channels["busy"]["rate"] = "1/50ms"
        channels["hourly"]["rate"] = "3/h"
        channels["busy"]["recipients"] = ["C*"]
        channels["customer"]["recipients"] = {"when": "to == origin.email"}
        order = {"description": "Place an order.", "http": {"method": "POST", "url": erp.url}}
        tools = {
            f"order.{name}": order | {"approval": {"approvers": ["bob"], "channel": name}}
            for name in WITH_CARDS
        }
        everything = {"send": ["*"], "tools": ["*"], "channels": ["*"]}
        config = {
            "users": {
                "alice": everything,
                "bob": {"accounts": dict.fromkeys(WITH_CARDS, "42")},
                "carol": {"accounts": dict.fromkeys(WITH_CARDS, "43")},
            },
            "agents": {"buyer": everything | {"subscribes": ["buy"]}},
            "tools": tools | {"order.free": order},
            "channels": channels,
            "alerts": "alerts",
        }
        stack = running.enter_context(Stack(config))
        yield SimpleNamespace(stack=stack, config=config, erp=erp, **services)
        assert TOKEN not in stack.logs()


@pytest.fixture
async def alice(world):
    async with world.stack.connect("alice") as reach:
        yield reach


@pytest.fixture
async def operator(world):
    async with world.stack.connect("operator") as reach:
        yield reach


async def failure(call):
    with pytest.raises(ReachError) as caught:
        await call
    return caught.value


async def reaches(operator, action_id, state):
    async def probe():
        action = await operator.command("action", id=action_id)
        return action["state"] == state and action

    return await eventually(probe)


async def letter_of(operator, error):
    letters = await operator.command("dead_letters")
    return next((each for each in letters if each["id"] == error.action_id), None)


def as_buyer(world, handler):
    agent = Agent()
    agent.on("buy")(handler)
    return world.stack.serve("buyer", agent)


async def test_the_example_in_the_docs(world, alice):
    page = (Path(__file__).parents[2] / "docs" / "channels.md").read_text("utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec(f"async def run(reach):\n{textwrap.indent(example, ' ')} return receipt", names)
    assert (await names["run"](alice)).state == "accepted"
    assert "On hand: 3" in world.ops.text and "East | 3" in world.ops.text


async def test_a_refusal_inside_a_200_is_a_dead_letter_that_can_be_replayed(world, alice, operator):
    world.ops.script.append("refuse")
    error = await failure(alice.notify("ops", "refused first"))
    assert error.code == "failed"
    assert "310000: keywords not in content" in (await letter_of(operator, error))["reason"]
    await eventually(lambda: f"reach replay {error.action_id}" in world.alerts.text)
    await operator.command("replay", id=error.action_id)
    await reaches(operator, error.action_id, "succeeded")
    assert world.ops.text.count("refused first") == 1
    assert not await letter_of(operator, error)


async def test_throttling_inside_a_200_is_sent_later_once(world, alice, operator):
    world.ops.script.append("throttle")
    receipt = await alice.notify("ops", "throttled first")
    assert receipt.state == "queued"
    await reaches(operator, receipt.id, "succeeded")
    assert world.ops.text.count("throttled first") == 1


async def test_temporary_failures_are_retried_until_the_retries_are_spent(world, alice, operator):
    world.hook.script.extend([Answer(408)] * 2)
    receipt = await alice.notify("hook", "third time")
    assert (receipt.state, receipt.message_id) == ("accepted", world.hook.messages[-1].id)
    assert {each.headers["webhook-id"] for each in world.hook.requests[-3:]} == {receipt.message_id}
    world.hook.script.extend([Answer(408)] * 3)
    assert "408" in (await letter_of(operator, await failure(alice.notify("hook", "no"))))["reason"]


async def test_a_send_that_may_have_landed_is_unknown_and_does_not_fall_back(world, alice):
    world.hook.script.append("drop")
    error = await failure(alice.notify("hook", "maybe landed", fallback="ops"))
    assert error.code == "unknown"
    await eventually(lambda: f"reach resolve {error.action_id}" in world.alerts.text)
    assert (world.hook.text + world.ops.text).count("maybe landed") == 1


@pytest.mark.parametrize("status", [302, 303, 503])
async def test_a_status_that_may_follow_the_effect_is_not_sent_again(world, alice, status):
    world.hook.script.append(Answer(status))
    before = len(world.hook.requests)
    assert (await failure(alice.notify("hook", f"once{status}", fallback="ops"))).code == "unknown"
    assert len(world.hook.requests) == before + 1
    assert f"once{status}" not in world.ops.text


async def test_where_the_service_dedupes_a_lost_answer_is_retried(world, alice):
    world.feishu.script.append("drop")
    assert (await alice.notify("feishu", "keyed")).message_id == world.feishu.messages[-1].id
    assert world.feishu.text.count("keyed") == 1
    world.feishu.script.append(Answer(503))
    assert (await alice.notify("feishu", "after a 503")).state == "accepted"


async def test_a_refused_message_goes_to_its_fallback(world, alice):
    world.hook.script.append("refuse")
    receipt = await alice.notify("hook", "important", fallback="ops")
    assert (receipt.channel, receipt.state) == ("ops", "accepted")
    assert "important" in world.ops.text
    await eventually(lambda: "so it goes to ops" in world.alerts.text)


async def test_a_missing_receipt_raises_an_alert(world, alice, operator):
    world.busy.holds = lambda message: True
    receipt = await alice.notify("busy", "late", receipt_within=0.2)
    await eventually(lambda: "No receipt from busy" in world.alerts.text)
    del world.busy.holds
    await reaches(operator, receipt.id, "succeeded")


async def test_a_failed_alert_raises_no_other(world, alice, operator):
    world.alerts.script.append("refuse")
    world.hook.script.append("refuse")
    await failure(alice.notify("hook", "nobody hears"))

    async def lost_alert():
        return [
            each for each in await operator.command("dead_letters") if each["channel"] == "alerts"
        ]

    (letter,) = await eventually(lost_alert)
    actions = await operator.command("actions")
    assert Counter(a["channel"] for a in actions if a["trace_id"] == letter["trace_id"]) == {
        "hook": 1,
        "alerts": 1,
    }


async def test_alerts_are_merged(world, alice):
    world.alerts.messages.clear()
    world.hook.script.extend(["refuse"] * 20)
    errors = await asyncio.gather(*(failure(alice.notify("hook", str(n))) for n in range(20)))
    await eventually(lambda: all(error.action_id in world.alerts.text for error in errors))
    assert len(world.alerts.messages) < 20


async def test_an_agent_writes_only_to_the_customer_and_in_one_subject_line(world, alice):
    async def buy(ctx, body):
        thief = await failure(
            ctx.notify("customer", "hi", to=[body["email"], "thief@evil.example"])
        )
        chart = await ctx.files.put("chart.png", b"\x89PNG")
        title = "Your order =?utf-8?q?a=0D=0AX-Extra:_1?=\n"
        await ctx.notify("customer", "hi", title=title, to=[body["email"]], files=[chart])
        return thief.code

    async with as_buyer(world, buy):
        assert await alice.ask("buy", {"email": "kim@example.com"}) == "denied"
    assert (await failure(alice.notify("customer", "hi", to=["kim@example.com"]))).code == "denied"
    assert (await failure(alice.notify("hook", "hi", to=["anyone"]))).code == "denied"
    assert [envelope.rcpt_tos for envelope in world.customer.envelopes] == [["kim@example.com"]]
    (mail,) = world.customer.mails
    assert "X-Extra" not in mail and mail["Subject"].isprintable() and "Message-ID" in mail
    assert "chart.png" in [part.get_filename() for part in mail.walk()]


async def test_a_tools_result_is_sent_on_in_one_record(world, alice, operator):
    async def buy(ctx, body):
        job = await ctx.start("order.free", {"sku": "A001"})
        await job.wait()
        await ctx.notify("ops", "Ordered.", result_of=job.id)
        return ctx.trace_id

    async with as_buyer(world, buy):
        trace = await alice.ask("buy", {})
    text = world.ops.messages[-1].text
    assert '"order": 4711' in text and f"alice → buyer → order.free · trace {trace}" in text

    async def records():
        events = (await operator.command("trace", id=trace))["events"]
        return [(e["user"], e["chain"], e.get("tool")) for e in events if e.get("channel") == "ops"]

    assert set(map(str, await eventually(records))) == {str(("alice", ["buyer"], "order.free"))}


async def test_what_queues_behind_a_limit_is_merged_and_keeps_its_own_receipt(
    world, alice, operator
):
    receipts = await asyncio.gather(*(alice.notify("slow", f"item{n}.") for n in range(40)))
    assert len({each.id for each in receipts}) == len({each.trace_id for each in receipts}) == 40
    for receipt in receipts:
        assert (await reaches(operator, receipt.id, "succeeded"))["trace_id"] == receipt.trace_id
    assert sorted(map(int, re.findall(r"item(\d+)\.", world.slow.text))) == list(range(40))
    assert len(world.slow.messages) < 10


async def test_operations_go_first_and_only_the_like_is_merged(world, alice, operator):
    busy = world.busy
    busy.messages.clear()
    # The first is throttled between its two recipients, while others queue for the same two.
    busy.holds = lambda message: len(busy.messages) > 0
    receipts = [await alice.notify("busy", "pair0.", to=["C4", "C5"])]
    await eventually(lambda: busy.messages)
    file = await alice.files.put("a.txt", b"a")
    for text, options in [
        *[(f"pair{n}.", {"to": ["C4", "C5"]}) for n in (1, 2)],
        *[(f"two{n}.", {"to": ["C2"]}) for n in (1, 2)],
        *[(f"three{n}.", {"to": ["C3"]}) for n in (1, 2)],
        ("file.", {"to": ["C2"], "files": [file]}),
        ("urgent.", {"to": ["C2"], "priority": "operation"}),
    ]:
        receipts.append(await alice.notify("busy", text, **options))
    del busy.holds
    for receipt in receipts:
        await reaches(operator, receipt.id, "succeeded")
    got = [(each.to, *re.findall(r"\b([a-z]+\d?)\.(?!txt)", each.text)) for each in busy.messages]
    first, urgent, *rest = got
    assert (first, urgent) == (("C4", "pair0"), ("C2", "urgent"))
    assert rest == [
        ("C5", "pair0"),
        *[(to, f"pair{n}") for n in (1, 2) for to in ("C4", "C5")],
        ("C2", "two1", "two2"),
        ("C3", "three1", "three2"),
        ("C2", "file"),
    ]


async def test_a_throttled_card_stays_ahead_of_the_queue(world, alice, operator):
    service = world.throttled
    service.holds = lambda message: True
    job = await alice.start("order.throttled", {"sku": "ahead"})
    await eventually(lambda: service.requests)
    receipts = await asyncio.gather(*(alice.notify("throttled", f"after{n}") for n in range(12)))
    del service.holds
    for receipt in receipts:
        await reaches(operator, receipt.id, "succeeded")
    assert "ahead" in service.messages[0].text
    await job.cancel()


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "retry"])
async def test_resolving_an_unknown_digest_settles_all_its_items(world, alice, operator, outcome):
    busy = world.busy
    busy.holds = lambda message: not all(f"{outcome}{n}." in message.text for n in range(3))
    busy.script.append(Answer(502))
    receipts = [await alice.notify("busy", f"{outcome}{n}.") for n in range(3)]
    for receipt in receipts:
        await reaches(operator, receipt.id, "unknown")
    del busy.holds
    first, *others = receipts
    await operator.command("resolve", id=first.id, outcome=outcome)
    for receipt in others:
        await reaches(operator, receipt.id, "succeeded")
    sent = {"succeeded": [], "failed": ["1", "2"], "retry": ["0", "1", "2"]}
    assert sorted(re.findall(rf"{outcome}(\d)\.", busy.text)) == sent[outcome]


async def press(world, operator, name, label, account, **options):
    service = getattr(world, name)
    headers, body = clicks.click(service, service.messages[-1].buttons[label], account, **options)
    body = base64.b64encode(body).decode()
    return await operator.command("channel_callback", channel=name, headers=headers, body=body)


@pytest.mark.parametrize("name", ["slack", "feishu", "telegram"])
async def test_only_an_approvers_signed_click_approves(world, alice, operator, name):
    service = getattr(world, name)

    async def buy(ctx, body):
        return await ctx.call(f"order.{name}", body)

    async with as_buyer(world, buy):
        asking = asyncio.create_task(alice.ask("buy", {"sku": name}))
        await eventually(lambda: f'"sku": "{name}"' in service.text)
        assert f"alice → buyer → order.{name}" in service.text
        assert (await press(world, operator, name, "Approve", "42", secret="x"))["status"] == 401
        for account in ("43", "44"):
            assert "refused" in await press(world, operator, name, "Approve", account)
        assert name not in world.erp.text
        assert "refused" not in await press(world, operator, name, "Approve", "42")
        assert await asking == {"order": 4711}
    assert world.erp.text.count(name) == 1
    await eventually(lambda: "Approved by bob" in service.text)
    assert not service.messages[-1].buttons


async def test_a_card_that_is_decided_while_it_is_sent_is_updated(world, alice, operator):
    world.slack.script.append("stall")
    job = await alice.start("order.slack", {"sku": "hasty"})
    await eventually(lambda: "hasty" in world.slack.text)
    await press(world, operator, "slack", "Reject", "42")
    world.slack.resume.set()
    assert (await failure(job.wait())).code == "rejected"
    await eventually(lambda: "Rejected by bob" in world.slack.text)


async def test_a_card_that_cannot_be_updated_is_logged_with_its_trace(world, alice, monkeypatch):
    job = await alice.start("order.slack", {"sku": "stuck"})
    await eventually(lambda: "stuck" in world.slack.text)

    def refuse(request):
        raise world.slack.error("message_not_found")

    monkeypatch.setattr(world.slack, "read", refuse)
    await job.cancel()
    found = await eventually(lambda: re.search(r"\{.*card.not_updated.*\}", world.stack.logs()))
    line = json.loads(found[0])
    assert (line["trace_id"], line["level"]) == (job.trace_id, "warning")


async def test_a_template_is_changed_while_all_runs(world, alice):
    world.config["channels"]["slow"]["template"] = "Heads up: {{ text }}"
    await asyncio.to_thread(world.stack.apply, world.config)
    await alice.notify("slow", "reworded")
    await eventually(lambda: "Heads up: reworded" in world.slow.text)


def test_the_trial_message_and_its_explanation(world):
    stack = world.stack
    assert "Accepted by slack as 1700000000." in stack.cli("channels", "test", "slack").stdout
    assert "Trial message" in world.slack.text
    world.ops.script.append("refuse")
    done = stack.cli("channels", "test", "ops", check=False)
    assert done.returncode == 1
    assert "310000" in done.stderr and "set `keyword`" in done.stderr and TOKEN not in done.stderr


@pytest.mark.parametrize("name", ["flood_hook", "flood_chat"])
async def test_500_notifications_survive_throttling_and_a_killed_gateway(
    world, alice, operator, name
):
    service = getattr(world, name)
    service.script.extend([None] * 60 + ["hang"])
    service.holds = lambda message: len(service.messages) >= 119

    async def notify(number):
        try:
            return (await alice.notify(name, f"note{number}.")).id
        except ReachError as error:
            return error.action_id

    sending = asyncio.gather(*map(notify, range(500)))
    await eventually(lambda: len(service.messages) > 60)
    await asyncio.to_thread(world.stack.kill, "gateway")
    ids = await sending

    async def states():
        actions = await operator.command("actions", limit=5000)
        return {each["id"]: each["state"] for each in actions if each["channel"] == name}

    async def card_waits():
        found = await states()
        return len(found) == 501 and len(service.messages) == 119

    job = await alice.start(f"order.{name}", {"sku": "behind"})
    await eventually(card_waits)
    del service.holds

    async def ended():
        found = await states()
        return not {"pending", "running"} & set(found.values()) and found

    found = await eventually(ended, 120)
    arrived = Counter(map(int, re.findall(r"note(\d+)\.", service.text)))
    assert max(arrived.values()) == 1
    outcomes = Counter(found[each] for each in ids)
    assert set(outcomes) == {"succeeded", "unknown"} and outcomes["unknown"] <= IN_FLIGHT
    assert all(number in arrived for number, each in enumerate(ids) if found[each] == "succeeded")
    place = next(n for n, each in enumerate(service.messages) if "behind" in each.text)
    assert place < 119 + IN_FLIGHT
    await job.cancel()


async def test_gateways_share_a_channels_rate(world, alice):
    second = await asyncio.to_thread(world.stack.start_extra, "gateway")
    receipts = [await alice.notify("hourly", str(number)) for number in range(20)]
    second.terminate()
    assert Counter(each.state for each in receipts) == {"accepted": 3, "queued": 17}
    assert len(world.hourly.messages) == 3
