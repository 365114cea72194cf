from itertools import accumulate

import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.adapters.channels.splitting import pieces, shorten, utf8, utf16

CHARACTERS = ["a", " ", "\n", "汉", "😀", "e\u0301", "🇨🇳", "👍🏽", "👨‍👩‍👧‍👦", "각"]
texts = st.lists(st.sampled_from(CHARACTERS), max_size=120).map("".join)
seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(texts, st.integers(25, 90), st.sampled_from([utf8, utf16]))
def test_pieces_fit_add_up_and_end_between_characters(text, limit, size):
    found = list(pieces(text, limit, size))
    assert "".join(found) == text
    assert max(map(size, found)) <= limit
    between = {0, *(match.end() for match in regex.finditer(r"\X", text))}
    assert set(accumulate(map(len, found))) <= between


@seeded
@given(texts, st.integers(12, 90))
def test_shortening_shows(text, limit):
    short = shorten(text, limit)
    assert utf16(short) <= limit
    assert short == text if utf16(text) <= limit else text.startswith(short.removesuffix("…"))
    assert short.endswith("…") == (short != text)


def test_one_character_larger_than_a_message_still_ends():
    text = "a" + "\u0301" * 500
    assert "".join(pieces(text, 100, utf8)) == text
