import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.audit.redaction import HIDDEN, Redactor, sensitive_names
from reachbus.config.model import Config
from support.audit import recorded


def redact(*events, names=("card", "密码")):
    Redactor().redact(list(events), frozenset(names))
    return msgspec.json.encode(events).decode()


def test_names_come_from_every_tool_and_the_audit_section():
    tools = {"pay": {"sensitive": ["Card"], "http": {}}, "ship": {"http": {}}}
    config = Config.model_validate({"tools": tools, "audit": {"redact": ["pin"]}})
    assert sensitive_names(config) == {"card", "pin"}


@pytest.mark.parametrize(
    "text",
    [
        '{"card": "SECRET"}',
        '{"a": [{"CARD": {"number": "SECRET"}}]}',
        '{"c\\u0061rd": "SECRET"}',
        '{"密码": "SECRET"}',
        '{"\\u5bc6\\u7801": ["SECRET"]}',
        '{"card": "SECRET", "card": "[redacted]"}',
        '{"a": {"card": "SECRET"}, "a": 1}',
        '{"card": "SECRET", "echo": "you gave SECRET"}',
        '{"text": "Result: {\\"card\\": \\"SECRET\\"}"}',
        '{"text": "Cut short: {\\"card\\": \\"SECRET"}',
        '{"card": "SECRET", "half": "\\ud800"}',
        '{"card": "SECRET", broken',
    ],
)
def test_a_field_is_hidden_however_it_is_written(text):
    event = recorded()
    event.body = event.result = text
    assert "SECRET" not in redact(event)
    assert json.loads(event.body)


def test_a_value_is_removed_where_its_trace_quotes_it():
    called = recorded("action.running", tool="pay", body={"card": 41112222, "sum": 5})
    failed = recorded("action.failed", detail={"code": "failed", "message": "bad: 41112222"})
    sent_on = recorded("action.succeeded", tool="pay", channel="ops", body={"text": "No. 41112222"})
    renamed = recorded("message.sent", body={"number": 41112222})
    assert "41112222" not in redact(called, failed, sent_on, renamed)
    assert json.loads(called.body) == {"card": HIDDEN, "sum": 5}
    assert failed.detail == {"code": "failed", "message": f"bad: {HIDDEN}"}


def test_a_short_value_is_removed_only_from_error_messages():
    refused = recorded(body={"card": "123", "sum": 123}, detail={"message": "'123' is not 1234"})
    redact(refused)
    assert json.loads(refused.body) == {"card": HIDDEN, "sum": 123}
    assert refused.detail == {"message": f"'{HIDDEN}' is not 1234"}


def test_detail_is_redacted_but_keeps_the_tree():
    event = recorded(detail={"deliveries": {"card": "d1"}, "fixed": {"card": "SECRET"}})
    redact(event)
    assert event.detail == {"deliveries": {"card": "d1"}, "fixed": {"card": HIDDEN}}


def test_a_dotted_name_hides_its_last_part():
    assert "SECRET" not in redact(recorded(body={"a": {"b": "SECRET"}}), names=["a.b"])


values = st.recursive(
    st.none() | st.integers() | st.text('abc\\"é中'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(values, st.booleans())
def test_only_the_marked_field_changes(value, ascii_only):
    event = recorded()
    event.body = json.dumps([value, {"密码": "SECRET"}], ensure_ascii=ascii_only)
    event.result = json.dumps(value, ensure_ascii=ascii_only)
    redact(event)
    assert (json.loads(event.body), json.loads(event.result)) == ([value, {"密码": HIDDEN}], value)
