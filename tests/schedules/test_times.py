"""When a schedule is due, and what is wrong with one."""

from datetime import datetime
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.config.crosschecks import crosscheck
from reachbus.config.model import Config, Schedule
from reachbus.gateway.schedules import times_after, written


def coming(after, count=2, **fields):
    schedule = Schedule(user="alice", topic="t", **fields)
    times = times_after(schedule, datetime.fromisoformat(after).timestamp())
    return [written(schedule, time) for time in islice(times, count)]


def test_cron_counts_in_its_time_zone():
    times = coming("2027-01-01T01:00Z", cron="0 9 * * 1-5", timezone="Asia/Shanghai")
    assert times == ["2027-01-04T09:00:00+08:00", "2027-01-05T09:00:00+08:00"]


def test_a_time_that_the_clocks_skip_fires_when_they_have_moved():
    times = coming("2027-03-27T12:00Z", cron="30 2 * * *", timezone="Europe/Berlin")
    assert times == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]


def test_a_time_that_the_clocks_repeat_fires_once():
    berlin = {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}
    both = ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]
    assert coming("2027-10-30T12:00Z", **berlin) == both
    assert coming("2027-10-31T02:10+01:00", 1, **berlin) == both[1:]


def test_a_set_time_is_in_the_zone_unless_it_has_an_offset():
    for at in ("2027-05-01T08:00", "2027-05-01T00:00Z"):
        times = coming("2027-01-01T00:00Z", at=at, timezone="Asia/Shanghai")
        assert times == ["2027-05-01T08:00:00+08:00"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(["*/20 * * * *", "30 2 * * *", "0 1-3 * * *", "15 * * * *"]),
    st.sampled_from(["2027-03-27T22:00Z", "2027-10-30T22:00Z"]),
    st.floats(0, 5 * 3600),
)
def test_a_gateway_that_starts_later_sees_the_same_times(cron, night, later):
    schedule = Schedule(user="alice", topic="t", cron=cron, timezone="Europe/Berlin")
    start = datetime.fromisoformat(night).timestamp()
    times = [time for time in islice(times_after(schedule, start), 30) if time > start + later]
    assert list(islice(times_after(schedule, start + later), 5)) == times[:5]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "either a `topic`"),
        ({"topic": "t", "task": "x"}, "either a `topic`"),
        ({"task": "x"}, "under `planner`"),
        ({"task": "x", "planner": "plain"}, "not among the planners"),
        ({"task": "x", "body": {}}, "no `body`"),
    ],
)
def test_mistakes_are_named(fields, words):
    schedule = {"user": "alice", "cron": "0 9 * * *"} | fields
    config = Config(users={"alice": {}}, agents={"plain": {}}, schedules={"s": schedule})
    (problem,) = crosscheck(config, ())
    assert words in problem.message
