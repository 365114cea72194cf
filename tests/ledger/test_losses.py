"""A ledger that is empty or rolled back stops what must not be repeated."""

import pytest

from reachbus.bus.requests import Call, Send
from reachbus.gateway.commands import actions, agents
from support.ledger_checks import Snapshot


def backup(world):
    return {key: world.redis.dump(key) for key in world.redis.scan_iter()}


def restore(world, saved):
    world.redis.flushall()
    for key, value in saved.items():
        world.redis.restore(key, 0, value)
    world.pass_time(1)


def call(world, tool, gateway=0, **fields):
    request = world.number(Call(tool=tool, **fields))
    world.run(world.admit(world.gateways[gateway], "a" if fields else "alice", request))
    return request


def states(world):
    found = Snapshot(world.redis).actions.values()
    return sorted((each["target"], each["state"]) for each in found if each["kind"] == "tool")


def switch(world, command, name):
    assert world.run(command(world.caller(world.gateways[0]), name)) == [True]


def test_what_was_waiting_at_the_backup_is_not_done_again(world):
    switch(world, agents.pause, "principal:alice")
    for tool in ("plain", "keyed", "checked"):
        call(world, tool)
    switch(world, agents.resume, "principal:alice")
    saved = backup(world)
    world.work_off()
    restore(world, saved)

    world.work_off()
    assert states(world) == [("checked", "succeeded"), ("keyed", "pending"), ("plain", "unknown")]
    switch(world, agents.resume, "ledger")
    world.work_off()
    assert states(world) == [("checked", "succeeded"), ("keyed", "succeeded"), ("plain", "unknown")]
    assert set(world.effects.values()) == {1}


@pytest.mark.parametrize("tool", ["plain", "keyed"])
def test_a_forgotten_request_that_comes_again_is_parked(world, tool):
    saved = backup(world)
    request = call(world, tool)
    world.work_off()
    restore(world, saved)

    world.run(world.admit(world.gateways[0], "alice", request))
    world.work_off()
    switch(world, agents.resume, "ledger")
    world.work_off()
    assert states(world) == [(tool, "unknown")]
    assert set(world.effects.values()) == {1}


def test_a_handler_is_run_again_and_repeats_nothing(world):
    world.run(world.admit(world.gateways[0], "alice", world.number(Send(verb="ask", topic="a"))))
    saved, [delivery] = backup(world), world.deliveries
    call(world, "plain", delivery=delivery, key="first call")
    world.work_off()
    restore(world, saved)
    world.work_off()
    world.deliveries.clear()

    world.pass_time(100)
    switch(world, agents.resume, "ledger")
    assert list(world.deliveries) == [delivery]
    call(world, "plain", delivery=delivery, key="first call")
    world.work_off()
    assert states(world) == [("plain", "unknown")]
    assert set(world.effects.values()) == {1}


def test_new_work_waits_for_the_operator_unless_it_is_idempotent(world):
    saved = backup(world)
    call(world, "look")
    world.work_off()
    witness = world.gateways[0].ledger
    world.run(world.kill(world.gateways[0]))
    restore(world, saved)
    world.gateways[0].ledger.witness(witness.id, witness.mark)  # as read from JetStream
    world.work_off()

    world.pass_time(100)
    call(world, "plain")
    call(world, "look")
    world.work_off()
    assert states(world) == [("look", "succeeded"), ("plain", "pending")]
    assert [event["type"] for event in world.events.values()].count("ledger.lost") == 1
    switch(world, agents.resume, "ledger")
    world.work_off()
    assert states(world) == [("look", "succeeded"), ("plain", "succeeded")]


def test_an_operator_can_have_a_doubted_action_run(world):
    gateway = world.gateways[0]
    world.run(gateway.ledger.halt())
    call(world, "plain")
    world.work_off()
    [id] = Snapshot(world.redis).sets["actions:unknown"]
    world.run(actions.resolve(world.caller(gateway), id, "retry"))
    switch(world, agents.resume, "ledger")
    world.work_off()
    assert states(world) == [("plain", "succeeded")]
