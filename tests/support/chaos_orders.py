"""A load of non-idempotent actions, and its judgement by the target's own count.

Run as a program, this is the agent that takes part in it.
"""

import asyncio
from collections import Counter
from pathlib import Path

from reachbus.agents import Agent, ReachError

KINDS = ("plain", "keyed", "checked")
FILES = {"buyer.py": Path(__file__)}


def config(target):
    look = target.tool("seen/{n}", method="GET")
    read_back = {"tool": "look", "args": {"n": "args.n"}, "found": "result.seen"}
    return {
        "users": {"alice": {"tools": ["*"], "send": ["order"]}},
        "agents": {
            "buyer": {"run": "python buyer.py", "replicas": 2, "subscribes": ["order"]}
            | {"tools": list(KINDS)}
        },
        "tools": {
            "plain": target.tool("plain"),
            "keyed": target.tool("keyed", idempotency_header="Idempotency-Key"),
            "checked": target.tool("checked") | {"read_back": read_back},
            "look": look,
        },
    }


async def place(verbs, name):
    """`name` is like `keyed-17`. Gives it back, with what the caller heard."""
    try:
        result = await verbs.call(name.split("-")[0], {"n": name})
    except ReachError as error:
        return name, error.code, error.action_id if error.code == "unknown" else error.message
    assert result in ({"n": name}, {"seen": True})  # the second is a read-back's
    return name, "succeeded", None


async def order(ctx, body):
    if body["together"]:
        return await asyncio.gather(*(place(ctx, name) for name in body["names"]))
    return [await place(ctx, name) for name in body["names"]]


class Orders:
    """Half come straight from a user, and half from handlers that make three calls each."""

    def __init__(self, alice, target):
        self._alice, self._target, self._tasks = alice, target, []
        self.sent = 0

    async def send(self, count, seconds):
        """So many more actions, spread over so long."""
        groups = [min(3, count - start) for start in range(0, count, 3)]
        for size in groups:
            names = [f"{KINDS[n % 3]}-{n}" for n in range(self.sent, self.sent + size)]
            self.sent += size
            self._tasks.append(asyncio.create_task(self._place(names, len(self._tasks) % 4)))
            await asyncio.sleep(seconds / len(groups))

    async def _place(self, names, way):
        if way < 2:
            return await self._alice.ask("order", {"names": names, "together": way == 1})
        return await asyncio.gather(*(place(self._alice, name) for name in names))

    async def judge(self, operator, others=None):
        """`others` counts, by state, the actions that are not part of this load."""
        from support.stack import eventually

        effects = self._target.effects
        heard = [each for group in await asyncio.gather(*self._tasks) for each in group]
        assert len(heard) == self.sent
        assert not [name for name, count in effects.items() if count > 1], "repeated"
        refused = [each for each in heard if each[1] not in ("succeeded", "unknown")]
        assert not refused, (len(refused), refused[:5])
        assert all(effects[name] for name, code, _ in heard if code == "succeeded")
        doubted = {id: name for name, code, id in heard if code == "unknown"}
        assert not [name for name in doubted.values() if name.startswith("keyed")]

        async def settled():
            counts = Counter(await operator.command("counts"))
            counts.subtract(others or {})
            parked = await operator.command("actions", state="unknown", limit=10_000)
            self._unknown = names = [doubted[each["id"]] for each in parked]
            found = [name for name in names if name.startswith("checked") and effects[name]]
            return not found and counts["succeeded"] + len(names) == self.sent and counts

        counts = await eventually(settled, 120)
        assert sum(counts.values()) == self.sent, counts
        assert not [name for name, count in effects.items() if count > 1], "repeated"
        assert sum(effects.values()) == counts["succeeded"] + sum(effects[n] for n in self._unknown)
        return {
            "actions": self.sent,
            "succeeded": counts["succeeded"],
            "effects at the target": sum(effects.values()),
            "effects repeated": sum(count - 1 for count in effects.values() if count),
            "requests that the target dropped by their key": (
                self._target.requests - sum(effects.values())
            ),
            **Counter(
                f"unknown, {name.split('-')[0]}, {'landed' if effects[name] else 'not landed'}"
                for name in self._unknown
            ),
        }


if __name__ == "__main__":
    agent = Agent()
    agent.on("order")(order)
    agent.run()
