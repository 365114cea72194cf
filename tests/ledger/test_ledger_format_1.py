"""A ledger in format 1, stopped in the middle of its work, is carried on from there.

tests/formats/1/ledger.json was written by `record`. It is never rewritten after a release.
"""

import json
import os
from pathlib import Path

import msgspec
import pytest

from reachbus.arbiter.policies import decide
from reachbus.bus import subjects
from reachbus.bus.errors import Failure
from reachbus.bus.requests import Call, Done, Send
from reachbus.bus.rounds import Round
from reachbus.gateway.commands import actions, approvals, contests
from support.ledger_checks import Snapshot

FILE = Path(__file__).parents[1] / "formats" / "1" / "ledger.json"


def send(world, sender, request):
    world.run(world.admit(world.gateways[0], sender, world.number(request)))
    return request.id


def record(world):
    send(world, "alice", Call(tool="plain", key="done"))
    send(world, "alice", Call(tool="approved"))
    send(world, "alice", Send(verb="publish", topic="b"))
    send(world, "b", Done(delivery=[*world.deliveries][-1], error=Failure("failed", "It raised.")))
    send(world, "alice", Send(verb="ask", topic="a"))
    send(world, "a", Call(tool="checked", delivery=[*world.deliveries][-1], key="first"))
    world.work_off()
    send(world, "alice", Call(tool="scored"))
    world.run(world.step(world.work.pop()))
    send(world, "alice", Call(tool="keyed"))  # its intent is written, and its gateway dies
    read = {
        b"string": lambda key: world.redis.get(key).decode("latin-1"),
        b"set": lambda key: sorted(each.decode() for each in world.redis.smembers(key)),
        b"zset": lambda key: {k.decode(): v for k, v in world.redis.zscan_iter(key)},
        b"hash": lambda key: {
            k.decode(): v.decode("latin-1") for k, v in world.redis.hscan_iter(key)
        },
    }
    lines = []
    for key in sorted(world.redis.keys()):
        kind, lifetime = world.redis.type(key), world.redis.ttl(key)
        lines.append(json.dumps([key.decode(), kind.decode(), lifetime > 0, read[kind](key)]))
    FILE.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def load(world):
    """Bytes are kept as Latin-1 text."""
    for gateway in list(world.gateways):
        world.run(world.kill(gateway))
    world.redis.flushall()
    for key, kind, expires, value in json.loads(FILE.read_text()):
        if kind == "string":
            world.redis.set(key, value.encode("latin-1"))
        elif kind == "set":
            world.redis.sadd(key, *value)
        elif kind == "zset":
            world.redis.zadd(key, value)
        else:
            world.redis.hset(key, mapping={k: v.encode("latin-1") for k, v in value.items()})
        if expires:
            world.redis.expire(key, 3600)
    world.now = float(world.redis.get("test-clock"))
    world.process = "second"
    world.run(world.start_gateway())


def test_its_work_is_finished_and_nothing_is_done_again(world):
    if os.environ.get("REACH_RECORD_LEDGER"):
        record(world)
        pytest.skip("recorded")
    load(world)
    seen, gateway = Snapshot(world.redis), world.gateways[0]
    seen.check()
    [letter], [asked] = seen.sets["letters"], seen.sets["inbox:a"]
    [waiting] = seen.sets["actions:awaiting_approval"]

    repeats = [
        send(world, "alice", Call(tool="plain", key="done")),
        send(world, "a", Call(tool="checked", delivery=asked, key="first", run="again")),
    ]
    assert [world.answers[id].value for id in repeats] == ["{}", "{}"]
    send(world, "a", Done(delivery=asked))
    world.run(approvals.settle(world.caller(gateway, "bob"), waiting, True))
    world.run(actions.replay(world.caller(gateway), letter))
    send(world, "b", Done(delivery=letter))
    world.work_off()
    verdict = decide(msgspec.json.decode(world.rounds[0], type=Round))
    arbiter = world.caller(gateway, subjects.ARBITER)
    world.run(contests.verdict(arbiter, verdict.round, verdict.ranking, verdict.reason))
    world.work_off()

    seen = Snapshot(world.redis)
    seen.check_at_rest()
    done = sorted(seen.actions[id]["target"] for id in world.effects.elements())
    assert done == ["approved", "keyed", "scored"]
