"""What is done after a broker's crash must not itself lose messages."""

import json

from reachbus.bus import subjects
from reachbus.identity.streams import purge_acknowledged
from support.stack import Stack, eventually


async def test_clearing_acknowledged_messages_keeps_those_in_hand():
    # A stream that keeps acknowledged messages stands in for one that has brought them back.
    name = subjects.inbox_stream("crashed")
    with Stack({}) as stack:
        async with stack.hub() as hub:
            streams = hub.nc.jetstream()
            await streams.add_stream(name=name, subjects=["crashed"])
            for number in range(200):
                await streams.publish("crashed", json.dumps(number).encode())
            for hole in range(2, 100):
                await streams.delete_msg(name, hole)
            await streams.add_consumer(name, durable_name=name, ack_wait=600)
            pull = await streams.pull_subscribe_bind(name, name)
            messages = []
            while len(messages) < 102:
                messages += await pull.fetch(102 - len(messages), timeout=60)
            for message in messages[:-2]:
                await message.ack_sync(timeout=60)

            async def in_hand():
                return (await streams.consumer_info(name, name)).num_ack_pending == 2

            await eventually(in_hand)
            await purge_acknowledged(hub)

            assert (await streams.stream_info(name)).state.messages == 2
            assert await in_hand()
