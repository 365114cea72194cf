import asyncio

from reachbus.bus import puller, subjects
from support.stack import Stack, eventually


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


async def test_gathered_acknowledgements_all_arrive():
    stream, received = subjects.inbox_stream("idle"), asyncio.Queue()
    with Stack({"agents": {"idle": {}}}) as stack:
        async with stack.hub() as hub:

            async def is_empty():
                return not (await hub.nc.jsm().stream_info(stream)).state.messages

            reader = puller.Puller(hub, stream, 100, received.put_nowait)
            await reader.start()
            for count in (1, 2, 30):
                for _ in range(count):
                    await hub.store(subjects.inbox("idle"), b"{}")
                    reader.ack_soon(message := await received.get())
                    assert not message.redelivered
                await eventually(is_empty)
            await reader.stop()
            assert received.empty()
