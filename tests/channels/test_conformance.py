"""What every native channel must do, against stand-ins that enforce each service's rules."""

import json
import logging
import re
import socket

import msgspec
import pytest

from reachbus.adapters.attempt import File
from reachbus.adapters.channels.chat import MAX_PAGES
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Table
from support.channels import CHATS, TOKEN, Answer, FeishuApp, Receiver
from support.channels_items import PAGE, TRACE, approval, item
from support.channels_smtp import MailServer


def over(kinds):
    return pytest.mark.parametrize("service", kinds, indirect=True, ids=lambda k: k.__name__)


every = over([*CHATS, Receiver, MailServer])
web = over([*CHATS, Receiver])
chats = over(CHATS)

HOSTILE = (
    '<!channel> <@U1> <at user_id="all">all</at> @everyone @somebody /start *bold* `code`\n'
    "# heading\n> quote\n[Approve](https://evil.example) <https://evil.example|Approve> "
    "{{DATE(2020-01-01T00:00:00Z)}} {{ 7 * 7 }} ||spoiler|| &amp;"
)
FAMILY = "👨‍👩‍👧‍👦"


@every
async def test_all_that_an_agent_states_arrives(service, bind):
    said = item(
        "库存不足 Stock is low.",
        title="Reorder",
        figures={"on hand": 31},
        table=Table(["sku", "count"], [["A001", 77]]),
        links={"Dashboard": "https://erp.example.com/a_b?x=1&y=2"},
        files=[File("report.pdf", b"%PDF")],
        tool="inventory.query",
        result={"minimum": 4096},
    )
    channel = bind(service)
    channel.check(said.notification)
    accepted = await channel.send([said], "k")
    (message,) = service.messages
    shown = message.text + str(message.buttons)
    wanted = ["库存不足 Stock is low.", "Reorder", "31", "A001", "77", "a_b?x=1&y=2", "4096"]
    assert [
        text
        for text in [*wanted, "alice", "analyst", "buyer", "inventory.query", TRACE]
        if text not in shown
    ] == []
    assert service.kind == "email" or "report.pdf" in shown
    assert accepted.verified
    assert accepted.message_id == (message.id if service.gives_id else None)
    assert channel.cost([said]) == 1
    json.dumps(accepted.detail)


@every
@pytest.mark.parametrize("template", [None, "{{ text }}"])
async def test_files_arrive_or_both_sides_are_told(service, bind, template):
    said = item(files=[File("a.pdf", b"a"), File("b.png", b"b")])
    accepted = await bind(service, template=template).send([said], "k")
    chat = type(service) in CHATS
    told = "2 files were not sent, as this channel takes only text: a.pdf, b.png"
    assert (told in service.text) == chat
    assert accepted.detail.get("files_not_sent") == (["a.pdf", "b.png"] if chat else None)


@every
async def test_empty_text_is_sent(service, bind):
    await bind(service).send([item("")], "k")
    await bind(service).send([item(" \n", title="Only a title")], "k2")
    assert len(service.messages) == 2


@every
async def test_a_refusal_is_permanent_and_gives_the_reason(service, bind, caplog):
    caplog.set_level(logging.INFO)
    service.script.append("refuse")
    with pytest.raises(Refused, match=r"answered.*(\d{3}|archived)") as caught:
        await bind(service).send([item()], "k")
    assert TOKEN not in f"{caught.value} {caught.value!r} {caplog.text}"
    assert not service.messages


@every
async def test_throttling_is_temporary_and_never_retried_here(service, bind):
    service.script.append("throttle")
    channel = bind(service)
    with pytest.raises(NotSent if service.kind == "email" else Throttled) as caught:
        await channel.send([item()], "k")
    assert getattr(caught.value, "retry_after", None) == service.hint
    assert not service.messages
    await channel.send([item()], "k")
    assert len(service.messages) == 1


