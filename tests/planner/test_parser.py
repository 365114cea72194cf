import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.agents.planner import ApprovalRequest, ChannelMessage, ParseError, ToolCall, parse

CALL = '{"tool": "stock.query", "args": {"sku": "A001"}}'
seeded = settings(derandomize=True, deadline=None, max_examples=100)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
arguments = st.dictionaries(st.text(), values, max_size=3)


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"\ufeff```json\r\n{CALL}\r\n```",
        f"好的，I'll use {{sku}} here: {CALL} That's it :-}}",
        f'<think>Maybe {{"tool": "order.create", "args": {{}}}}? No.</think>{CALL}',
        '<tool_call>[{"name": "stock.query", "arguments": {"sku": "A001"}}]</tool_call>',
        '{"action": "stock.query", "action_input": {"sku": "A001"}}',
        '{"tool_calls": [{"function": {"name": "stock.query", "arguments": "{\\"sku\\": \\"A001\\"}"}}]}',  # noqa: E501
        f'Given {{"count": 3}}, I choose {{"call": {CALL}}}',
    ],
)
def test_a_call_is_found(text):
    assert parse(text) == [ToolCall("stock.query", {"sku": "A001"})]


def test_spelling_is_mended_and_reported():
    (move,) = parse("""{tool: 'a', /* why */ args: {'q': 'it\\'s "x"', n: [1, None,], // so\n},}""")
    assert move.args == {"q": 'it\'s "x"', "n": [1, None]}
    assert len(move.repairs) == 5


def test_messages_and_approval_requests():
    message = [ChannelMessage("ops", "Low")]
    assert parse('{"channel": "ops", "text": "Low"}') == message
    assert parse(calls=[("send_message", {"channel": "ops", "text": "Low"})]) == message
    assert parse(calls=[("request_approval", '{"question": "Go?"}')]) == [ApprovalRequest("Go?")]


def test_native_calls_come_before_text():
    assert parse(CALL, [("a", ""), ("b", "{ }"), ("c", None)]) == [ToolCall(n, {}) for n in "abc"]


@pytest.mark.parametrize("text", ["", "Three left.", '{"name": "Bob", "age": 3}', "<think>" + CALL])
def test_prose_and_data_are_no_move(text):
    assert parse(text) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"tool": "mail", "args": {"to": "bob@exa', "cut off"),
        (f'{{"steps": [{CALL}, ', "cut off"),
        (f"[{CALL}, ", "cut off"),
        (f"Like {CALL} or {CALL}", "several"),
        ('{"tool": "a", "args": {"n": 1,000}}', "malformed"),
        ('{"tool": "a", "args": {"n": }}', "malformed"),
        ('{"tool": "a", "args": {"n": 1 2}}', "malformed"),
        ('{"tool": "a", "args": {"n": NaN}}', "malformed"),
        ('{"tool": "a", "args": {"n": "\\ud800"}}', "malformed"),
        ('{"tool": "a", "args": {"n": 1, "n": 2}}', "twice"),
        ('{"tool": "a", "args": [1]}', "one JSON object"),
        ('{"tool": "a", "sku": 1}', "is written"),
        ('{"tool": "send_message", "args": {"channel": "ops"}}', "`text`"),
        ('{"a":' * 100_000, "nested"),
        (" " * 2**20 + "x" * 2**21, "longer"),
    ],
    ids=lambda value: value[:40],
)
def test_what_would_take_a_guess_is_refused(text, words):
    with pytest.raises(ParseError, match=words):
        parse(text)


def test_a_reply_that_hit_the_token_limit_is_refused_even_if_it_reads_well():
    with pytest.raises(ParseError, match="cut off"):
        parse(CALL, cut_off=True)


@seeded
@given(arguments, st.booleans())
def test_any_arguments_come_through_unchanged(args, ascii):
    text = json.dumps({"tool": "t", "args": args}, ensure_ascii=ascii)
    assert parse(f"Well: {text}.") == [ToolCall("t", args)]


@seeded
@given(arguments)
def test_no_beginning_of_a_call_is_completed(args):
    text = json.dumps({"tool": "t", "args": {"inner": json.loads(CALL), **args}})
    for end in range(1, len(text)):
        with pytest.raises(ParseError):
            parse(text[:end])


@seeded
@given(st.lists(st.sampled_from([*"{}[]:,\"'\\ \n", "tool", '"args"', "//", "/*", "1", CALL])))
def test_noise_gives_moves_or_a_parse_error(pieces):
    try:
        moves = parse("".join(pieces))
    except ParseError as error:
        assert str(error)
    else:
        assert all(isinstance(move, ToolCall) for move in moves)


def test_the_example_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "planner.md").read_text("utf-8")
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(source, names := {})
    assert names["move"].args == {"sku": "A001"}
