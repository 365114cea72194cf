import json
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.audit import queries, text
from reachbus.audit.blocks import ERA
from reachbus.bus.errors import ReachError
from reachbus.bus.events import Query
from support.audit import recorded


@pytest.fixture
def ask(sealer, monkeypatch):
    async def caught_up():
        pass

    monkeypatch.setattr(queries, "_LATE_SECONDS", 0)
    service = queries.Queries(sealer, caught_up)

    async def ask(what, only_user=None, **params):
        answer = await service.answer(Query(what, params, only_user))
        if answer.code:
            raise ReachError(answer.code, answer.message)
        return msgspec.json.decode(answer.value)

    return ask


def seqs(answer):
    return [event["seq"] for event in answer["events"]]


async def test_filters_and_pages(sealer, ask):
    await sealer.seal(
        [
            recorded("message.sent", chain=[]),
            recorded("action.succeeded", chain=["a", "b"], tool="pay"),
            recorded("action.failed", chain=["b"], tool="ship", user="bob", trace_id="t2"),
        ]
    )
    await sealer.seal([recorded("config.applied", user=None, trace_id=None)])
    for wanted, expected in [
        ({}, [1, 2, 3, 4]),
        ({"agent": "a"}, [2]),
        ({"agent": "b", "user": "bob"}, [3]),
        ({"tool": "pay"}, [2]),
        ({"trace": "t1"}, [1, 2]),
        ({"type": "action."}, [2, 3]),
        ({"tool": "none"}, []),
    ]:
        answer = await ask("events", after=0, **wanted)
        assert (seqs(answer), answer["next"]) == (expected, 4)
    answer = await ask("events", after=1, limit=1)
    assert (seqs(answer), answer["next"]) == ([2], 2)
    assert seqs(await ask("events", after=2, user="alice")) == []


async def test_a_user_sees_only_their_own(sealer, ask):
    sent = {"topic": "t", "body": "hello", "detail": {"deliveries": {"a": "d"}}}
    await sealer.seal(
        [
            recorded("message.sent", **sent),
            recorded("message.sent", user="bob", trace_id="t2", **sent),
            recorded("paused", user=None, trace_id=None, body="hello"),
        ]
    )
    assert seqs(await ask("events", "bob", after=0)) == [2]
    assert seqs(await ask("events", "bob", after=0, user="alice")) == []
    assert seqs(await ask("events", "bob", after=0, trace="t1")) == []
    assert seqs(await ask("search", "bob", text="hello")) == [2]
    assert [row["trace_id"] for row in (await ask("traces", "bob"))["traces"]] == ["t2"]
    assert (await ask("traces", "bob", user="alice"))["traces"] == []
    assert [row["sender"] for row in (await ask("traffic", "bob"))["messages"]] == ["bob"]
    assert seqs(await ask("trace", "bob", id="t1", after=1)) == []
    for id in ("t1", "absent"):
        with pytest.raises(ReachError, match="not_found"):
            await ask("trace", "bob", id=id)


async def test_search(sealer, ask):
    escaped = recorded()
    escaped.result = json.dumps({"text": '供应商 said "late"\nagain 😀'}).replace("/", "\\/")
    await sealer.seal(
        [
            recorded(body={"text": "库存不足，请补货 A001"}),
            recorded(body="Your ORDER is late", result="Straße"),
            escaped,
        ]
    )
    await sealer.seal(
        [
            recorded("refused", tool="pay", detail={"message": "100% wrong_name"}),
            recorded(body="order"),
        ]
    )
    for words, expected in [
        ("库存", [1]),
        ("货", [1]),
        ("补货 a0", [1]),
        ("供应商", [3]),
        ('"late" again 😀', [3]),
        ("order", [5, 2]),
        ("late  Order", [2]),
        ("order STRASSE", [2]),
        ("库存 late", []),  # in one block, but in two events
        ("%", [4]),
        ("pay g_n", [4]),
        ("o_der", []),
        ("'; --", []),
    ]:
        assert seqs(await ask("search", text=words)) == expected, words
    first = await ask("search", text="late", limit=1)
    second = await ask("search", text="late", limit=1, before=first["next"])
    assert (seqs(first), first["more"], seqs(second), second["more"]) == ([3], True, [2], False)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(min_size=1), st.booleans(), st.data())
def test_any_part_of_any_text_is_found(value, ascii_only, data):
    start = data.draw(st.integers(0, len(value) - 1))
    event = recorded()
    event.body = json.dumps({"text": value}, ensure_ascii=ascii_only)
    assert text.any_entry_has(text.block_text([event]), text.words_of(value[start : start + 5]))


