import asyncio

from reachbus.bus import puller, subjects
from support.stack import Stack


async def test_a_message_after_an_idle_pull_has_expired_arrives_the_first_time(monkeypatch):
    monkeypatch.setattr(puller, "_OVERLAP_SECONDS", 0.01)
    received = asyncio.Queue()
    with Stack({"agents": {"idle": {}}}) as stack:
        async with stack.hub() as hub:
            reader = puller.Puller(hub, subjects.inbox_stream("idle"), 4, received.put_nowait, 0.03)
            await reader.start()
            for number in range(50):
                await asyncio.sleep(0.04 + number / 2000)  # the idling under test
                await hub.store(subjects.inbox("idle"), b"%d" % number)
                message = await received.get()
                assert (message.data, message.redelivered) == (b"%d" % number, False)
                reader.ack(message)
                reader.release()
            await reader.stop()
