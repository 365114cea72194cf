from itertools import combinations
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.config.model import Config
from reachbus.console.pages.contests import _verdicts
from reachbus.console.pages.filters import excerpt
from reachbus.console.pages.layout import HEIGHT, WIDTH, Layout
from reachbus.console.pages.waterfall import Waterfall

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def nodes(*kinds):
    return st.tuples(st.sampled_from(kinds), st.sampled_from("abcdef"))


@quick
@given(st.sets(st.tuples(nodes("user", "agent"), nodes("agent", "tool"))), st.sets(nodes("agent")))
def test_any_traffic_gives_a_map_without_overlaps(edges, idle):
    keys = sorted({key for ends in edges for key in ends} | idle)
    layout = Layout(keys, sorted(edges))
    corners = [layout.corner(key) for key in keys]
    assert all(
        0 <= x <= layout.width - WIDTH and 0 <= y <= layout.height - HEIGHT for x, y in corners
    )
    for (x0, y0), (x1, y1) in combinations(corners, 2):
        assert abs(x0 - x1) > WIDTH or abs(y0 - y1) > HEIGHT
    assert all(layout.route(ends)[0].startswith("M") for ends in edges)


@quick
@given(st.text("ab<>&(. \\*"), st.text("ab<>&(.\\*", min_size=1))
def test_an_excerpt_has_no_markup_but_its_marks(text, word):
    html = str(excerpt({"body": text}, word))
    assert ("<mark>" in html) == (word in text)
    assert "<" not in html.replace("<mark>", "").replace("</mark>", "")


def test_a_span_whose_parent_is_gone_is_a_root_and_an_open_delivery_shows():
    sent = {"type": "message.sent", "span": "m", "parent": "gone", "seq": 1, "time": 5}
    trace = Waterfall([sent | {"detail": {"deliveries": {"buyer": "d"}}}], None)
    assert [(span.depth, span.state) for span in trace.spans] == [(0, ""), (1, "unfinished")]
    assert (trace.spans[1].actor, trace.is_open) == ("buyer", True)


def test_an_approval_card_is_the_gateways_and_no_effect_of_the_trace():
    call = {"type": "action.awaiting_approval", "span": "a", "seq": 1, "time": 1}
    call |= {"user": "alice", "chain": ["buyer"], "tool": "order.create"}
    card = call | {"type": "action.succeeded", "span": "b", "parent": "a", "seq": 2, "time": 2}
    card |= {"channel": "ops", "body": {"priority": "approval"}, "detail": {"sender": "reach"}}
    trace = Waterfall([call, card], None)
    assert [(span.actor, *span.title) for span in trace.spans] == [
        ("buyer", "calls", "order.create"),
        ("reach", "asks for a decision on", "ops"),
    ]
    assert trace.chain == call


async def test_a_verdict_shows_scores_and_reasons_after_the_ledger_has_forgotten_them():
    def decided(seq, *proposals):
        fields = {"type": "contest.decided", "tool": "price.set", "span": "round", "time": 1}
        return fields | {"seq": seq, "detail": {"proposals": list(proposals)}}

    a, b = {"agent": "a", "action_id": "1"}, {"agent": "b", "action_id": "2"}
    said = [a | {"score": 1, "reason": "dear"}, b | {"score": 2, "reason": "cheap"}]
    answers = {
        "traffic": {"actions": [{"tool": "price.set"}]},
        "search": {"events": [decided(1, said[0], b), decided(2, a, said[1])]},
        "proposals": {},
    }

    async def command(name, **params):
        return answers[name]

    config = Config(tools={"price.set": {}}, contests={"price": {"tools": ["price.set"]}})
    (verdict,) = await _verdicts(SimpleNamespace(config=config, command=command))
    assert verdict["proposals"] == said
