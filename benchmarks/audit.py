"""What an event costs the audit service, and how quickly a large archive answers.

    python benchmarks/audit.py [--events 1000000] [--archive postgresql://...] [--redact card]

Messages go through the service's own decoding, redaction and sealing, without the broker. Half of
the events are single actions and half are relays through three agents. A PostgreSQL database must
be empty.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from reachbus.audit.archive import Archive
from reachbus.audit.database import open_database
from reachbus.audit.intake import read_message
from reachbus.audit.queries import Queries
from reachbus.audit.redaction import Redactor
from reachbus.audit.sealer import Sealer
from reachbus.audit.verification import verify
from reachbus.bus.events import Query

rng = random.Random(1)
WORDS = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(3, 9))) for _ in range(5000)]
CHINESE = [chr(code) for code in range(0x4E00, 0x4E00 + 2500)]
EVENTS_PER_MESSAGE = 24
numbers = itertools.count()


def new_id():
    return rng.randbytes(16).hex()


def body():
    """About 250 bytes, never the same twice; one in five is Chinese."""
    if rng.random() < 0.2:
        text = "".join(rng.choices(CHINESE, k=66))
    else:
        text = " ".join(rng.choices(WORDS, k=28))
    # Two words that are in every block and never in one event: the worst case for search.
    side = rng.choice(["buying", "selling"])
    return json.dumps(
        {"order": f"PO-{next(numbers)}", "side": side, "text": text}, ensure_ascii=False
    )


def action():
    id, now = new_id(), time.time()
    changes = [["pending", now], ["running", now], ["succeeded", now]]
    yield {
        **{"type": "action.succeeded", "trace_id": new_id(), "span": id, "action_id": id},
        **{"chain": [], "began": now, "tool": "order.create", "body": body()},
        **{"result": '{"ok":true}', "detail": {"changes": changes, "attempts": 1}},
    }


def relay():
    common, text, chain, delivery = {"trace_id": new_id(), "topic": "order.new"}, body(), [], None
    for agent in ("analyst", "buyer", "shipper"):
        message, parent, delivery = new_id(), delivery, new_id()
        yield common | {
            **{"type": "message.sent", "span": message, "parent": parent, "chain": chain},
            **{"body": text, "detail": {"verb": "relay", "deliveries": {agent: delivery}}},
        }
        chain = [*chain, agent]
        end = {"type": "delivery.done", "result": text} if agent == "shipper" else {}
        yield common | {
            **{"type": "delivery.relayed", "span": delivery, "parent": message, "chain": chain},
            **{"began": time.time(), **end},
        }


def pack(events):
    batch, now = f"{time.time_ns() // 10**6:011x}{new_id()[:9]}", time.time()
    events = [{"user": "alice"} | event for event in events]
    events[0] |= {"id": f"{batch}-1", "time": now, "host": "gateway-1", "config": 1}
    return msgspec.msgpack.encode(events)


async def fill(sealer, folder, source, count, per_commit, names):
    """Returns some trace ids."""
    events = itertools.islice((event for _ in itertools.count() for event in source()), count)
    redactor, spent, traces = Redactor(), 0.0, []
    while batch := list(itertools.islice(events, per_commit)):
        starts = range(0, len(batch), EVENTS_PER_MESSAGE)
        messages = [pack(batch[start : start + EVENTS_PER_MESSAGE]) for start in starts]
        traces.append(batch[0]["trace_id"])
        began = time.process_time()
        decoded = [event for message in messages for event in read_message(message, folder)]
        redactor.redact(decoded, names)
        await sealer.seal(decoded)
        spent += time.process_time() - began
    print(f"{source.__name__}: {spent / count * 1e6:.1f} µs of CPU an event, over {count:,}")
    return traces


async def time_queries(sealer, traces):
    queries = Queries(sealer, lambda: asyncio.sleep(0))
    for label, what, cases in [
        ("trace", "trace", [{"id": id} for id in rng.sample(traces, min(len(traces), 21))]),
        ("search, one old event", "search", [{"text": 'PO-77"'}] * 3),
        ("search, a common word", "search", [{"text": word} for word in WORDS[:3]]),
        ("search, 2 Chinese characters", "search", [{"text": CHINESE[5] + CHINESE[9]}] * 3),
        ("search, common words that never meet", "search", [{"text": "buying selling"}] * 3),
        ("recent traces", "traces", [{}] * 3),
        ("traffic", "traffic", [{}] * 3),
    ]:
        times = []
        for params in cases:
            began = time.perf_counter()
            answer = await queries.answer(Query(what, params))
            times.append((time.perf_counter() - began) * 1000)
            assert answer.code is None, answer.message
        print(f"{label}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")


async def main(options, folder):
    async with contextlib.aclosing(open_database(options.archive, folder, writable=True)) as db:
        assert await db.try_lock()
        sealer = await Sealer.open(Archive(db), folder)
        half, names = options.events // 2, frozenset(options.redact)
        # What arrives in 150 ms at 3,000 actions, or 2,000 relays, a second.
        traces = await fill(sealer, folder, action, half, 450, names)
        traces += await fill(sealer, folder, relay, half, 1800, names)
        await time_queries(sealer, traces)
        began = time.perf_counter()
        intact = await verify(sealer.archive, sealer._key.verify_key, [sealer.head])
        print(f"verify: {intact.events:,} events in {time.perf_counter() - began:.1f} s")
    if not options.archive:
        print(f"size: {(folder / 'archive.db').stat().st_size / options.events:.0f} bytes an event")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--archive")
    parser.add_argument("--redact", nargs="*", default=[])
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch)))
