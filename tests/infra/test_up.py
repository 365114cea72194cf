"""One `reach up`, shared: what it starts, hides, restarts and takes over from `reach apply`."""

import copy
import json
import stat
import sys
from urllib.parse import urlsplit

import pytest
import redis

from reachbus.agents import ReachError, connect
from support.stack import Stack, alive, eventually, wait_until

AGENT = """
import os, sys
from reachbus.agents import Agent
agent = Agent()

@agent.on("*")
async def describe(ctx, body):
    print("heard \\x1b[2J", flush=True)
    return {"pid": os.getpid(), "env": dict(os.environ), "python": sys.prefix, "body": body}

agent.run()
"""
CONFIG = {
    "users": {"alice": {"send": ["*"], "tools": ["*"]}},
    "agents": {
        "echo": {
            "run": "python agent.py",
            "subscribes": ["echo"],
            "env": {"REGION": "east", "DEBUG": True, "LENT": "${LENT_KEY}"},
        }
    },
    "tools": {
        "add": {"http": {"url": "http://erp.invalid"}},
        "erp": {"http": {"url": "http://127.0.0.1:9/", "headers": {"X-Key": "${ERP_TOKEN}"}}},
    },
}
SECRETS = {"ERP_TOKEN": "erp-secret", "LENT_KEY": "lent-secret"}


@pytest.fixture(scope="module")
def stack():
    env = SECRETS | {"HARMLESS": "1"}
    stack = Stack.faked(CONFIG, tools={"add": lambda a, b: a + b}, real=["erp"], env=env)
    (stack.folder / "agent.py").write_text(AGENT)
    (stack.folder / ".env").write_text("\ufeffSAVED_KEY=saved-secret\r\nHARMFUL=1\r\n")
    stack.env["HARMFUL"] = "2"
    with stack:
        yield stack


def edited(**sections):
    config = copy.deepcopy(CONFIG)
    for section, entries in sections.items():
        for name, fields in entries.items():
            config[section].setdefault(name, {}).update(fields)
    return config


async def code_of(verb):
    with pytest.raises(ReachError) as raised:
        await verb
    return raised.value.code


def test_status_lists_live_processes(stack):
    processes = stack.json("status")["processes"]
    assert {p["name"] for p in processes} >= {
        "nats",
        "redis",
        "gateway",
        "arbiter",
        "audit",
        "echo",
    }
    assert all(alive(process["pid"]) for process in processes)