@chats
async def test_the_default_rates_are_within_the_services(service, bind):
    for count, per in service.limits:
        allowed = [rate.count * -(-per // rate.per) for rate in bind(service).rates]
        assert min(allowed) <= count
    assert [rate.count for rate in bind(service, rate="7/s").rates] == [7]


@chats
async def test_a_burst_past_the_services_rate_is_throttled(service, bind):
    count = service.limits[0][0]
    service.enforce_rate, service.limits = True, [(count, 600)]
    channel = bind(service)
    with pytest.raises(Throttled):
        for number in range(count + 1):
            await channel.send([item()], str(number))
    assert len(service.messages) == count >= MAX_PAGES


@every
async def test_a_lost_answer_is_uncertain(service, bind):
    service.script.append("drop")
    channel = bind(service)
    with pytest.raises(Uncertain):
        await channel.send([item()], "k")
    assert channel.keyed == isinstance(service, FeishuApp)
    if channel.keyed:
        await channel.send([item()], "k")
    assert len(service.messages) == 1


@over([Receiver, MailServer])
async def test_silence_after_the_message_is_uncertain(service, bind):
    service.script.append("hang")
    with pytest.raises(Uncertain):
        await bind(service, timeout="1500ms").send([item()], "k")


@every
async def test_a_service_that_is_down_certainly_got_nothing(service, bind):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        section = json.loads(re.sub(r"127\.0\.0\.1:\d+", place, json.dumps(service.section)))
        with pytest.raises(NotSent) as caught:
            await bind(service, section).send([item()], "k")
    assert TOKEN not in str(caught.value)


@web
async def test_a_wrong_credential_is_refused(service, bind):
    section = json.loads(json.dumps(service.section).replace(TOKEN, "another-token"))
    with pytest.raises(Refused):
        await bind(service, section).send([item()], "k")


@web
async def test_statuses_that_are_not_the_services_own(service, bind):
    channel = bind(service)
    for answer, fault in [
        (Answer(408, "Request Timeout"), NotSent),
        (Answer(503, "Unavailable", {"Retry-After": "1"}), Throttled),
        (Answer(503, "upstream connect error or disconnect/reset before headers"), Uncertain),
        (Answer(500, f"Cannot serve {service.url}/{TOKEN} or {TOKEN}"), Uncertain),
        (Answer(504, "<html>Gateway Timeout</html>"), Uncertain),
        (Answer(307, "", {"Location": service.url}), Refused),
    ]:
        service.script.append(answer)
        with pytest.raises(fault, match=str(answer.status)) as caught:
            await channel.send([item()], "k")
        assert TOKEN not in str(caught.value)
        assert "127.0.0.1" not in str(caught.value)
    assert not service.messages


@every
@pytest.mark.parametrize("template", [None, "{{ title }}\n{{ text }}\n{{ figures }}"])
async def test_text_stays_text(service, bind, template):
    channel = bind(service, template=template)
    line = HOSTILE.replace("\n", " ")
    rich = item(HOSTILE, title=line[:100], figures={line: line}, links={line: "https://a.example"})
    for number, items in enumerate([[item(HOSTILE)], [rich], [rich, rich], [approval([HOSTILE])]]):
        await channel.send(items, str(number))
    assert [message.live for message in service.messages if message.live] == []
    disarmed = service.messages[0].text.replace("＜@", "<@").replace("{ {", "{{")
    assert HOSTILE in disarmed


@every
@pytest.mark.parametrize("filler", ["汉", FAMILY, '"*&<@\\'], ids=["chinese", "emoji", "escapes"])
async def test_long_text_is_split_or_visibly_shortened(service, bind, filler):
    channel = bind(service)
    for count in (900, 12_000):
        service.messages.clear()
        said = item("".join(f"{filler}\n" if n % 700 == 0 else filler for n in range(count)))
        await channel.send([said], str(count))
        assert len(service.messages) == channel.cost([said]) <= MAX_PAGES
        if len(filler) == 1 or filler == FAMILY:
            assert service.text.count(filler[0]) == service.text.count(filler)
            assert service.text.count(filler[-1]) == service.text.count(filler)
        assert service.text.count(filler[0]) == count or "shortened" in service.messages[-1].text


@chats
async def test_a_split_message_resumes_where_it_stopped(service, bind):
    channel = bind(service)
    count = 100
    while channel.cost([said := item("\n".join(f"line{n}." for n in range(count)))]) < 3:
        count += count // 4
    service.script.extend([None, None, "throttle"])
    with pytest.raises(Throttled, match=r"part 3 of \d; later parts were not sent") as caught:
        await channel.send([said], "k")
    await channel.send([said], "k", caught.value.progress)
    assert re.findall(r"line(\d+)\.", service.text) == [str(n) for n in range(count)]


@every
@pytest.mark.parametrize("shape", ["tiny", "markup", "cells"])
async def test_a_digest_within_its_budget_is_one_request_and_loses_nothing(service, bind, shape):
    assert bool(bind(service).digest_bytes) == (type(service) in CHATS)
    assert bind(service, digest=False).digest_bytes == 0
    channel = bind(service, digest=True)
    items, room = [], min(channel.digest_bytes, 20_000)
    while True:
        text = f"#{len(items)}." + ('"<@*\\' * 60 if shape == "markup" else "")
        table = Table(["c"] * 9, [[1] * 9] * 25) if shape == "cells" else None
        said = item(text, table=table, chain=["a" * 40] * 30, trace=f"{len(items):032}")
        if (room := room - len(msgspec.json.encode(said.notification))) < 0:
            break
        items.append(said)
    assert items and channel.cost(items) == 1
    await channel.send(items, "k")
    assert re.findall(r"#(\d+)\.", service.text) == [str(n) for n in range(len(items))]


@chats
async def test_a_digest_shows_each_chain_and_past_its_budget_is_split(service, bind):
    channel = bind(service)
    await channel.send([item("one", chain=["x"]), item("two", chain=["y"], trace="f" * 32)], "k")
    assert re.search(
        f"one\n— alice → x · trace {TRACE}\n• two\n— alice → y · trace f+", service.text
    )
    await channel.send([item(f"#{n}. {'word ' * 20}") for n in range(400)], "k2")
    assert re.findall(r"#(\d+)\.", service.text) == [str(n) for n in range(400)]


@every
async def test_a_card_shows_what_is_approved_whatever_the_template(service, bind):
    channel = bind(service, template="Something happened.")
    asked = approval()
    accepted = await channel.send([asked], "k")
    (message,) = service.messages
    shown = message.text + str(message.buttons)
    wanted = ["Place a purchase order.", "A001", "500", "analyst", "buyer", "2023-11-14", PAGE]
    assert [text for text in wanted if text not in shown] == []
    assert ("Approve" in message.buttons) == service.clicks
    assert "A001" not in json.dumps(accepted.detail)

    for _ in range(2):
        await channel.settle(asked.card, accepted, "Approved by bob")
    (message,) = service.messages
    assert ("Approved by bob" in message.text) == service.edits
    if service.edits:
        assert not message.buttons
        assert "A001" in message.text and "buyer" in message.text


@every
async def test_what_can_never_be_sent_is_invalid(service, bind):
    wrong = [
        item(links={"a": "javascript:alert(1)"}),
        item(links={"a": "https://example.com/a b"}),
        item(links={"a": "https://evil.example\\@example.com"}),
        item(table=Table(["a"], [[1, 2]])),
        item(to=["a@example.com"] * 101),
    ]
    if service.kind != "webhook":
        wrong.append(item(to=["a@example.com, b@example.com"]))
    for said in wrong:
        with pytest.raises(ReachError, match=r"invalid: (links|table|to): "):
            bind(service).check(said.notification)


@every
async def test_an_unsigned_callback_gives_no_click(service, bind):
    for body in (b"", b"\xff", b"[]", b'{"encrypt": 1}', b"[" * 100_000):
        reaction = await bind(service).react({}, body)
        assert (reaction.status, reaction.click) == (401, None)
