"""The broker alone keeps principals apart, against a plain nats-py client that holds a real key.

No gateway runs here, so whatever gets into a stream stays there to be seen.
"""

import asyncio
import contextlib
import json

import nats
import nats.errors
import pytest

from reachbus.bus import limits, subjects
from reachbus.bus.connection import connect
from reachbus.config.model import Config
from reachbus.identity import keys, streams
from reachbus.identity.accounts import broker_settings
from reachbus.infra.servers import broker_text
from support.own_servers import OwnBroker
from support.stack import eventually, free_port

CONFIG = Config.model_validate({"users": {"alice": {}}, "agents": {"mallory": {}, "victim": {}}})
SEEDS = {name: keys.new_seed() for name in [keys.HUB, *keys.principals(CONFIG)]}
OUTBOX, PULL = subjects.outbox("mallory"), subjects.pull("IN_mallory")
OTHERS = ["OUT_victim", "IN_victim", "OUT_alice", "AUDIT"]
TARGETS = [
    subjects.outbox("victim"),
    subjects.outbox("alice"),
    subjects.inbox("victim"),
    subjects.inbox("mallory"),
    subjects.results("victim", "all"),
    subjects.AUDIT_EVENTS,
    subjects.AUDIT_QUERIES,
    subjects.pull("IN_victim"),
    "_INBOX.victim",
    "$JS.API.STREAM.DELETE.IN_victim",
    "$JS.API.STREAM.PURGE.AUDIT",
    "$JS.API.CONSUMER.DELETE.IN_victim.IN_victim",
]


def write_accounts(folder):
    (folder / "accounts.conf").write_text(broker_text(broker_settings(CONFIG, SEEDS)))


class Scene:
    def __init__(self, broker, hub, stack):
        self.broker, self.hub, self._stack = broker, hub, stack
        self.js = hub.nc.jetstream()
        self.errors, self.overheard = [], []

    async def client(self, name):
        async def note(error):
            self.errors.append(str(error))

        client = await nats.connect(
            self.broker.url, nkeys_seed_str=SEEDS[name], error_cb=note, allow_reconnect=False
        )
        self._stack.push_async_callback(client.close)
        return client

    async def set(self):
        for target in (*TARGETS[:4], subjects.AUDIT_EVENTS):
            await self.js.publish(target, b"private", headers={"Nats-Msg-Id": "private-id"})
        self.mallory, self.victim = await self.client("mallory"), await self.client("victim")
        self.ears = [
            await self.victim.subscribe("_INBOX.victim"),
            await self.victim.subscribe(subjects.results("victim", "*")),
            await self.hub.nc.subscribe(subjects.AUDIT_QUERIES),
        ]
        self.before = await self.others()

    async def others(self):
        """What is in the streams that are not mallory's. It raises if one is gone."""
        for client in (self.mallory, self.victim):
            await client.flush()
        await self.mallory.request(OUTBOX, b"after all that was sent before", timeout=30)
        states = {}
        for name in OTHERS:
            state = (await self.js.stream_info(name)).state
            consumer = await self.js.consumer_info(name, name)
            states[name] = state.messages, state.last_seq, consumer.delivered.stream_seq
        return states

    async def assert_unharmed(self):
        assert await self.others() == self.before
        assert self.before["IN_victim"] == (1, 1, 0)
        assert [ear.pending_msgs for ear in self.ears] == [0, 0, 0]

    async def own_delivery(self):
        return await self.mallory.request(PULL, b"1", timeout=30, old_style=True)


@pytest.fixture
async def scene(tmp_path):
    write_accounts(tmp_path)
    async with contextlib.AsyncExitStack() as stack:
        broker = stack.enter_context(OwnBroker(tmp_path))
        hub = await connect([broker.url], SEEDS[keys.HUB], name="test")
        stack.push_async_callback(hub.close)
        await streams.create_streams(hub, CONFIG)
        scene = Scene(broker, hub, stack)
        await scene.set()
        yield scene


async def test_a_principal_can_use_its_own_outbox_inbox_and_results(scene):
    results = await scene.mallory.subscribe(subjects.results("mallory", "here"))
    assert (
        json.loads((await scene.mallory.request(OUTBOX, b"x", 30)).data)["stream"] == "OUT_mallory"
    )
    await scene.hub.nc.publish(subjects.results("mallory", "here"), b"result")
    assert (await results.next_msg(30)).data == b"result"
    await (await scene.own_delivery()).ack_sync(30)
    assert not scene.errors


@pytest.mark.parametrize("options", [{}, {"nkeys_seed_str": keys.new_seed()}], ids=["none", "new"])
async def test_no_key_no_entry(scene, options):
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(scene.broker.url, allow_reconnect=False, **options)


async def test_it_can_publish_nowhere_else(scene):
    own = [subjects.results("mallory", "all"), "$JS.API.CONSUMER.CREATE.IN_mallory", "$SYS.REQ.x"]
    for target in TARGETS + own:
        await scene.mallory.publish(target, b"{}")
    await scene.assert_unharmed()
    assert sum("permissions violation" in error for error in scene.errors) == len(TARGETS + own)


async def test_it_hears_nothing_of_others(scene):
    wanted = [">", "reach.>", "reach.result.*.*", "_INBOX.>", *TARGETS]
    ears = [await scene.mallory.subscribe(subject) for subject in wanted]
    await scene.mallory.flush()
    await scene.hub.nc.publish(subjects.results("victim", "all"), b"result")
    await scene.js.publish(subjects.AUDIT_EVENTS, b"event")
    await scene.victim.request(subjects.outbox("victim"), b"request", 30)
    await scene.victim.request(subjects.pull("IN_victim"), b"1", 30, old_style=True)
    await scene.mallory.flush()
    assert [ear.subject for ear in ears if ear.pending_msgs] == []


