"""Any order of requests, steps, reports, timers, crashes and repairs keeps the ledger sound.

REACH_LEDGER_EXAMPLES=2000 searches for longer, from a fresh seed.
"""

import os
import random

import msgspec
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from reachbus.arbiter.policies import decide
from reachbus.bus import subjects
from reachbus.bus.errors import Failure
from reachbus.bus.notification import Notification
from reachbus.bus.requests import Call, Done, Job, Notify, Send
from reachbus.bus.rounds import Round
from reachbus.gateway.commands import actions, agents, approvals, contests
from support.ledger_checks import ENDED, Snapshot, check_history
from support.ledger_world import OUTCOMES

TOOLS = ["plain", "keyed", "checked", "approved", "job", "scored", "scored", "judged"]
# Choices are numbers, taken modulo what there is, so that ids and chance never steer Hypothesis.
numbers = range(60)
keys = [None, None, "k1", "k2"]
outcomes = ["ok", "ok", *OUTCOMES]
flags = [False, True]


STEPS = []


def step(weight=1, **choices):
    """A rule that `wander` may take too."""

    def register(method):
        STEPS.extend([(method, choices)] * weight)
        return rule(**{name: st.sampled_from(each) for name, each in choices.items()})(method)

    return register


def pick(items, number):
    items = list(items)
    return items[-1 - number % len(items)] if items else None


