"""Each check finds its one flaw in a file that otherwise has none."""

import copy
import itertools
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.config.model import Config
from reachbus.infra.doctor.examination import examine
from reachbus.infra.doctor.reach import Network, overlap
from reachbus.infra.project import Project

URL = "http://127.0.0.1:1"
CLOSED = {
    "type": "object",
    "properties": {"sku": {"type": "string"}},
    "additionalProperties": False,
}
SOUND = {
    "users": {
        "alice": {"send": ["stock.check"], "delegates": {"tools": ["stock", "order"]}},
        "bob": {},
    },
    "agents": {
        "analyst": {"subscribes": ["stock.check"], "send": ["stock.low"], "tools": ["stock"]},
        "buyer": {"subscribes": ["stock.low"], "tools": ["order"]},
    },
    "tools": {
        "stock": {"parameters": CLOSED, "http": {"url": URL}},
        "order": {
            "parameters": CLOSED,
            "http": {"method": "POST", "url": URL, "auth": {"bearer": "${SECRET}"}},
            "approval": {"approvers": ["bob"], "channel": "ops"},
        },
    },
    "channels": {"ops": {"webhook": {"url": URL, "secret": "${SECRET}"}, "rate": "1/s"}},
    "alerts": "ops",
}
MAIL = {"email": {"url": "smtp://127.0.0.1:1", "from": "a@example.com"}, "rate": "1/s"}
JOB = {"callback": {"secret": "${SECRET}"}, "deadline": "1h"}
DAILY = {"cron": "0 9 * * *", "user": "alice"}


async def findings(folder, changes):
    config = json.loads(json.dumps(SOUND))
    for path, value in changes.items():
        *parents, last = path.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = copy.deepcopy(value)
    (folder / "reach.yaml").write_text(json.dumps(config))
    (folder / ".env").write_text(f"SECRET=whsec_{'abcd' * 8}\nSHORT=abcd\n")
    report = await examine(Project(folder / "reach.yaml"))
    return {f"{f.level} {f.check} {f.at}" for f in report.findings if f.at != "servers"}


async def test_a_sound_file_has_no_findings(tmp_path):
    assert await findings(tmp_path, {}) == set()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tools.stock.parameters": None}, "warning no-schema tools.stock"),
        (
            {"tools.stock.parameters.properties.more": {"type": "object", "properties": {"x": {}}}},
            "warning loose-schema tools.stock.parameters",
        ),
        (
            {"tools.stock.parameters": {"type": "object"}},
            "note loose-schema tools.stock.parameters",
        ),
        ({"tools.order.approval": None}, "warning no-approval tools.order"),
        ({"tools.stock.http.url": "${NOWHERE_SET}"}, "problem unusable tools.stock"),
        ({"tools.order.approval.channel": None}, "warning unheard tools.order.approval"),
        (
            {"tools.order.approval.approvers": ["alice"]},
            "warning unapprovable tools.order.approval",
        ),
        ({"alerts": None}, "warning unheard alerts"),
        ({"channels.mail": MAIL, "alerts": "mail"}, "problem unheard alerts"),
        ({"channels.off": MAIL | {"enabled": False}, "alerts": "off"}, "problem unheard alerts"),
        (
            {"contests.c": {"tools": ["order"], "policy": "person", "deciders": ["bob"]}},
            "warning unheard contests.c",
        ),
        ({"channels.ops.rate": None}, "warning no-limit channels.ops"),
        (
            {"channels.far": {"apprise": {"url": "json://127.0.0.1:1"}}},
            "warning no-receipt channels.far",
        ),
        ({"channels.m": MAIL | {"recipients": ["*"]}}, "warning broad-grant channels.m.recipients"),
        ({"tools.order.job": {"callback": JOB["callback"]}}, "warning no-deadline tools.order.job"),
        (
            {"tools.order.job": JOB | {"callback": {"secret": "${SHORT}"}}},
            "warning unsigned tools.order.job.callback.secret",
        ),
        ({"channels.ops.webhook": {"url": URL}}, "warning unsigned channels.ops.webhook"),
        (
            {"tools.order.http.auth.bearer": "t0ken"},
            "warning plain-secret tools.order.http.auth.bearer",
        ),
        ({"agents.buyer.tools": ["order", "crm.*"]}, "warning unused-grant agents.buyer.tools"),
        ({"agents.buyer.send": ["nobody.hears"]}, "warning unused-grant agents.buyer.send"),
        ({"agents.buyer.channels": ["ops"]}, "warning unused-grant agents.buyer.channels"),
        ({"agents.hermit": {"subscribes": ["far"]}}, "warning unused-grant agents.hermit"),
        ({"agents.buyer.tools": []}, "warning unused-grant users.alice.delegates.tools"),
        ({"agents.buyer.tools": ["*"]}, "warning broad-grant agents.buyer.tools"),
        ({"agents.buyer.send": ["*.check"]}, "note cycle agents.analyst"),
        (
            {"agents.buyer.send": ["stock.check"], "agents.buyer.starts": "1/s"},
            "warning cycle agents.analyst",
        ),
        ({"schedules.s": DAILY | {"topic": "stock.low"}}, "problem no-grant schedules.s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_flaw_is_found(tmp_path, changes, expected):
    assert await findings(tmp_path, changes) == {expected}


def test_the_page_lists_every_check():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text() for path in (root / "infra/doctor").glob("*.py"))
    checks = set(re.findall(r'Finding\(\s*[^,]+,\s*"([a-z-]+)"', source))
    table = (root / "docs/doctor.md").read_text().partition("## Checks")[2]
    assert checks == set(re.findall(r"(?m)^\| `([a-z-]+)`", table))


def reach(agent, **changes):
    agents = {name: each | changes.get(name, {}) for name, each in SOUND["agents"].items()}
    config = Config(**SOUND | {"agents": agents} | changes.get("top", {}))
    return {(a.name, *a.through, a.approval) for a in Network(config).reach_of(agent).access}


def test_an_agent_reaches_what_those_after_it_may_do_for_its_users():
    assert reach("analyst") == {("stock", None), ("order", "buyer", "always")}
    assert reach("buyer") == {("order", "always")}


def test_what_no_user_delegates_is_out_of_reach_unless_a_trace_can_begin_on_the_way():
    channel, found = {"channels": ["ops"]}, ("ops", "buyer", None)
    assert found not in reach("analyst", buyer=channel)
    assert found in reach("analyst", buyer=channel | {"starts": "1/s"})


def test_a_proposer_reaches_through_the_judge():
    contests = {"c": {"tools": ["order"], "policy": "judge", "judge": "analyst"}}
    assert ("stock", "analyst", None) in reach("buyer", top={"contests": contests})


globs = st.lists(st.sampled_from(["a", "b", "*", "?"]), max_size=3).map("".join)
TOPICS = ["".join(each) for size in range(7) for each in itertools.product("ab", repeat=size)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(globs, globs)
def test_globs_overlap_if_some_topic_matches_both(one, other):
    assert overlap(one, other) == any(fnmatchcase(t, one) and fnmatchcase(t, other) for t in TOPICS)


def test_a_set_in_a_glob_is_one_letter():
    assert overlap("x.[ab]", "x.b") and not overlap("x.[ab]", "x.c") and not overlap("[!a]", "a")