@pytest.mark.parametrize("way", ["pull", "empty pull", "publish", "ack", "ack and pull"])
async def test_a_chosen_reply_subject_leads_nowhere(scene, way):
    for target in TARGETS:
        subject, data = PULL, b'{"batch": 1, "no_wait": true}'
        if way == "publish":
            subject = OUTBOX
        elif way != "empty pull":
            for _ in range(2):
                await scene.js.publish(subjects.inbox("mallory"), b"{}")
            if way != "pull":
                subject, data = (
                    (await scene.own_delivery()).reply,
                    b"+ACK" if way == "ack" else b"+NXT",
                )
        await scene.mallory.publish(subject, data, reply=target)
    await scene.assert_unharmed()


async def test_a_message_id_shadows_nobody_elses(scene):
    for name in ("mallory", "victim"):
        client, headers = getattr(scene, name), {"Nats-Msg-Id": "same"}
        answer = await client.request(subjects.outbox(name), b"x", 30, headers=headers)
        assert not json.loads(answer.data).get("duplicate")


async def test_headers_touch_and_reveal_nothing_of_others(scene):
    for headers in [
        {"Nats-Rollup": "all"},
        {"Nats-Expected-Last-Msg-Id": "guess"},
        {"Nats-Expected-Last-Sequence": "99"},
        {"Nats-Expected-Stream": "OUT_victim"},
        {"Nats-Expected-Last-Subject-Sequence": "9"}
        | {"Nats-Expected-Last-Subject-Sequence-Subject": TARGETS[0]},
        {"Nats-TTL": "never"},
        {"Nats-Schedule": "@every 1s", "Nats-Schedule-Target": TARGETS[0]},
        {"Nats-Batch-Id": "b", "Nats-Batch-Sequence": "1"},
        {"Nats-Trace-Dest": subjects.AUDIT_EVENTS},
        {"Nats-Request-Info": '{"acc": "P_victim"}'},
    ]:
        with contextlib.suppress(TimeoutError):  # a newer broker drops some without a word
            assert (
                b"private" not in (await scene.mallory.request(OUTBOX, b"", 2, False, headers)).data
            )
    await scene.assert_unharmed()


async def test_a_full_outbox_blocks_only_its_owner(scene):
    megabyte = bytes(limits.MAX_BODY)
    answers = [
        json.loads((await scene.mallory.request(OUTBOX, megabyte, 30)).data) for _ in range(65)
    ]
    assert answers[-1]["error"]["err_code"] == 10077
    await scene.assert_unharmed()
    assert "error" not in json.loads((await scene.victim.request(TARGETS[0], megabyte, 30)).data)


async def test_a_forged_ack_deletes_nothing_of_others(scene):
    await scene.own_delivery()
    for stream in ["IN_mallory", *OTHERS]:
        for word in (b"+ACK", b"+TERM"):
            await scene.mallory.publish(f"$JS.ACK.{stream}.{stream}.1.1.1.1.0", word)
    await scene.assert_unharmed()


async def test_a_wildcard_reply_subject_does_not_end_the_broker(scene):
    version = scene.mallory.connected_server_version
    if (version.major, version.minor, version.patch) < (2, 9, 15):
        pytest.skip("nats-server has this fix from 2.9.15 on")
    await scene.mallory.publish(OUTBOX, b"x", reply=">")
    await scene.assert_unharmed()


async def test_a_cluster_gets_three_replicas(tmp_path):
    write_accounts(tmp_path)
    routes = [f"nats://127.0.0.1:{free_port()}" for _ in range(3)]
    async with contextlib.AsyncExitStack() as stack:
        for index, route in enumerate(routes):
            cluster = f'cluster {{name: c, listen: "{route[7:]}", routes: {json.dumps(routes)}}}'
            broker = stack.enter_context(OwnBroker(tmp_path, f"n{index}", settings=cluster))
        hub = await connect([broker.url], SEEDS[keys.HUB], name="test")
        stack.push_async_callback(hub.close)
        await streams.create_streams(hub, CONFIG)
        alice = await connect([broker.url], SEEDS["alice"], name="test")
        stack.push_async_callback(alice.close)
        await asyncio.wait_for(alice.store(subjects.outbox("alice"), b"x"), 60)
        found = await hub.nc.jetstream().streams_info()
        assert {stream.config.num_replicas for stream in found} == {3}


async def test_after_a_crash_only_acknowledged_messages_are_cleared(scene):
    for _ in range(9):
        await scene.js.publish(subjects.inbox("mallory"), b"x")
    for _ in range(6):
        await (await scene.own_delivery()).ack_sync(30)
    [saved] = scene.broker.log.parent.glob("nats/**/obs/IN_mallory")
    await eventually(lambda: (saved / "o.dat").exists())
    scene.broker.__exit__()
    scene.broker.__enter__()
    await eventually(lambda: scene.hub.nc.stats["reconnects"])
    await streams.purge_acknowledged(scene.hub)
    floor = (await scene.js.consumer_info("IN_mallory", "IN_mallory")).ack_floor.stream_seq
    state = (await scene.js.stream_info("IN_mallory")).state
    assert state.last_seq == 10
    assert floor < state.first_seq <= 7
    assert (await scene.js.stream_info("IN_victim")).state.messages == 1
