import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.arbiter.policies import decide
from reachbus.bus.rounds import Proposal, Round, Rules, Ruling


def proposal(agent, price=1, score=0.0, stance="for"):
    args = {"sku": "A1"} | ({} if price is None else {"price": price})
    return Proposal(agent, agent, "price.set", args, score, "", stance, "alice", "trace")


def ranking(proposals, answer=None, **rules):
    ruling = answer and Ruling("judge", answer)
    return "".join(decide(Round("r.1", "price", {}, Rules(**rules), proposals, ruling)).ranking)


ABC = [proposal("a", 3, 1), proposal("b", 2, 5), proposal("c", 2, 5)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"policy": "first"}, "abc"),
        ({"policy": "priority", "priority": ["c"]}, "cab"),
        ({"policy": "score"}, "bca"),
        ({"policy": "score", "max_score": 1}, "abc"),
        ({"policy": "score", "caps": {"b": 0}}, "cab"),
        ({"policy": "vote"}, "b"),
        ({"policy": "vote", "quorum": 1}, "ba"),
        ({"policy": "vote", "quorum": 3}, ""),
        ({"policy": "rule", "rule": "args.price"}, "abc"),
        ({"policy": "rule", "rule": "args.price < 3"}, "bc"),
        ({"policy": "rule", "rule": "args.missing"}, ""),
        ({"policy": "judge"}, ""),
        ({"policy": "judge", "on_silence": "score"}, "bca"),
    ],
)
def test_each_policy_and_its_ties(rules, expected):
    assert ranking(ABC, **rules) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("c", "c"),
        ({"winner": "b"}, "b"),
        ({"winner": None}, ""),
        ("nobody we know", "abc"),
        ([1], "abc"),
    ],
)
def test_a_ruling_that_names_no_proposal_is_silence(answer, expected):
    assert ranking(ABC, answer, policy="judge", on_silence="first") == expected


def test_a_veto_bars_what_has_all_its_arguments_and_binds_a_judge():
    vetoed = [*ABC, proposal("d", 2, stance="veto")]
    assert ranking(vetoed, policy="score") == "a"
    assert ranking(vetoed, "b", policy="judge") == ""
    assert ranking([*ABC, proposal("d", None, stance="veto")], policy="score") == ""


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(1, 3), st.floats(-9, 9), st.sampled_from(["for", "abstain", "veto"])),
        max_size=6,
    ),
    st.sampled_from(["first", "priority", "score", "vote", "rule", "judge", "person"]),
)
def test_only_standing_proposals_are_ranked_and_each_once(entries, policy):
    proposals = [proposal(str(number), *entry) for number, entry in enumerate(entries)]
    ranked = ranking(proposals, policy=policy, rule="score", on_silence="score")
    barred = {price for price, _, stance in entries if stance == "veto"}
    assert len(set(ranked)) == len(ranked)
    for number in ranked:
        price, _, stance = entries[int(number)]
        assert (stance, price in barred) == ("for", False)
