"""Gateways in slow motion: the real admission, execution and Lua code on a real Redis.

Nothing happens by itself. The clock, the outside world and the bus are the test's, so it chooses
which step comes next, how late, and in which batch.
"""

import asyncio
import contextlib
import itertools
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import msgspec
import redis
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import ResponseError

from reachbus.adapters.channels.bound import BoundChannel
from reachbus.adapters.channels.message import Accepted
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.tools.bound import BoundTool
from reachbus.audit.intake import read_message
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.gateway import intake
from reachbus.gateway.commands.dispatch import Caller
from reachbus.gateway.core import Core
from reachbus.gateway.execution.runner import advance
from reachbus.ledger import client
from support.ledger_checks import Snapshot

LEASE = 3
_NOWHERE = "http://127.0.0.1:1"  # never called: `act` and `send` are replaced


def _post(**more):
    return {"http": {"method": "POST", "url": _NOWHERE}, **more}


_ALL = {"send": ["*"], "tools": ["*"], "channels": ["*"], "quota": 12}
_LOOK = {"tool": "look", "args": {"id": "action.id"}}
CONFIG = {
    "users": {"alice": _ALL, "bob": {}},
    "agents": {
        "a": _ALL | {"subscribes": ["both", "a"], "inbox": 4},
        "b": _ALL | {"subscribes": ["both", "b"], "inbox": 4, "rate": "2/5s"},
        "judge": {"subscribes": ["contest.judged"]},
    },
    "tools": {
        "plain": _post(concurrency=1, undo={"tool": "undo"}, breaker={"failures": 3}),
        "keyed": {"http": _post()["http"] | {"idempotency_header": "Key"}, "rate": "1/2s"},
        "checked": _post(read_back=_LOOK | {"found": "result"}, undo={"tool": "approved"}),
        "approved": _post(
            approval={"approvers": ["bob"], "when": "calls < 9", "expires": 50, "channel": "chat"}
        ),
        "job": _post(job={"poll": _LOOK | {"done": "result", "every": 1}, "deadline": 20}),
        "scored": _post(),
        "judged": _post(),
        "undo": _post(),
        "look": {"http": {"method": "GET", "url": _NOWHERE}},
    },
    "channels": {
        "chat": {"slack": {"url": _NOWHERE}, "rate": "1/5s", "retries": {"after": [1]}},
        "hook": {"webhook": {"url": _NOWHERE, "dedupes": True}, "retries": {"after": [1]}},
    },
    "alerts": "chat",
    "contests": {
        "scored": {"tools": ["scored"], "window": 1, "on_failure": "next"},
        "judged": {"tools": ["judged"], "window": 1, "policy": "judge", "judge": "judge"},
    },
    "loops": {"feedback": 1, "hops": 4, "calls": 12, "duplicate_window": 600},
    "retention": {"trace": 500},
}

# What the target does with an attempt: whether it has its effect, and what the gateway hears.
OUTCOMES = {
    "ok": (True, None),
    "landed": (True, Uncertain),
    "vanished": (False, Uncertain),
    "refused": (False, Refused),
    "half": (False, Refused),  # of a split message, only the first part was taken
    "not_sent": (False, NotSent),
    "throttled": (False, Throttled),
}


class Gateway:
    def __init__(self, world):
        self.world, self.dies_unheard, self.before_resend = world, False, None
        self.ledger = ledger = client.Ledger(world.url, LEASE)
        ledger.on_reply = self._on_reply
        self._run, ledger.run = ledger.run, self._hold_reports
        self._script, ledger._run_script = ledger._run_script, self._run_script
        bus = SimpleNamespace(send=lambda *_: None)
        self.core = Core(Site(Path("/nonexistent"), [], "", ""), bus, ledger, world.outbound)

    def _hold_reports(self, op, args, blob=None):
        if op != "report":
            return self._run(op, args, blob)
        assert "fault of its own" not in (args.get("message") or "")
        self.world.reports.append((self, args))
        return asyncio.sleep(0)

    async def report(self, args):
        return await self._run("report", args)

    async def tick(self):
        return await self._run("tick", {"version": self.core.rules.version, "idle": False})

    async def _run_script(self, *args):
        try:
            async with self.world.one_batch:
                data = await self._script(*args)
        except ResponseError as error:
            self.world.broken.set_exception(AssertionError(f"The script failed: {error}"))
            raise
        if msgspec.msgpack.decode(data)["kept"]:
            batches = self.world.batches
            batches.setdefault(msgspec.msgpack.decode(args[0])["id"], len(batches))
        if meanwhile := self.before_resend:
            self.before_resend = None
            await meanwhile()
            raise Disconnected("The reply was lost.")
        return data

    def _on_reply(self, batch, reply, _leased_until):
        self.world.errors += reply.errors
        for action in reply.work:
            if action.intent == action.fence and action.target not in ("keyed", "hook", "look"):
                if action.id in self.world.intents:
                    self.world.errors.append(f"a second intent: {action}")
                self.world.intents[action.id] = action.fence
        if not self.dies_unheard:
            self.world.work += [(self, action) for action in reply.work]
            self.pay(batch, reply)

    def pay(self, batch, reply):
        self.world.hear(reply)
        self.world.adopted += [(self, each) for each in reply.adopted]
        if reply.kept:
            self.ledger.paid(batch)


