"""The promises on three NATS nodes, Redis with Sentinel, TLS and PostgreSQL. Not in CI."""

import asyncio
import contextlib
import random
import signal
import time

import pytest

from support import chaos_orders, chaos_promises
from support.audit import postgres_server
from support.chaos import FULL, SEED, Monkey, Target, assert_no_fault_logged, reaches, report
from support.chaos_cluster import Cluster
from support.stack import Stack, eventually, wait_until

pytestmark = [
    pytest.mark.timeout(2400),
    pytest.mark.skipif(not FULL, reason="`./dev chaos` runs this"),
]

OUTAGE = 12  # seconds: longer than an election or a failover takes


class Faults:
    """Each blocks, and returns once the cluster is whole again."""

    def __init__(self, cluster, chance):
        self.cluster, self._chance = cluster, chance

    def _leader(self):
        stream = self._chance.choice(["OUT_alice", "OUT_buyer", "IN_buyer", "AUDIT"])
        return wait_until(lambda: self.cluster.leader(stream))

    @contextlib.contextmanager
    def _master_until_failover(self):
        before = self.cluster.master()
        yield self.cluster.redis[before]
        wait_until(lambda: self.cluster.master() not in (before, None), 120)

    def kill_a_stream_leader(self):
        (node := self._leader()).stop()
        time.sleep(OUTAGE)
        node.start()

    def kill_the_redis_master(self):
        with self._master_until_failover() as node:
            node.stop()
        node.start()

    def cut_off_a_stream_leader(self):
        self.cluster.cut_off(node := self._leader())
        time.sleep(OUTAGE)
        self.cluster.cut_off(node, False)

    def cut_off_the_redis_master(self):
        with self._master_until_failover() as node:
            self.cluster.cut_off(node)
        time.sleep(3)  # with two masters
        self.cluster.cut_off(node, False)

    def fill_a_stream_leaders_disk(self):
        (node := self._leader()).fill_disk()
        time.sleep(OUTAGE)
        node.stop()
        node.start()

    def fill_the_redis_masters_disk(self):
        with self._master_until_failover() as node:
            node.fill_disk()
        node.stop()
        node.start()

    def restart_each_server_in_turn(self):
        for node in (*self.cluster.nats, *self.cluster.redis, *self.cluster.sentinels):
            node.stop(signal.SIGTERM)
            node.start()
            self._heal()

    def _heal(self):
        wait_until(self.cluster.nats_is_whole, 180)
        wait_until(self.cluster.redis_is_whole, 180)

    def run(self, name):
        getattr(self, name)()
        self._heal()


FAULTS = [name for name in vars(Faults) if name.startswith(("kill", "cut", "fill", "restart"))]


@pytest.mark.parametrize("fault", FAULTS)
async def test_the_promises_hold(fault, tmp_path):
    chance = random.Random(SEED)
    async with (
        Target(slowest=0.2) as target,
        Target() as other,
        contextlib.AsyncExitStack() as exits,
    ):
        cluster = exits.enter_context(contextlib.closing(Cluster(tmp_path)))
        archive = exits.enter_context(postgres_server())()
        config = chaos_promises.extend(chaos_orders.config(target), other)
        config["servers"] = {"nats": "${NATS}", "redis": "${REDIS}", "archive": "${ARCHIVE}"}
        config["servers"]["ca"] = str(cluster.ca)
        urls = {"NATS": cluster.nats_url, "REDIS": cluster.redis_url, "ARCHIVE": archive}
        stack = Stack(config, files=chaos_orders.FILES, env=urls)
        cluster.start_redis()
        cluster.start_nats(stack.cli("broker-config").stdout)
        exits.enter_context(stack)
        exits.callback(lambda: (tmp_path / "reach.log").write_text(stack.logs()))
        monkey, faults = Monkey(stack), Faults(cluster, chance)
        await monkey.start("gateway2")
        alice = await exits.enter_async_context(stack.connect("alice"))
        operator = await exits.enter_async_context(stack.connect("operator"))
        promises = await exits.enter_async_context(chaos_promises.Promises(stack, other))
        orders = chaos_orders.Orders(alice, target)

        async def load(until):
            """It goes on through the fault, and the repair."""
            while not until.is_set():
                promises.send()
                await orders.send(60, 1)

        for with_a_gateway in (False, True):
            sending = asyncio.create_task(load(healed := asyncio.Event()))
            await reaches(lambda: target.requests, orders.sent + chance.randrange(30, 90), 60)
            if with_a_gateway:
                await monkey.strike("gateway")
            try:
                await asyncio.to_thread(faults.run, fault)
            finally:
                healed.set()
                await sending
        await monkey.recovered()

        async with asyncio.timeout(300):
            counts = await promises.judge(operator)
            counts |= await orders.judge(operator, others=promises.ended)
            await check_the_trail(operator, orders.sent + sum(promises.ended.values()))
        assert_no_fault_logged(stack.logs())
        assert "ledger.halted" not in stack.logs()
        stack.cli("audit", "verify")
    counts["longest pause at the target, in seconds"] = round(target.longest_silence, 1)
    report(f"{fault}, twice; seed {SEED}", counts)


async def check_the_trail(operator, actions):
    """Each action's end is in the archive, with the true user and agents."""
    ended, after = {}, 0

    async def has_all():
        nonlocal after
        page = await operator.command("events", after=after)
        after = page["next"]
        for event in page["events"]:
            if event["type"] in ("action.succeeded", "action.unknown", "action.lost"):
                ended[event["action_id"]] = (event["user"], *event["chain"])
        return len(ended) == actions

    await eventually(has_all, 120)
    agents = {(), ("buyer",), *((name,) for name in chaos_promises.BIDDERS)}
    assert set(ended.values()) == {("alice", *chain) for chain in agents}
