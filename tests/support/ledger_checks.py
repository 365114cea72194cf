"""What must hold of the ledger's keys between any two batches."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

ENDED = {"succeeded", "failed", "rejected", "expired", "lost", "cancelled", "rolled_back"}
_DOCS = Path(__file__).parents[2] / "docs" / "actions.md"
# Their number does not grow with the traffic.
_LASTING = {
    *("format", "config", "agents", "paused", "ticks", "queue-order", "test-clock", "marks"),
    *("gateways", "gateway-versions", "gate", "breaker", "open", "actions"),
}
_DUMP = """
local dump = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local kind, value = redis.call('TYPE', key).ok, ''
  if kind == 'string' then value = redis.call('GET', key)
  elseif kind == 'set' then value = redis.call('SMEMBERS', key)
  elseif kind == 'zset' then value = redis.call('ZRANGE', key, 0, -1)
  elseif kind == 'hash' then value = redis.call('HKEYS', key) end
  dump[#dump + 1] = {key, redis.call('TTL', key), value}
end
return dump
"""


class Snapshot:
    def __init__(self, redis):
        self.expiring, self.keys, self.sets = set(), set(), defaultdict(set)
        records = defaultdict(dict)
        for raw_key, lifetime, value in redis.eval(_DUMP, 0):
            self.keys.add(key := raw_key.decode())
            kind, _, id = key.partition(":")
            if lifetime >= 0:
                self.expiring.add(key)
            if isinstance(value, list):
                self.sets[key] = {each.decode() for each in value}
            elif kind in ("action", "trace", "delivery", "message", "gate", "round", "open"):
                records[kind][id] = msgspec.msgpack.decode(value)
        self.records = records
        self.actions = {id: a for id, a in records["action"].items() if "same_as" not in a}
        self.open = {id: a for id, a in self.actions.items() if a["state"] not in ENDED}

    def check(self):
        for action in self.open.values():
            assert self._will_wake(action), f"nothing will wake {action}"
        self._check_counts()
        self._check_gates()
        self._check_lifetimes()

    def _will_wake(self, action):
        id = action["id"]
        if owner := action.get("owner"):
            return id in self.sets[f"held:{owner}"] and owner in self.sets["gateways"]
        if action["state"] == "unknown" or f"action:{id}" in self.sets["due"]:
            return True
        if queue := action.get("queue"):
            return id in self.sets[f"queue:{queue}"]
        if carrier := self.open.get(action.get("carrier")):
            return id in carrier["riders"]
        if action.get("stage") == "contest":
            round = self.records["round"][action["round"]]
            timed = f"round:{round['key']}" in self.sets["due"] and round["phase"] != "holding"
            moving = timed or round["phase"] == "deciding" or round.get("running") in self.open
            return id in round["proposals"] and moving
        return any(other.get("next_undo") == id for other in self.open.values())

    def _check_counts(self):
        open_by = Counter(action["by"] for action in self.open.values())
        assert {
            by: r["actions"] for by, r in self.records["open"].items() if r["actions"]
        } == open_by
        for id, action in self.actions.items():
            states = [
                key for key in self.sets if key.startswith("actions:") and id in self.sets[key]
            ]
            assert states == [f"actions:{action['state']}"]
        held = {(key, id) for key in self.sets if key.startswith("held:") for id in self.sets[key]}
        assert held == {(f"held:{a['owner']}", id) for id, a in self.open.items() if "owner" in a}

        deliveries = [d for d in self.records["delivery"].values() if "aborted" not in d]
        inboxes = {id for key in self.sets if key.startswith("inbox:") for id in self.sets[key]}
        assert inboxes == {d["id"] for d in deliveries if "dead" not in d}
        either = self.actions | self.records["delivery"]
        holders = [*self.open.values(), *deliveries, *(either[id] for id in self.sets["letters"])]
        holders += [
            m for m in self.records["message"].values() if "asked" in m and "concluded" not in m
        ]
        traces = self.records["trace"]
        counted = {id: trace["open"] for id, trace in traces.items() if trace["open"]}
        assert counted == Counter(holder["trace"] for holder in holders)
        assert all(("ended" in trace) == (trace["open"] == 0) for trace in traces.values())

    def _check_gates(self):
        for name, gate in self.records["gate"].items():
            here = defaultdict(list)
            for action in self.actions.values():
                for field in ("slot", "queue", "called_by"):
                    here[field] += [action] if action.get(field) == name else []
            assert gate["running"] == len(here["slot"]) <= gate.get("max", 1e9)
            assert gate["waiting"] == len(here["queue"]) == len(self.sets[f"queue:{name}"])
            assert gate["called"] == sum(action["called_for"] for action in here["called_by"])

    def check_queues_move(self, paused):
        for name, gate in self.records["gate"].items():
            if gate["waiting"] and name not in paused:
                assert gate["running"] or gate["called"] or f"gate:{name}" in self.sets["due"], gate

    def _check_lifetimes(self):
        """A record is kept while any trace that lists it is open, and only so long."""
        needed, listed = set(), set()
        for id, trace in self.records["trace"].items():
            keys = {f"trace:{id}", f"members:{id}", trace["root"]}
            keys |= {*trace.get("members", ()), *self.sets[f"members:{id}"]}
            (listed if "ended" in trace else needed).update(keys & self.keys)
        assert not needed & self.expiring, "these would expire under an open trace"
        assert not listed - needed - self.expiring, "these would stay for ever"

    def check_at_rest(self):
        assert not self.open
        lasting = {key for key in self.keys - self.expiring if key.split(":")[0] not in _LASTING}
        assert not lasting


def _documented_changes():
    table = _DOCS.read_text().split("| From | To | When |")[1].split("\n\n")[0]
    changes, state = {(None, "pending")}, None
    for before, after in re.findall(r"(?m)^\|([^|]*)\|([^|]*)\|", table):
        state = before.strip(" `") or state
        changes |= {(state, each) for each in re.findall(r"`(\w+)`", after)}
    return changes


def check_history(events):
    """Only documented changes of state, and one verdict for each round."""
    states, verdicts, documented = {}, {}, _documented_changes()
    for event in events:
        detail = event.get("detail") or {}
        if event["type"] == "contest.decided":
            first = verdicts.setdefault(detail["round"], event)
            assert first["id"].split("-")[0] == event["id"].split("-")[0]
        action = event.get("action_id"), event.get("trace_id")
        if "changes" in detail and "body" in event:  # a first event; its id may have had a use
            assert states.pop(action, "failed") in ENDED - {"succeeded", "rolled_back"}
        for state, _ in detail.get("changes", ()):
            assert (states.get(action), state) in documented, event
            states[action] = state