class World:
    current = None

    @classmethod
    def install(cls, patch):
        """Hands the clock and the outside world to whichever world is current."""
        script = client._script()
        assert "call('TIME')" in script
        script = script.replace("call('TIME')", "{call('GET', 'test-clock'), 0}")
        patch.setattr(client, "_script", lambda: script)
        patch.setattr(client, "_RETRY_SECONDS", 0)
        patch.setattr("reachbus.gateway.admission.envelope._MATCHING_PAUSES", (0,))
        patch.setattr("time.time", lambda: cls.current.now if cls.current else 0.0)
        patch.setattr(BoundTool, "act", lambda *args: cls.current._act(*args))
        patch.setattr(BoundChannel, "send", lambda *args: cls.current._send(*args))

    def __init__(self, url, runner, outbound):
        World.current = self
        self.url, self.outbound, self._runner = url, outbound, runner
        self.redis = redis.Redis.from_url(url)
        self.redis.flushall()
        self.broken = runner.get_loop().create_future()
        self.now, self.outcome = 1e9, "ok"
        self.pass_time(0)
        self.gateways, self.work, self.reports, self.adopted, self.errors = [], [], [], [], []
        self.events, self.answers, self.deliveries, self.rounds = {}, {}, {}, []
        self.effects, self._keys, self.batches = Counter(), set(), {}
        self.process = "first"  # that sends the requests
        self.intents = {}  # by action, unless its owner or an operator has ruled out an effect
        self._numbers, self.one_batch = itertools.count(), asyncio.Lock()
        self.run(self.start_gateway())
        self.run(self.start_gateway())

    def close(self):
        for gateway in list(self.gateways):
            self._runner.run(self.kill(gateway))
        self.redis.close()
        World.current = None

    def run(self, *steps):
        """Steps at one gateway share a batch. Refusals are outcomes like any other."""

        async def one(step):
            with contextlib.suppress(ReachError):
                return await step

        async def all_steps():
            work = asyncio.gather(*map(one, steps))
            await asyncio.wait([work, self.broken], timeout=30, return_when="FIRST_COMPLETED")
            outcomes = (self.broken if self.broken.done() else work).result()
            while self.adopted:
                gateway, batch = self.adopted.pop(0)
                if reply := await gateway.ledger.adopted(batch):
                    gateway.pay(batch, reply)
            return outcomes

        outcomes = self._runner.run(all_steps()) if steps else []
        assert not self.errors
        return outcomes

    async def start_gateway(self):
        self.gateways.append(gateway := Gateway(self))
        await gateway.ledger.__aenter__()
        await gateway.ledger.store_config(CONFIG)
        await gateway.core.reload()

    async def kill(self, gateway):
        self.gateways.remove(gateway)
        for other in self.gateways:
            other.before_resend = None
        self.work = [each for each in self.work if each[0] is not gateway]
        self.reports = [each for each in self.reports if each[0] is not gateway]
        self.adopted = [each for each in self.adopted if each[0] is not gateway]
        await gateway.ledger.__aexit__()

    def pass_time(self, seconds):
        self.now += seconds
        self.redis.set("test-clock", self.now)

    async def take_over(self, gateway):
        """Only this gateway renews its lease, until the others have lost theirs."""
        for _ in range(LEASE):
            self.pass_time(1.5)
            await gateway.tick()

    def number(self, request):
        request.id, request.reply = f"{self.process}.{next(self._numbers)}", "here"
        return request

    async def admit(self, gateway, sender, request):
        return await intake._HANDLERS[type(request)](gateway.core, sender, request)

    def caller(self, gateway, name="operator"):
        return Caller(gateway.core, name)

    async def step(self, work, outcome="ok", lapsed=False):
        self.outcome, action = outcome, work[1]
        work[0].ledger.leased_until = math.inf
        harmless = lapsed or OUTCOMES[outcome][1] in (Refused, NotSent, Throttled)
        if harmless and self.intents.get(action.id) == action.fence:
            del self.intents[action.id]
        await advance(work[0].core, action, 0 if lapsed else math.inf)

    def work_off(self):
        """Six seconds in which everything goes well."""
        for _ in range(6):
            self.pass_time(1)
            self.run(*(gateway.tick() for gateway in self.gateways))
            work, self.work = self.work, []
            self.run(*map(self.step, work))
            reports, self.reports = self.reports, []
            self.run(*(gateway.report(args) for gateway, args in reports))
            Snapshot(self.redis).check()

    def hear(self, reply):
        for result in reply.results:
            if result.id and not result.waiting:
                self.answers[result.id] = result
        for parcel in reply.parcels:
            for copy in parcel.copies:
                known = self.deliveries.setdefault(copy.id, (copy.chain[-1], parcel.trace))
                assert known == (copy.chain[-1], parcel.trace), "two deliveries share an id"
        self.rounds += [round.data for round in reply.rounds]
        for packed in reply.events:
            for event in msgspec.to_builtins(read_message(bytes(packed), Path("/nonexistent"))):
                if self.events.setdefault(event["id"], event) != event:
                    self.errors.append(f"two events share an id: {event}")

    def history(self):
        """The events in the order in which they happened, not in which they were sent."""
        ids = [id.split("-") for id in self.events]
        ids.sort(key=lambda id: (self.batches[id[0]], int(id[1])))
        return [self.events["-".join(id)] for id in ids]

    def _land(self, ids, key):
        lands, fault = OUTCOMES[self.outcome]
        if lands and key not in self._keys:
            self.effects.update(ids)
            self._keys |= {key} - {None}
        if fault:
            error = fault("as the test wills")
            error.progress = int(self.outcome == "half")
            raise error

    async def _act(self, tool, args, attempt):
        if tool.read_only:
            return self.outcome == "ok" and self.effects[args.get("id")] > 0
        self._land([attempt.action_id], attempt.key if tool.keyed else None)
        return {}

    async def _send(self, channel, items, key, _progress):
        self._land([item.id for item in items], key if channel.keyed else None)
        return Accepted()
