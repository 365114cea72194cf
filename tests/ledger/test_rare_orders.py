"""Rare orders of events, each in its shortest form."""

from unittest.mock import Mock

import msgspec
import pytest
from msgspec import Raw

from reachbus.bus.puller import Message
from reachbus.bus.requests import Call, Done, Send
from reachbus.gateway import courier, intake
from support.ledger_checks import Snapshot


def test_an_open_action_outlives_another_trace_that_shares_its_key(world):
    gateway = world.gateways[0]
    for _ in range(2):
        world.run(world.admit(gateway, "alice", world.number(Send(verb="ask", topic="a"))))
    for delivery in world.deliveries:
        call = Call(tool="approved", key="same", mode="start", delivery=delivery)
        world.run(world.admit(gateway, "a", world.number(call)))
    world.run(world.admit(gateway, "a", world.number(Done(delivery=delivery))))

    seen = Snapshot(world.redis)
    [id] = seen.open
    assert f"action:{id}" not in seen.expiring
    seen.check()


def test_a_gateway_that_was_taken_over_still_gets_its_lost_reply(world):
    other, gateway = world.gateways
    gateway.before_resend = lambda: world.take_over(other)
    world.run(world.admit(gateway, "alice", world.number(Call(tool="plain"))))

    # So it can say that it never made the attempt, and the action need not stay `unknown`.
    [attempt] = [each for each in world.work if each[0] is gateway]
    world.run(world.step(attempt, lapsed=True))
    world.run(gateway.report(world.reports.pop()[1]))
    [action] = Snapshot(world.redis).open.values()
    assert (action["state"], action["doubt"]) == ("pending", False)


def test_a_gateway_that_takes_over_sends_the_same_inbox_messages(world):
    other, dying = world.gateways
    world.run(world.admit(other, "alice", world.number(Send(verb="ask", topic="a"))))
    [delivery] = world.deliveries
    world.run(world.admit(other, "a", world.number(Done(delivery=delivery, bundle=2))))
    owed, sent = [], []
    dying.pay = lambda *batch_and_reply: owed.append(batch_and_reply)
    asks = [world.number(Send(verb="ask", topic="a", body=Raw(b"%d" % n))) for n in range(3)]
    world.run(*(world.admit(dying, "alice", ask) for ask in asks))
    world.redis.delete("bundle:a")  # the offer has lapsed
    other.pay = lambda *batch_and_reply: owed.append(batch_and_reply)
    world.run(world.take_over(other))
    [(batch, first)] = [each for each in owed if each[1].parcels]
    [second] = world.run(other.ledger.adopted(batch))

    for gateway, reply in [(dying, first), (other, second)]:
        gateway.core.connection.store = lambda _subject, data, id: sent.append((id, data))
        courier._deliver(gateway.core, batch, reply)
    assert sent[:2] == sent[2:]
    assert [data.count(b'"body"') for _, data in sent[:2]] == [2, 1]

    # A later batch may begin a bundle with the same delivery, and the broker must not drop that.
    courier._deliver(other.core, "a later batch", second)
    assert sent[4][0] != sent[0][0]


@pytest.mark.parametrize(("topic", "how"), [("a", "ack_soon"), ("no such topic", "ack")])
def test_a_refused_request_is_acknowledged_at_once(world, topic, how):
    async def take():
        outbox = intake._Outbox(world.gateways[0].core, "alice")
        outbox.puller = Mock()
        request = world.number(Send(verb="ask", topic=topic))
        await outbox._take(Message(msgspec.json.encode(request), ""))
        return [name for name, *_ in outbox.puller.method_calls]

    assert world.run(take()) == [[how, "release"]]


def test_a_command_counts_as_cut_short_only_once_its_gateway_is_gone(world):
    first, second = world.gateways

    async def run(gateway, op, **args):
        return await gateway.ledger.run(op, {"id": "bob 1", **args})

    assert world.run(run(first, "claim_command")) == [False]
    assert world.run(run(second, "claim_command")) == ["running"]
    world.run(world.take_over(second))
    assert world.run(run(second, "claim_command")) == [""]
    world.run(run(first, "record_command", answer="[1,null]"))
    assert world.run(run(second, "claim_command")) == ["[1,null]"]


def test_a_late_refusal_says_nothing_about_a_later_attempt(world):
    other, stalled = world.gateways
    world.run(world.admit(stalled, "alice", world.number(Call(tool="keyed"))))
    world.run(world.step(world.work.pop(), "refused"))
    _, refusal = world.reports.pop()
    world.run(world.take_over(other))
    world.run(world.step(world.work.pop()))
    world.run(other.report(world.reports.pop()[1]))
    world.run(other.tick())
    world.run(world.step(world.work.pop()))  # writes the second intent

    assert world.run(stalled.report(refusal)) == [False]
    [action] = Snapshot(world.redis).open.values()
    assert (action["state"], action["unreported"]) == ("running", True)
