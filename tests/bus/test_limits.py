import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_DEPTH, check_body, pack

TRICKY = st.text('[]{}"\\a', max_size=8)
VALUES = st.recursive(
    TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=8
)


def depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_depth_is_counted_exactly_whatever_strings_hold(value):
    while depth(value) < MAX_DEPTH:
        value = ["]]\\", value]
    check_body(json.dumps(value).encode())
    with pytest.raises(ReachError, match="nested"):
        check_body(json.dumps({"[": value}).encode())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 10**15)), st.integers(20, 60), st.integers(1, 5))
def test_packing_keeps_order_and_limits(numbers, max_bytes, max_items):
    messages = pack([b"%d" % number for number in numbers], max_bytes, max_items)
    groups = list(map(json.loads, messages))
    assert [number for group in groups for number in group] == numbers
    assert all(len(message) <= max_bytes for message in messages)
    assert all(0 < len(group) <= max_items for group in groups)
