import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.bus.errors import ReachError
from reachbus.config.document import Document, SyntaxProblem
from reachbus.infra.project import Project

TOOL = 'http: {method: POST, url: "http://127.0.0.1:9/x"}'
BASE = f"""\
users:
  alice: {{tools: [order.create]}}
agents:
  buyer: {{}}
tools:
  order.create:
    {TOOL}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, variables=None):
        (tmp_path / "reach.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return Project(tmp_path / "reach.yaml").load(variables)

    return load


def complaint(load, content, variables=None):
    with pytest.raises(ReachError) as raised:
        load(content, variables)
    return raised.value.message.strip()


@pytest.mark.parametrize(
    ("added", "place", "fix"),
    [
        ("    timeot: 3s", "8: tools.order.create.timeot", "did you mean `timeout`"),
        ("    timeout: soon", "8: tools.order.create.timeout", "like 500ms"),
        ("    rate: 5", "8: tools.order.create.rate", "like 5/s"),
        ("    pick: 'a..['", "8: tools.order.create.pick", "JMESPath"),
        ("    parameters: {type: objekt}", "8: tools.order.create.parameters", "objekt"),
        (
            "    approval: {approvers: [alise]}",
            "8: tools.order.create.approval.approvers[0]",
            "`alice`",
        ),
        ("    approval: {approvers: [buyer]}", "8: tools.order.create.approval", "among the users"),
        ("    approval: {approvers: alice}", "8: tools.order.create.approval", "must be a list"),
        ("    approval: {approvers: [alice], required: 2}", "8: tools", "more than there are"),
        ("    approval: {approvers: [alice], when: 'a >'}", "8: tools", "not a CEL expression"),
        ("    approval: {approver: [alice]}", "8: tools", "did you mean `approvers`"),
        ("    check: {tool: sku.get}", "8: tools.order.create.check.tool", "not among the tools"),
        ("    job: {poll: {tool: x, done: 'true'}}", "8: tools.order.create.job.poll.tool", "`x`"),
        ("  b:\n    htp: {}", "9: tools.b.htp", "did you mean `http`"),
        ("  b: {description: x}", "8: tools.b", "how to reach it"),
        ("  b:\n    http:\n      url: http://h\n      metod: GET", "11: tools.b.http", "`method`"),
        ("  b:\n    http: {method: GET}", "9: tools.b.http", "add the field `url`"),
        (f"  a b:\n    {TOOL}", "8: tools.a b", "no spaces"),
        ("    description:", "8: tools.order.create.description", "has no value"),
        ("```", "8", "came along from Markdown"),
        ("  b:\n    description:\xa0x\n    http: {}", "10", "line 9 has U+00A0"),
        ("tool: {}", "8: tool", "did you mean `tools`"),
        ("alerts: ops", "8: alerts", "not among the channels"),
        ("contests:\n  c: {tools: [order.creat]}", "9: contests.c.tools[0]", "`order.create`"),
        ("contests:\n  c: {tools: [order.create], policy: judge}", "9: contests.c", "`judge`"),
        ("contests:\n  c: {tools: [order.create], expect: [byer]}", "9: contests.c", "`buyer`"),
        (
            "contests:\n  c: {tools: [order.create]}\n  d: {tools: [order.create]}",
            "10: contests.d.tools[0]",
            "already in the contest `c`",
        ),
        ("inbound:\n  i: {user: buyer, topic: t, secret: s}", "9: inbound.i.user", "the users"),
        (
            "schedules:\n  s: {user: alice, topic: t, cron: 61 * * * *}",
            "9: schedules.s.cron",
            "0 9",
        ),
        (
            "schedules:\n  s: {user: alice, topic: t, cron: 1 * * * *, timezone: Asia/Shangai}",
            "9: schedules.s.timezone",
            "`Asia/Shanghai`",
        ),
        ("users: {}", "8:", "already set on line 1"),
        ("\tloops: {}", "8:", "spaces, not tabs"),
        ("loops: [*]", "8:", "glob in quotes"),
        ("servers: {nats: ${NATS_URL}}", "8:", "in quotes"),
        ("alerts: !!python/name:os.system", "8:", "tags are not supported"),
        ("---\nusers: {}", "8:", "second document"),
    ],
)
def test_a_mistake_gets_its_line_field_and_fix(load, added, place, fix):
    text = complaint(load, BASE + added + "\n")
    assert text.startswith(f"reach.yaml:{place}")
    assert fix in text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("users: {operator: {}}", "uses this name itself"),
        ("agents: {reach-arbiter: {}}", "uses this name itself"),
        ("agents: {reach: {}}", "uses this name itself"),
        ("users: {x: {}}\nagents: {x: {}}", "2: agents.x: a user has this name too"),
        ("users: {Alice: {}}", "users.Alice: a name has up to 48 lower-case"),
        ('users: {"a\\n": {}}', "lower-case"),
        ("users: {a: {tools: [ghost]}}", "`ghost` is not among the tools"),
        ("users: {a: {send: [stock.>]}}", "write `*`"),
        ("agents: {a: {run: a && b}}", "sh -c"),
        ("agents: {a: {subscribe: [t]}}", "did you mean `subscribes`"),
        ("", "expected sections"),
        ("users: {a: {}}".encode("utf-16"), "save the file as UTF-8"),
        ("users: {a: {}}\n# 库存".encode("gbk"), "2: this is not UTF-8"),
    ],
)
def test_other_mistakes(load, content, expected):
    assert expected in complaint(load, content)


def test_all_mistakes_come_at_once_in_the_files_order(load):
    text = complaint(load, "alerts: x\nusers:\n  a: {tools: [y]}\n")
    assert [line.split(": ")[0] for line in text.splitlines()] == ["reach.yaml:1", "reach.yaml:3"]


def test_a_missing_variable_is_named_and_a_secret_is_never_shown(load):
    content = 'tools:\n  t:\n    http:\n      url: "${URL}"\n'
    assert "reach.yaml:4: tools.t.http.url: the variable URL" in complaint(load, content, {})
    assert "hunter2" not in complaint(load, content, {"URL": "hunter2"})
    assert load(content, {"URL": "http://h/x"}).raw["tools"]["t"]["http"]["url"] == "${URL}"


def test_a_file_saved_on_windows_reads_the_same(load):
    content = BASE + "    description: |\n      下单\n\n      给供应商\n"
    assert load(b"\xef\xbb\xbf" + content.replace("\n", "\r\n").encode()).raw == load(content).raw


def test_what_looks_like_a_date_a_time_or_a_code_stays_text():
    data = Document(b"{a: 2027-01-03, b: 09:30, c: no, d: 007, e: 1e3, 200: .inf, g: -4}").data
    assert data == {
        **{"a": "2027-01-03", "b": "09:30", "c": "no", "d": "007"},
        **{"e": 1000.0, "200": ".inf", "g": -4},
    }


def test_anchors_merge_keys_and_empty_entries(load):
    config = load(
        "x-base: &base {send: [a], quota: 5}\nusers:\n  a: {<<: *base, quota: 6}\n  b:\ntools:\n"
    ).config
    assert (config.users["a"].send, config.users["a"].quota) == (["a"], 6)
    assert config.users["b"].send == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
            "aliases written out",
        ),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500)), "nested"),
        ("a: &a [*a]", "no anchor"),
        ("a: " + "[" * 100_000, "nest"),
    ],
    ids=["wide aliases", "deep aliases", "a cycle", "brackets"],
)
def test_a_file_that_would_explode_is_refused(load, content, expected):
    assert expected in complaint(load, content)


def test_a_mistake_at_the_end_of_1500_tools(load):
    tools = "".join(f"  t{n}:\n    {TOOL}\n" for n in range(1500))
    assert complaint(load, f"tools:\n{tools}    enabld: true\n").startswith("reach.yaml:3002:")


text = st.text(st.characters(codec="utf-8", exclude_categories=["C", "Zl", "Zp"]), max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
)


@settings(derandomize=True, deadline=None)
@given(values)
def test_json_is_read_as_json(value):
    assert Document(json.dumps([value], ensure_ascii=False).encode()).data == [value]
    assert Document(yaml.safe_dump([str(value)], default_style='"').encode()).data == [str(value)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"[]{}:,-?#|>'\"\n\t !%\0", "&a", "*a", "<<", "a", ": ", "---"])))
def test_any_text_is_read_or_refused_with_a_line(pieces):
    content = "".join(pieces)
    try:
        json.dumps(Document(content.encode()).data)
    except SyntaxProblem as problem:
        assert 1 <= problem.line <= content.count("\n") + 2
