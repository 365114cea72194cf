"""What is particular to one service."""

import asyncio
import base64
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from reachbus.adapters.attempt import File
from reachbus.adapters.channels import bound
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.bus.errors import ReachError
from support.channels import (
    Answer,
    DingTalk,
    Discord,
    FeishuApp,
    FeishuBot,
    Message,
    Receiver,
    SlackBot,
    SlackHook,
    StandIn,
    Teams,
    Telegram,
    WeCom,
)
from support.channels_items import TRACE, approval, item


@pytest.mark.parametrize(
    ("service", "body", "fault"),
    [
        (SlackBot, {"ok": False, "error": "ratelimited"}, Throttled),
        (SlackBot, {"ok": False, "error": "fatal_error"}, Uncertain),
        (SlackHook, {"ok": False, "error": "not_authed"}, Refused),
        (FeishuApp, {"code": 99991400, "msg": "limit"}, Throttled),
        (FeishuApp, {"code": 230049, "msg": "being sent"}, Uncertain),
        (FeishuApp, {"code": 230022, "msg": "content refused"}, Refused),
        (DingTalk, {"errcode": -1, "errmsg": "busy"}, NotSent),
        (DingTalk, {"errcode": 130101, "errmsg": "too fast"}, Throttled),
        (WeCom, {"errcode": -1, "errmsg": "busy"}, NotSent),
        (Telegram, {"ok": False, "description": "no"}, Refused),
        *[(kind, "<html>Log in</html>", Uncertain) for kind in (SlackBot, FeishuBot, WeCom)],
    ],
    indirect=["service"],
)
async def test_an_error_inside_a_200_is_an_error(service, bind, body, fault):
    service.script.append(Answer(200, body))
    with pytest.raises(fault):
        await bind(service).send([item()], "k")


@pytest.mark.parametrize("service", [DingTalk, FeishuBot], indirect=True)
async def test_a_robots_signature_and_keyword(service, bind):
    with pytest.raises(Refused, match="sign"):
        await bind(service, {"secret": "wrong"}).send([item()], "k")
    channel = bind(service, {"keyword": "告警"})
    for items in ([item("x" * 30_000)], [item(), item()], [approval()]):
        await channel.send(items, "k")
    assert ["告警" in message.text for message in service.messages] == [True] * 4


@pytest.mark.parametrize("service", [SlackBot, FeishuApp, Telegram], indirect=True)
async def test_each_recipient_gets_it_once(service, bind):
    channel, said = bind(service), item(to=["1", "2", "1", "3"])
    assert channel.cost([said]) == 3
    service.script.extend([None, "throttle"])
    with pytest.raises(Throttled) as caught:
        await channel.send([said], "k")
    await channel.send([said], "k", caught.value.progress)
    assert [message.to for message in service.messages] == ["1", "2", "3"]
    nobody = dict.fromkeys({"channel", "chat_id"} & service.section.keys())
    with pytest.raises(ReachError, match="name a recipient"):
        bind(service, nobody).check(item().notification)


@pytest.mark.parametrize("service", [SlackHook, FeishuBot, Teams], indirect=True)
async def test_a_link_button_names_its_host(service, bind):
    links = {"Approve": "https://evil.example/a"} | {str(n): "https://b.example" for n in range(30)}
    await bind(service).send([item(links=links)], "k")
    assert service.messages[0].buttons["Approve (evil.example)"] == "https://evil.example/a"
    assert "29: https://b.example" in service.text


async def test_feishu_keeps_its_token_and_renews_it_after_a_refusal(start, bind):
    service = start(FeishuApp)
    channel = bind(service)
    await channel.send([item(to=["ou_1", "a@example.com"])], "k")
    service.access_token = "t-2"
    await channel.send([item()], "k2")
    asked = [request.query.get("receive_id_type", "login") for request in service.requests]
    assert asked == ["login", "open_id", "email", "chat_id", "login", "chat_id"]
    assert len(service.messages) == 3


