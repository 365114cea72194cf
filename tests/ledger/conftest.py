import asyncio

import pytest

from reachbus.adapters.outbound import Outbound
from support.ledger_world import World
from support.own_servers import OwnRedis


@pytest.fixture(scope="module")
def new_world(tmp_path_factory):
    async def make_outbound():
        return Outbound()

    with (
        OwnRedis(tmp_path_factory.mktemp("redis")) as redis,
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
    ):
        World.install(patch)
        outbound = runner.run(make_outbound())
        yield lambda: World(redis.url, runner, outbound)
        runner.run(outbound.close())


@pytest.fixture
def world(new_world):
    yield (made := new_world())
    made.close()