def test_the_verbs_work_from_a_shell(stack):
    assert stack.json("call", "add", '{"a": 1, "b": 2}', "--as", "alice") == 3
    asked = stack.cli("--as", "alice", "ask", "echo", '"库存\\u009b"').stdout
    assert json.loads(asked)["body"] == "库存\x9b"
    assert "\x9b" not in asked
    wait_until(lambda: "echo | heard \\u001b[2J" in stack.logs())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["call", "add"], "denied"),
        (["call", "add", "{a", "--as", "alice"], "not JSON"),
        (["call", "add", "--as", "alise"], "Did you mean alice?"),
        (["creds", "nobody", "--rotate"], "no user or agent named nobody"),
        (["up"], "already running"),
        (["status", "-c", "elsewhere/reach.yaml"], "reach up"),
    ],
)
def test_a_failure_gives_its_cause_on_standard_error(stack, words, expected):
    done = stack.cli(*words, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert expected in done.stderr


async def test_an_agent_inherits_no_secret(stack):
    async with stack.connect("alice") as reach:
        seen = await reach.ask("echo", {})
    assert seen["python"] == sys.prefix
    assert not seen["env"].keys() & {"ERP_TOKEN", "LENT_KEY", "SAVED_KEY", "HARMFUL"}
    given = {"REGION": "east", "DEBUG": "true", "LENT": "lent-secret", "HARMLESS": "1"}
    assert seen["env"].items() >= given.items()


def test_secrets_are_private_and_stay_out_of_the_ledger(stack):
    state = stack.folder / ".reach"
    files = [*state.glob("creds/*"), *state.glob("*.conf"), state / "installation.json"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert (state / ".gitignore").read_text() == "*\n"
    with (
        pytest.raises(redis.AuthenticationError),
        redis.Redis("127.0.0.1", urlsplit(stack.site.redis).port, retry=None) as stranger,
    ):
        stranger.ping()
    with redis.Redis.from_url(stack.site.redis, decode_responses=True) as ledger:
        settings = {"appendfsync": "always", "appendonly": "yes", "bind": "127.0.0.1"}
        assert ledger.config_get("*").items() >= settings.items()
        assert "${ERP_TOKEN}" in ledger.get("config")
        assert "erp-secret" not in ledger.get("config") + stack.logs()


async def test_apply_adds_changes_and_removes_an_agent(stack):
    before = {name: stack.pid(name) for name in ("gateway", "nats", "echo")}
    new = {"run": "python agent.py", "subscribes": ["new"]}
    async with stack.connect("alice") as reach:
        stack.apply(edited(agents={"new": new}, users={"carol": {}}))
        first = (await reach.ask("new", {}))["pid"]

        stack.apply(edited(agents={"new": new | {"env": {"A": 1}}}, users={"carol": {}}))
        assert (await reach.ask("new", {}))["env"]["A"] == "1"
        assert not alive(first)

        second, old_key = stack.pid("new"), stack.folder / "carol.json"
        old_key.write_bytes(stack.creds("carol").read_bytes())
        async with connect(old_key) as carol:
            stack.apply(CONFIG)
            await eventually(carol._link.connection.ended.done)
        assert await code_of(connect(old_key).__aenter__()) == "denied"
        assert await code_of(reach.ask("new", {})) == "not_found"
    assert not alive(second)
    assert not stack.creds("new").exists()
    async with stack.hub() as hub:
        names = {stream.config.name for stream in await hub.nc.jetstream().streams_info()}
    assert not names & {"OUT_new", "IN_new", "OUT_carol"}
    assert before == {name: stack.pid(name) for name in before}


async def test_a_disabled_tool_is_refused_as_soon_as_apply_returns(stack):
    async with stack.connect("alice") as reach:
        stack.apply(edited(tools={"add": {"enabled": False}}))
        stack.calls("add").clear()
        assert await code_of(reach.call("add", {"a": 1, "b": 1})) in ("denied", "unavailable")
        stack.apply(CONFIG)
        assert await reach.call("add", {"a": 2, "b": 2}) == 4
    assert stack.calls("add") == [{"a": 2, "b": 2}]


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ({"tols": []}, "did you mean `tools`"),
        ({"run": "no-such-program"}, "no-such-program is not found"),
        ({"env": {"A": "${UNSET_ONE}"}}, "UNSET_ONE is not set"),
    ],
)
async def test_a_bad_file_changes_nothing(stack, agent, expected):
    stack.write(edited(agents={"bad": agent}, users={"alice": {"tools": []}}))
    done = stack.cli("apply", check=False)
    stack.write(CONFIG)
    assert done.returncode == 1
    assert expected in done.stderr
    assert not stack.creds("bad").exists()
    async with stack.connect("alice") as reach:
        assert await reach.call("add", {"a": 1, "b": 1}) == 2


@pytest.mark.parametrize("name", ["alice", "echo", "reach"])
async def test_a_rotated_key_is_refused_and_the_new_one_works(stack, name):
    old = stack.folder / "old.json"
    stack.cli("creds", name, "-o", old)
    assert stat.S_IMODE(old.stat().st_mode) == 0o600
    assert stack.json("creds", name, "--rotate")["seed"] != json.loads(old.read_text())["seed"]
    assert await code_of(connect(old).__aenter__()) == "denied"
    async with stack.connect("alice") as reach:
        assert (await reach.ask("echo", name))["body"] == name


@pytest.mark.parametrize("name", ["echo", "gateway", "redis", "nats"])
async def test_what_dies_is_restarted(stack, name):
    async with stack.connect("alice") as reach:
        before = stack.pid(name)
        stack.kill(name)
        assert (await reach.ask("echo", name))["body"] == name
    assert stack.pid(name) != before


async def test_nothing_outlives_it_and_a_restart_keeps_ports_keys_and_records(stack):
    stack.calls("add").clear()
    credentials = stack.creds("alice").read_bytes()
    for end in (stack.stop, lambda: stack.process.kill() or stack.process.wait()):
        async with stack.connect("alice") as reach:
            assert await reach.call("add", {"a": 5, "b": 5}, key="once") == 10
        pids = [process["pid"] for process in stack.status()["processes"]]
        end()
        assert stack.process.returncode == (0 if end == stack.stop else -9)
        wait_until(lambda pids=pids: not any(map(alive, pids)))
        assert "reach up" in stack.cli("call", "add", check=False).stderr
        stack.start()
        assert stack.creds("alice").read_bytes() == credentials
    assert len(stack.calls("add")) == 1