def body(value):
    return msgspec.Raw(msgspec.json.encode({"n": value}))


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.sent, self.paused = world, [], set()
        self.gathered, self.to_gather = [], 0
        self.seen = Snapshot(world.redis)

    def gateway(self, number):
        return pick(self.world.gateways, 0 if self.to_gather else number)

    def operator(self, number):
        return self.world.caller(self.gateway(number))

    def do(self, *steps):
        self.gathered += steps
        self.to_gather = max(self.to_gather - 1, 0)
        if not self.to_gather:
            self.flush()

    def flush(self):
        steps, self.gathered, self.to_gather = self.gathered, [], 0
        self.world.run(*steps)

    def action(self, number, *states):
        found = [a for a in self.seen.actions.values() if a["state"] in states]
        order = {event.get("action_id"): n for n, event in enumerate(self.world.events.values())}
        return pick(sorted(found, key=lambda a: (order.get(a["id"], -1), a["target"])), number)

    def send(self, request, number, from_handler):
        sender, delivery = "alice", pick(self.world.deliveries, number % 4)
        if from_handler and delivery:
            sender, request.delivery = self.world.deliveries[delivery][0], delivery
            request.run = f"run{number // 50}"
        self.sent.append((sender, self.world.number(request)))
        self.do(self.world.admit(self.gateway(number), sender, request))

    @initialize(seed=st.integers(0, 1 << 32))
    def wander(self, seed):
        """Hypothesis favours plain runs, so each begins in a state that took many kinds of step."""
        chance = random.Random(seed)
        steps = [each for each in STEPS if chance.random() < 0.7]
        for method, choices in chance.choices(steps, k=100):
            chosen = {name: chance.choice(each) for name, each in choices.items()}
            note(f"  {method.__name__}({chosen})")
            method(self, **chosen)
            self.the_ledger_is_sound()

    # Requests

    @step(3, tool=TOOLS, key=keys, n=numbers, inside=flags, times=range(1, 4))
    def call(self, tool, key, n, inside, times):
        for more in range(times):
            mode, then = ("start", "b") if n % 5 == 4 else ("call", None)
            request = Call(tool=tool, args=body(n // 55), key=key, mode=mode, then=then, score=n)
            self.send(request, n + more, inside)

    @step(2, key=keys, n=numbers, inside=flags, times=range(1, 5))
    def notify(self, key, n, inside, times):
        for more in range(times):
            fallback = "hook" if n % 7 == 6 else None
            message = Notification(f"text {n % 2} {more}", fallback=fallback)
            channel = "hook" if n % 5 == 4 else "chat"
            self.send(
                Notify(channel=channel, message=message, key=key and f"{key}{more}"), n, inside
            )

    @step(2, verb=["publish", "ask", "broadcast"], key=keys, n=numbers, inside=flags)
    def message(self, verb, key, n, inside):
        topic = "ab"[n % 2] if verb == "ask" else "both"
        self.send(Send(verb=verb, topic=topic, body=body(n // 40), key=key, timeout=4), n, inside)

    @step(how=["answer", "relay", "crash"], n=numbers)
    def end_delivery(self, how, n):
        crash = Done(error=Failure("failed", "It raised."), crashed=True)
        answer = Done(body=msgspec.Raw(b'"alice"'))
        if self.world.deliveries:
            self.send({"answer": answer, "relay": Done(topic="a"), "crash": crash}[how], n, True)

    @step(n=numbers)
    def repeat_a_request(self, n):
        if self.sent:
            self.do(self.world.admit(self.gateway(n), *pick(self.sent, n // 2)))

    # Gateways

    @step(3, n=numbers, outcome=outcomes, lapsed=[False, False, False, True])
    def step_without_reporting(self, n, outcome, lapsed):
        self.flush()
        if work := pick(self.world.work, n):
            self.world.work.remove(work)
            self.world.run(self.world.step(work, outcome, lapsed))

    @step(n=numbers, twice=flags)
    def report(self, n, twice):
        if found := pick(self.world.reports, n):
            if not twice:
                self.world.reports.remove(found)
            self.do(found[0].report(found[1]))

    @step(5, outcome=outcomes, rounds=range(1, 4), seconds=[0, 1.1, 6], alone=[False, False, True])
    def work(self, outcome, rounds, seconds, alone=False):
        """`alone`: the other gateway stands still."""
        self.flush()
        world = self.world
        awake = world.gateways[:1] if alone else world.gateways

        def take(items):
            taken = [each for each in items if each[0] in awake]
            items[:] = [each for each in items if each[0] not in awake]
            return taken

        for _ in range(rounds):
            world.pass_time(seconds)
            world.run(awake[0].tick())
            world.run(*(world.step(each, outcome) for each in take(world.work)))
            world.run(*(gateway.report(args) for gateway, args in take(world.reports)))

    @step(n=numbers, seconds=[0.3, 1.1, 1.1, 6, 6, 60, 600])
    def tick(self, n, seconds):
        self.world.pass_time(seconds)
        self.do(self.gateway(n).tick())

    @step(count=range(2, 6))
    def share_a_batch(self, count):
        self.to_gather = count

    @step(n=numbers)
    def let_leases_lapse(self, n):
        self.flush()
        self.world.run(self.world.take_over(self.gateway(n)))

    @step(n=numbers, with_a_reply=flags)
    def kill_a_gateway(self, n, with_a_reply):
        gateway = self.gateway(n)
        gateway.dies_unheard = with_a_reply
        self.gathered.append(gateway.tick())
        self.flush()
        self.world.run(self.world.kill(gateway))
        self.world.run(self.world.start_gateway())

    @step(taken_over=flags)
    def lose_the_next_reply(self, taken_over):
        self.flush()
        other, gateway = self.world.gateways
        if not other.before_resend:
            gateway.before_resend = lambda: (
                self.world.take_over(other) if taken_over else other.tick()
            )
            self.world.pass_time(1.1)
            self.gathered.append(gateway.tick())
            self.message("publish", None, 0, False)

    @step(n=numbers, twice=flags)
    def arbitrate(self, n, twice):
        if data := pick(self.world.rounds, n):
            if not twice:
                self.world.rounds.remove(data)
            verdict = decide(msgspec.json.decode(data, type=Round))
            arbiter = self.world.caller(self.gateway(n), subjects.ARBITER)
            self.do(contests.verdict(arbiter, verdict.round, verdict.ranking, verdict.reason))

    # People

    @step(n=numbers, agrees=[True, True, False])
    def approve(self, n, agrees):
        if action := self.action(n, "awaiting_approval"):
            bob = self.world.caller(self.gateway(n), "bob")
            self.do(approvals.settle(bob, action["id"], agrees))

    @step(n=numbers)
    def cancel_an_action(self, n):
        if action := self.action(n, "pending", "running", "awaiting_approval", "unknown"):
            request = Job(action_id=action["id"], do="cancel")
            self.do(self.world.admit(self.gateway(n), "alice", request))

    @step(n=numbers, undo=flags)
    def cancel_a_trace(self, n, undo):
        traces = {event.get("trace_id"): 1 for event in self.world.events.values()}
        if trace := pick(traces, n):
            self.do((actions.rollback if undo else actions.cancel)(self.operator(n), trace))

    @step(n=numbers, retry=flags)
    def resolve(self, n, retry):
        """The operator looks at the target, once no attempt is on its way there."""
        self.flush()
        action = self.action(n, "unknown")
        if action and not any(each.intent == each.fence for _, each in self.world.work):
            absent = "retry" if retry else "failed"
            outcome = "succeeded" if self.world.effects[action["id"]] else absent
            if outcome != "succeeded":
                self.world.intents.pop(action["id"], None)
            self.do(actions.resolve(self.operator(n), action["id"], outcome))

    @step(n=numbers, replay=[True, True, False])
    def settle_a_letter(self, n, replay):
        events = self.world.events.values()
        if letter := pick([e["detail"]["id"] for e in events if e["type"] == "dead_letter"], n):
            self.do((actions.replay if replay else actions.discard)(self.operator(n), letter))

    @step(gate=["principal:a", "tool:plain", "channel:chat"])
    def pause_or_resume(self, gate):
        self.flush()
        self.do((agents.resume if gate in self.paused else agents.pause)(self.operator(0), gate))
        self.paused ^= {gate}

    # Short stories, which single steps would seldom add up to

    @step(tool=["plain", "keyed", "checked"], outcome=outcomes, rounds=range(4), n=numbers)
    def stall_in_an_attempt(self, tool, outcome, rounds, n):
        self.flush()
        self.send(Call(tool=tool), 0, False)
        self.step_without_reporting(0, outcome, False)
        self.let_leases_lapse(1)
        self.work("ok", rounds, 1.1, alone=True)
        self.work("landed", n % 2, 0, alone=True)

    @step(n=numbers, outcome=outcomes, tool=["scored", "judged"])
    def contend(self, n, outcome, tool):
        self.message("publish", None, n, False)
        for more in range(3):
            self.send(Call(tool=tool, args=body(more), mode="propose", score=more), more, more < 2)
        self.work("ok", 2, 1.1)
        self.arbitrate(0, True)
        self.work(outcome, 2, 0)
        self.arbitrate(0, False)

    @step(n=numbers, outcome=outcomes)
    def act_and_roll_back(self, n, outcome):
        self.message("ask", None, n, False)
        self.flush()
        for tool in ("plain", "checked", "plain"):
            self.send(Call(tool=tool), 0, True)
        self.work("ok", 4, 1.1)
        if delivery := pick(self.world.deliveries.values(), 0):
            self.do(actions.rollback(self.operator(n), delivery[1]))
        self.work(outcome, 2, 0)

    # What must hold

    @invariant()
    def the_ledger_is_sound(self):
        if self.gathered:
            return
        world = self.world
        self.seen = seen = Snapshot(world.redis)
        seen.check()
        seen.check_queues_move(self.paused)
        assert max(world.effects.values(), default=0) <= 1, "an effect was repeated"
        in_hand = {(action.id, action.fence) for _, action in world.work}
        in_hand |= {(args["id"], args["fence"]) for _, args in world.reports}
        live = {gateway.ledger.id for gateway in world.gateways}
        for id, action in seen.actions.items():
            if action.get("owner") in live:
                assert (id, action["fence"]) in in_hand, f"its gateway does not know {action}"
            if action["state"] in ENDED and action["target"] != "job" and "twin_of" not in action:
                done = action["state"] in ("succeeded", "rolled_back")
                assert done == bool(world.effects[id]), f"its state is not the truth: {action}"
        for round in seen.records["round"].values():
            tried = [seen.actions[id] for id in set(round["proposals"])]
            winners = [a for a in tried if world.effects[a["id"]] or a["state"] == "running"]
            assert len(winners) <= 1, f"two winners: {winners}"

    def teardown(self):
        try:
            if not self.world.broken.done() and not self.world.errors and self.is_sound():
                self.come_to_rest()
        finally:
            self.world.close()

    def is_sound(self):
        try:
            self.the_ledger_is_sound()
        except AssertionError:
            return False  # already reported
        return True

    def come_to_rest(self):
        """With healthy parts and an operator, all work ends, and leaves nothing behind."""
        world = self.world
        self.flush()
        for gate in list(self.paused):
            self.pause_or_resume(gate)
        for _ in range(100):
            self.let_leases_lapse(0)
            self.work("ok", 2, 30)
            while world.rounds:
                self.arbitrate(0, False)
            self.the_ledger_is_sound()
            for letter in self.seen.sets["letters"]:
                self.do(actions.discard(self.operator(0), letter))
            for id, delivery in self.seen.records["delivery"].items():
                self.do(
                    world.admit(self.gateway(0), delivery["agent"], world.number(Done(delivery=id)))
                )
            for _ in self.seen.sets["actions:unknown"]:
                self.the_ledger_is_sound()
                self.resolve(0, False)
            for _ in self.seen.sets["actions:awaiting_approval"]:
                self.the_ledger_is_sound()
                self.approve(0, False)
            busy = any("ended" not in trace for trace in self.seen.records["trace"].values())
            if not (busy or self.seen.sets["due"]):
                break
        self.let_leases_lapse(0)
        for gateway in world.gateways * 2:
            world.run(gateway.tick())
        Snapshot(world.redis).check_at_rest()
        assert not [request for _, request in self.sent if request.id not in world.answers]
        check_history(world.history())


def test_the_ledger_stays_sound(new_world):
    examples = int(os.environ.get("REACH_LEDGER_EXAMPLES", 0))
    run_state_machine_as_test(
        lambda: Machine(new_world()),
        settings=settings(
            max_examples=examples or 24,
            stateful_step_count=30,
            derandomize=not examples,
            database=None,
            phases=[Phase.generate],  # shrinking would take minutes
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