async def test_a_long_archive(sealer, ask, monkeypatch):
    count = ERA + 1000
    marked = {1, 5000, count}
    await sealer.seal(
        [
            recorded(trace_id="long", body="needle") if seq in marked else recorded(trace_id="x")
            for seq in range(1, count + 1)
        ]
    )
    assert seqs(await ask("trace", id="long")) == sorted(marked)
    assert [row["seq"] for row in (await ask("traces"))["traces"]] == [2, 1]
    # Out of time, a scan says where to go on.
    monkeypatch.setattr(queries, "_SCAN_SECONDS", -1)
    pages = [await ask("search", text="needle")]
    while pages[-1]["more"]:
        pages.append(await ask("search", text="needle", before=pages[-1]["next"]))
    assert len(pages) > 1
    assert [seq for page in pages for seq in seqs(page)] == [count, 5000, 1]
    assert 0 < (await ask("events", after=0, tool="none"))["next"] < count


async def test_traces_are_listed_once_by_their_first_event(sealer, ask):
    await sealer.seal([recorded("action.awaiting_approval", span="a", tool="pay", began=7)])
    await sealer.seal([recorded("message.sent", trace_id="t2", topic="hi", user="bob")])
    await sealer.seal([recorded("action.succeeded", span="a", tool="pay")])
    first = await ask("traces", limit=1)
    second = await ask("traces", limit=1, before=first["next"])
    assert [(row["user"], row["topic"]) for row in first["traces"]] == [("bob", "hi")]
    assert [(row["trace_id"], row["tool"], row["time"]) for row in second["traces"]] == [
        ("t1", "pay", 7)
    ]
    assert (first["more"], second["more"]) == (True, False)


async def test_traffic(sealer, ask):
    sent = {"topic": "low", "chain": ["a"], "detail": {"deliveries": {"b": "1"}}}
    cut = {"limit": "feedback", "cycle": ["a", "b", "a"]}
    await sealer.seal(
        [
            recorded("message.sent", **sent),
            recorded("action.pending", chain=["a", "b"], tool="pay"),
            recorded("action.succeeded", chain=["a", "b"], tool="pay"),
            recorded("loop.cut", chain=["a", "b"], topic="back", detail=cut),
        ]
    )
    await ask("traffic")
    await sealer.seal([recorded("message.sent", **sent)])
    answer = await ask("traffic")
    assert answer["messages"] == [{"sender": "a", "topic": "low", "recipient": "b", "count": 2}]
    assert answer["actions"] == [
        {"sender": "b", "tool": "pay", "channel": None, "outcome": "succeeded", "count": 1}
    ]
    assert answer["loops"] == [{"sender": "b", "topic": "back", **cut, "count": 1}]
    assert (await ask("traffic", seconds=1e-9))["messages"] == []


@pytest.mark.parametrize("wanted", [{}, {"user": "alice"}, {"tool": "pay"}])
async def test_a_reader_behind_retention_is_told_of_the_gap(sealer, ask, wanted):
    await sealer.seal([recorded(tool="pay") for _ in range(3)])
    await sealer.prune(time.time() + 1)
    await sealer.seal([recorded(tool="pay")])
    answer = await ask("events", after=1, **wanted)
    (gap,) = answer["events"]
    assert (gap["type"], gap["seq"], gap["detail"]) == ("gap", 3, {"from": 2, "to": 3})
    assert seqs(await ask("events", after=answer["next"], **wanted)) == [4]


async def test_a_hole_in_the_archive_is_a_gap_too(sealer, ask):
    for _ in range(3):
        await sealer.seal([recorded()])
    await sealer.archive.db.write([("DELETE FROM audit_blocks WHERE first_seq = 2", ())])
    seen, after = [], 0
    while after < 3:
        answer = await ask("events", after=after)
        seen, after = seen + answer["events"], answer["next"]
    assert [event["type"] for event in seen] == ["note", "gap", "note"]
    assert seen[1]["detail"] == {"from": 2, "to": 2}


async def test_a_bad_parameter_is_named(ask):
    for what, params, named in [
        ("events", {"wait": 21}, "wait"),
        ("events", {"after": -1}, "after"),
        ("events", {"after": 99}, "after"),
        ("events", {"agnet": "a"}, "agnet"),
        ("trace", {}, "id"),
        ("search", {"text": " "}, "text"),
        ("traces", {"limit": "many"}, "limit"),
        ("everything", {}, "everything"),
    ]:
        with pytest.raises(ReachError, match=named):
            await ask(what, **params)
