from reachbus.infra.trace_tree import draw_event, draw_trace


def numbered(*events):
    common = {"trace_id": "t", "user": "alice", "chain": []}
    return [common | {"seq": seq} | event for seq, event in enumerate(events, 1)]


def test_a_tree_with_timings_and_chains():
    sent = {"verb": "broadcast", "deliveries": {"buyer": "d1", "slow": "d2"}}
    action = {"span": "a", "parent": "d1", "began": 11, "chain": ["buyer"], "tool": "pay"}
    events = numbered(
        {"type": "delivery.done", "time": 100, "began": 10, "span": "d1", "chain": ["buyer"]},
        {"type": "message.sent", "time": 10, "span": "m", "topic": "low", "detail": sent},
        {"type": "action.awaiting_approval", "time": 11, "body": {"n": 5}, **action},
        {"type": "approval.given", "time": 12, "span": "a", "detail": {"by": "bob"}},
        {"type": "action.succeeded", "time": 12.5, "result": "ok", **action},
        {"type": "novel", "time": 13, "parent": "gone", "detail": {"code": "c", "message": "why"}},
    )
    assert draw_trace(events).splitlines()[1:] == [
        "   +0.0 ms  alice broadcasts low",
        "   +0.0 ms  ├─ buyer  done in 1.5 min",
        '    +1.0 s  │  └─ alice → buyer → pay  succeeded after 1.5 s  {"n": 5}',
        "            │        approved by bob after 1.0 s",
        '            │        = "ok"',
        "   +0.0 ms  └─ slow  has not finished",
        "    +3.0 s  novel  alice",
        "               c: why",
    ]


def test_what_others_wrote_cannot_steer_the_terminal_or_forge_a_line():
    text = "\x1b[2J\n\r\u202e\x9b"
    (event,) = numbered(
        {"type": "refused", "time": 1, "tool": text, "body": text, "detail": {"message": text}}
    )
    for drawn, lines in ((draw_trace([event], full=True), 3), (draw_event(event), 1)):
        assert len(drawn.splitlines()) == lines
        assert drawn.replace("\n", "").isprintable()


def test_a_long_value_is_cut_around_the_word_that_was_sought():
    (event,) = numbered({"type": "note", "time": 1, "body": "x" * 500 + "Needle" + "y" * 500})
    assert "Needle" in draw_event(event, around="needle")
    assert "Needle" not in draw_trace([event])
    assert "Needle" in draw_trace([event], full=True)


def test_a_very_deep_trace_is_drawn():
    steps = [{"type": "x", "time": n, "span": f"s{n}", "parent": f"s{n - 1}"} for n in range(1500)]
    assert len(draw_trace(numbered(*steps)).splitlines()) == 1501