async def test_telegram_names_a_groups_new_id_and_keeps_many_mentions_inert(start, bind):
    service = start(Telegram)
    service.script.append(service.error(400, "upgraded", parameters={"migrate_to_chat_id": -7}))
    with pytest.raises(Refused, match="set chat_id to -7"):
        await bind(service).send([item()], "k")
    await bind(service).send([item("😀 @somebody " * 150)], "k")
    assert service.messages[0].live == []


async def test_a_discord_204_proves_nothing(start, bind):
    service = start(Discord)
    service.script.append(Answer(204))
    assert not (await bind(service).send([item()], "k")).verified


async def test_a_webhook_gets_structured_json(start, bind):
    service = start(Receiver)
    said = item(figures={"n": 1}, to=["desk"], files=[File("a.bin", b"\x00\xff")])
    await bind(service, {"headers": {"Authorization": "Bearer abc"}}).send([said], "k")
    request = service.requests[0]
    data = request.json["data"]
    assert request.json["type"] == "reach.notification"
    assert (data["figures"], data["to"], data["trace_id"]) == ({"n": 1}, ["desk"], TRACE)
    assert base64.b64decode(data["files"][0]["data"]) == b"\x00\xff"
    assert request.headers["authorization"] == "Bearer abc"


async def test_a_webhooks_secret_is_optional_plain_or_rotating(start, bind):
    service = start(Receiver)
    await bind(service, {"secret": "plain", "previous_secret": service.secret}).send([item()], "k")
    Webhook(b"plain").verify(service.requests[0].raw, service.requests[0].headers)
    with pytest.raises(Refused, match="401"):
        await bind(service, {"secret": None}).send([item()], "k")
    assert "webhook-signature" not in service.requests[1].headers


async def test_a_webhook_that_dedupes_gets_the_same_id_again(start, bind):
    service = start(Receiver)
    service.dedupes = True
    service.script.append("drop")
    channel = bind(service)
    with pytest.raises(Uncertain):
        await channel.send([item()], "a.b")
    accepted = await channel.send([item()], "a.b")
    assert channel.keyed and "." not in accepted.message_id
    assert [message.id for message in service.messages] == [accepted.message_id]


class AppriseJson(StandIn):
    kind = "apprise"

    @property
    def section(self):
        return {"url": self.url.replace("http", "json")}

    def read(self, request):
        return Message(request.json["message"])

    def taken(self, message):
        return Answer(200)


async def test_apprise_is_unverified_and_its_failures_uncertain(start, bind):
    service = start(AppriseJson)
    channel = bind(service)
    accepted = await channel.send(
        [item('<!channel> <at user_id="all"> @everyone [a](b) 1 < 2')], "k"
    )
    assert not accepted.verified
    assert '＜!channel> ＜at user_id="all"> ＠everyone [a］(b) 1 < 2' in service.text
    service.script.append(Answer(500))
    with pytest.raises(Uncertain, match="500"):
        await channel.send([item()], "k")
    assert len(service.requests) == 2


async def test_apprise_loses_nothing_where_a_message_is_tiny(start, bind, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 160)
    service = start(AppriseJson)
    await bind(service).send([item("x" * 400, title="y" * 140)], "k")
    assert (service.text.count("x"), service.text.count("y")) == (400, 142)  # two are in the chain
    assert max(len(message.text) for message in service.messages) <= 160


@pytest.mark.parametrize("service", [SlackHook], indirect=True)
async def test_only_slacks_own_ok_is_a_receipt(service, bind):
    assert (await bind(service).send([item()], "k")).verified
    service.script.append(Answer(200, "<html>Sign in to the proxy</html>"))
    assert not (await bind(service).send([item()], "k")).verified


@pytest.mark.parametrize("service", [Telegram], indirect=True)
async def test_many_recipients_are_not_written_to_in_one_burst(service, bind, monkeypatch):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(bound, "asyncio", SimpleNamespace(sleep=pause, timeout=asyncio.timeout))
    await bind(service).send([item(to=[str(n) for n in range(1, 32)])], "k")
    assert len(service.messages) == 31 and sum(pauses) > 1  # Telegram takes 30 a second
