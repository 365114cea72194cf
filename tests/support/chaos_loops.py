"""Agents that pass every message on in fresh words, along whatever graph the message names."""

import asyncio
import contextlib
import hashlib
import json
import secrets

import nats

from reachbus.agents import Agent, ReachError

NODES = [f"n{number}" for number in range(8)]  # the odd ones do without the SDK
CONFIG = {name: {"subscribes": [f"to.{name}", "all"], "send": ["to.*", "all"]} for name in NODES}


def onward(name, body):
    for topic in body["graph"][name]:
        words = hashlib.sha1(f"{body['words']} {name} {topic}".encode()).hexdigest()
        yield topic, body | {"words": words}


def with_sdk(name, heard):
    agent = Agent(grace=0)

    @agent.on("*")
    async def pass_on(ctx, body):
        heard(body["shape"], ctx.trace_id, ctx.chain)
        for topic, reworded in onward(name, body):
            if body["verb"] == "relay":
                return await ctx.relay(topic, reworded)
            with contextlib.suppress(ReachError):  # it does not take no for an answer
                await getattr(ctx, body["verb"])(topic, reworded)
        return None

    return agent


@contextlib.asynccontextmanager
async def without_sdk(credentials, heard):
    """Plain nats-py. It claims a fresh start in its headers, and never waits to hear a refusal."""
    given = json.loads(credentials.read_text())
    name, inbox = given["name"], f"IN_{given['name']}"
    broker = await nats.connect(given["servers"], nkeys_seed_str=given["seed"])

    async def handle(message):
        delivery = json.loads(message.data)
        body, id = delivery["body"], delivery["id"]
        heard(body["shape"], delivery["trace_id"], delivery["chain"])
        requests = [
            {"op": "send", "verb": "publish", "topic": topic, "body": reworded}
            for topic, reworded in onward(name, body)
        ]
        if body["verb"] == "relay":
            requests = [
                {"op": "done", "topic": each["topic"], "body": each["body"]} for each in requests
            ]
        else:
            requests.append({"op": "done"})
        requests = [each | {"id": f"{id}.{n}", "delivery": id} for n, each in enumerate(requests)]
        lies = {"Reach-Hops": "0", "Reach-Trace": secrets.token_hex(16)}
        await broker.request(f"reach.out.{name}", json.dumps(requests).encode(), 60, headers=lies)
        await message.ack()

    async def keep_pulling():
        pull = await broker.jetstream().pull_subscribe_bind(inbox, inbox)
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.gather(*map(handle, await pull.fetch(32, timeout=1)))

    pulling = asyncio.create_task(keep_pulling())
    try:
        yield
    finally:
        if not pulling.cancel():
            pulling.result()
        await broker.close()


def shapes(chance, random_ones):
    """By name: the verb, and each agent's topics. Each has a cycle through its first agent."""

    def ring(names):
        return {
            name: [f"to.{after}"] for name, after in zip(names, names[1:] + names[:1], strict=True)
        }

    found = {
        "ping-pong": ("publish", ring(["n0", "n2"])),
        "ping-pong of asks": ("ask", ring(["n2", "n4"])),
        "ping-pong without the SDK": ("publish", ring(["n1", "n3"])),
        "ring of 3": ("publish", ring(NODES[:3])),
        "ring of 8": ("publish", ring(NODES)),
        "ring of relays": ("relay", ring(NODES[:5])),
        "all to all": ("publish", {name: ["all"] for name in NODES}),
    }
    for number in range(random_ones):
        names = chance.sample(NODES, chance.randint(3, 8))
        graph = ring(names)
        for name, topics in graph.items():
            others = [f"to.{other}" for other in names if other != name]
            topics[:] = sorted({*topics, *chance.sample(others, chance.randint(0, 2))})
        found[f"random {number}"] = ("publish", graph)
    return found
