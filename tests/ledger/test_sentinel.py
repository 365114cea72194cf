"""Redis behind Sentinel, with TLS."""

import asyncio
import contextlib

import pytest

from reachbus.bus.errors import ReachError
from reachbus.ledger.client import Ledger
from support.chaos_cluster import Cluster


async def test_a_master_that_is_cut_off_confirms_nothing(tmp_path):
    with contextlib.closing(Cluster(tmp_path)) as cluster:
        cluster.start_redis()
        async with Ledger(cluster.redis_url, lease=3) as ledger:
            await ledger.store_config({"users": {"before": {}}})
            cluster.cut_off(master := cluster.redis[cluster.master()])
            await ledger.store_config({"users": {"after": {}}})

            await asyncio.to_thread(master.stop)
            version, config = await ledger.load_config()
            assert (version, list(config.users)) == (2, ["after"])
            assert not await ledger.run("tick", {"version": 2})  # which would report a loss


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:hunter2@127.0.0.1:1",
        "redis+sentinel://:hunter2@127.0.0.1:port/reach",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:1?replicas=two",
    ],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(ReachError, match="MASTER_NAME") as raised:
        Ledger(url)
    assert "hunter2" not in str(raised.value)
