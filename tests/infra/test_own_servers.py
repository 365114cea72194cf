"""The same project on a NATS and a Redis that the user started, with no `reach up`."""

import asyncio
import json
import shutil

import pytest

from reachbus.agents import Agent, ReachError, connect
from support.own_servers import OwnBroker, OwnRedis
from support.stack import Stack

CONFIG = {
    "users": {"alice": {"send": ["ping"]}},
    "agents": {"pong": {"subscribes": ["ping"]}},
    "servers": {"nats": "${NATS_URL}", "redis": "${REDIS_URL}"},
}
agent = Agent()


@agent.on("ping")
async def pong(ctx, body):
    return [ctx.user, *ctx.chain]


@pytest.fixture
def own(tmp_path):
    stack = Stack(CONFIG)
    stack.print_accounts = lambda: (tmp_path / "accounts.conf").write_text(
        stack.cli("broker-config").stdout
    )
    stack.print_accounts()
    with OwnBroker(tmp_path) as broker, OwnRedis(tmp_path) as redis:
        stack.env |= {"NATS_URL": broker.url, "REDIS_URL": redis.url}
        yield stack, broker
        stack.stop()
    print(stack.logs())
    shutil.rmtree(stack.folder)


async def ask_as(credentials):
    async with connect(credentials) as reach:
        return await reach.ask("ping", {}, timeout=60)


async def test_services_and_an_agent_run_apart(own, tmp_path):
    stack, broker = own
    seeds = stack.project.recall()["keys"].values()
    assert not any(seed in (tmp_path / "accounts.conf").read_text() for seed in seeds)
    stack.start_extra("gateway")

    # Another host: the file, one key, and no Redis.
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(stack.folder / "reach.yaml", elsewhere)
    stack.cli("creds", "reach-arbiter", "-o", key := elsewhere / "arbiter.json")
    redis_url = stack.env.pop("REDIS_URL")
    stack.start_extra("arbiter", "-c", str(elsewhere / "reach.yaml"), "--creds", str(key))
    stack.env["REDIS_URL"] = redis_url

    (only_file := tmp_path / "pong.json").write_text(stack.cli("creds", "pong").stdout)
    assert "own-password" not in only_file.read_text()
    serving = asyncio.create_task(agent.serve(only_file))
    assert await ask_as(stack.creds("alice")) == ["alice", "pong"]

    stack.write(CONFIG | {"users": {"carol": {"send": ["ping"]}}})
    assert "reload each node twice" in stack.cli("apply").stderr
    with pytest.raises(ReachError, match="refused this key"):
        await ask_as(stack.creds("carol"))
    stack.print_accounts()
    broker.reload_twice()
    assert await ask_as(stack.creds("carol")) == ["carol", "pong"]
    assert json.loads(stack.cli("apply", "--json").stdout)["broker_is_behind"] is False
    serving.cancel()
    await asyncio.wait([serving])


async def test_reach_up_starts_no_servers_of_its_own(own):
    stack, _ = own
    stack.start()
    assert not {"nats", "redis"} & {process["name"] for process in stack.status()["processes"]}
    async with stack.serve("pong", agent):
        assert await ask_as(stack.creds("alice")) == ["alice", "pong"]
