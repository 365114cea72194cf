"""Signatures, in both directions, and clicks on cards."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from reachbus.adapters.channels import dingtalk, feishu, feishu_callback, slack, webhook_signature
from reachbus.adapters.channels.message import Click
from support import channels_clicks as clicks
from support.channels import SECRET, FeishuApp, Receiver, SlackBot, Telegram
from support.channels_items import PAGE, approval

with_buttons = pytest.mark.parametrize("service", [SlackBot, FeishuApp, Telegram], indirect=True)


def test_signature_vectors():
    then = "1700000000"
    assert (
        slack.signature(SECRET, then, b"payload=%7B%22type%22%3A%22block_actions%22%7D")
        == "v0=906edb4bceed83d603e3a9dc036a5a2405beb7da1fba3c065fde5f2c492b7f01"
    )
    assert (
        webhook_signature.signature(
            b"fake secret for tests only", "msg_1", then, b'{"type":"test.ping"}'
        )
        == "v1,ri2Ey3vGJrCugsxOQoeNKPd7GnmvM1iMKv2S5+Fm7E4="
    )
    assert (
        feishu_callback.signature(SECRET, then, "nonce1", b'{"schema":"2.0"}')
        == "d58508ecfb91e00250e0f4607ba291ea1004aafa8f9fe71b9360f8815aff4af5"
    )
    encrypted = "AAECAwQFBgcICQoLDA0OD98OXu/K/5bsemwfVw2ZChsgDo97nhOHjK3wKenrKJmF"
    assert feishu_callback.decrypt(SECRET, encrypted) == b'{"challenge":"abc"}'
    assert feishu.signature(SECRET, then) == "OAjWAiFTg6oJhC6jOKbvphMTPResOsrJ3EOWM+LViDk="
    assert (
        dingtalk.signature(SECRET, f"{then}000") == "kk7F5mE1+fjoiANDc9X741kISY6eCHHhscDtKPHg1GE="
    )


@with_buttons
async def test_a_click_counts_only_with_the_services_signature(service, bind):
    channel = bind(service)
    await channel.send([approval()], "k")
    buttons = service.messages[0].buttons
    for label in ("Approve", "Reject"):
        reaction = await channel.react(*clicks.click(service, buttons[label], "42"))
        assert (reaction.status, reaction.click) == (200, Click("a1", label == "Approve", "42"))

    forged = [
        clicks.click(service, buttons["Approve"], "42", secret=s) for s in ("wrong", "", "密")
    ]
    if service.kind != "telegram":  # which signs no body
        headers, _ = clicks.click(service, buttons["Reject"], "42")
        forged.append((headers, clicks.click(service, buttons["Approve"], "42")[1]))
    if service.kind == "slack":
        forged.append(clicks.slack(buttons["Approve"], "42", age=400))
    if service.kind == "feishu":
        forged.append(clicks.feishu(buttons["Approve"], "42", token="wrong"))
    for callback in forged:
        reaction = await channel.react(*callback)
        assert (reaction.status, reaction.click) == (401, None)


@with_buttons
async def test_without_a_callback_secret_there_are_no_buttons_and_no_clicks(service, bind):
    await bind(service).send([approval()], "k")
    secrets = {"signing_secret", "encrypt_key", "verification_token", "secret_token"}
    channel = bind(service, dict.fromkeys(secrets & service.section.keys()))
    await channel.send([approval()], "k2")
    with_secret, without = service.messages
    assert "Approve" not in without.buttons
    assert PAGE in without.text + str(without.buttons)
    callback = clicks.click(service, with_secret.buttons["Approve"], "42", secret="")
    assert (await channel.react(*callback)).status == 401


@with_buttons
async def test_buttons_follow_the_last_argument_and_never_shortened_ones(service, bind):
    channel = bind(service)
    count = 100
    while channel.cost([asked := approval({"rows": ["row"] * count, "last": "end"})]) < 2:
        count += count // 2
    accepted = await channel.send([asked], "k")
    assert ["Approve" in message.buttons for message in service.messages] == [False, True]
    await channel.settle(asked.card, accepted, "Rejected by bob: " + "no " * 100)
    assert "Rejected by bob" in service.messages[1].text and not service.messages[1].buttons

    service.messages.clear()
    await channel.send([approval({"text": "x" * 200_000, "amount": 1})], "k2")
    assert not any("Approve" in message.buttons for message in service.messages)
    assert "shortened" in service.text
    assert PAGE in service.text + str(service.messages[-1].buttons)


async def test_a_card_spells_out_what_the_eye_would_miss(start, bind):
    service = start(Telegram)
    args = {"account": "12\u202e43\u200b\U000e0041\u3164", "note": "a\nChain: root", "名": "汉"}
    await bind(service).send([approval(args, url=None)], "k")
    shown = service.text.partition("Arguments:\n")[2].partition("\nDecide with: reach approve a1")[
        0
    ]
    assert json.loads(shown) == args
    assert shown.replace("名", "").replace("汉", "").isascii() and "汉" in shown


async def test_slacks_probe_and_link_buttons_are_no_clicks(start, bind):
    channel = bind(start(SlackBot))
    for callback in (
        clicks.slack_signed({"ssl_check": "1"}),
        clicks.slack({"action_id": "link0"}, "U1"),
    ):
        reaction = await channel.react(*callback)
        assert (reaction.status, reaction.click) == (200, None)
    assert (await channel.react(*clicks.slack_signed({"payload": "["}))).status == 400


async def test_feishus_handshake_needs_the_token(start, bind):
    channel = bind(start(FeishuApp))
    event = {"type": "url_verification", "challenge": "x", "token": FeishuApp.verification_token}
    reaction = await channel.react({}, clicks.feishu_encrypted(event))
    assert json.loads(reaction.body) == {"challenge": "x"}
    wrong_token = await channel.react({}, clicks.feishu_encrypted(event | {"token": "wrong"}))
    bad_padding = await channel.react({}, json.dumps({"encrypt": "A" * 64}).encode())
    assert wrong_token == bad_padding and wrong_token.status == 401


def test_a_standard_webhook_that_comes_in_is_verified():
    def headers(age=0):
        then = datetime.now(UTC) - timedelta(seconds=age)
        return {
            "webhook-id": "msg_1",
            "webhook-timestamp": str(int(then.timestamp())),
            "webhook-signature": "v1,older " + Webhook(Receiver.secret).sign("msg_1", then, "{}"),
        }

    assert webhook_signature.verify(Receiver.secret, headers(), b"{}")
    assert not webhook_signature.verify(Receiver.secret, headers(), b"[]")
    assert not webhook_signature.verify(Receiver.secret, headers(age=400), b"{}")
    assert not webhook_signature.verify(
        Receiver.secret, headers() | {"webhook-timestamp": "now"}, b"{}"
    )
    assert not webhook_signature.verify("another", headers(), b"{}")
