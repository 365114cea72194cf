"""What a client without the SDK can put in its outbox, and what the gateway makes of it."""

import json

import nats
import pytest

from reachbus.bus import limits, subjects
from reachbus.bus.credentials import read_credentials
from support.stack import Stack

CONFIG = {
    "users": {"alice": {"tools": ["*"]}, "mallory": {"tools": ["echo"]}},
    "tools": {name: {"http": {"url": "http://erp.invalid"}} for name in ("echo", "pay")},
}
OUTBOX = subjects.outbox("mallory")


def call(args=b"{}", **fields):
    request = {"op": "call", "id": "r1", "reply": "here", "tool": "echo"} | fields
    return json.dumps(request).encode()[:-1] + b', "args": ' + args + b"}"


@pytest.fixture(scope="module")
def stack():
    with Stack.faked(CONFIG, tools={"echo": lambda **args: args, "pay": dict}) as stack:
        gateway = stack.pid("gateway")
        yield stack
        assert stack.pid("gateway") == gateway


@pytest.fixture
async def mallory(stack):
    found = read_credentials(stack.creds("mallory"))
    client = await nats.connect(found.servers, nkeys_seed_str=found.seed)
    client.results = await client.subscribe(subjects.results("mallory", "*"))
    yield client
    await client.close()


async def next_result(mallory):
    message = await mallory.results.next_msg(60)
    return message.subject.rpartition(".")[2], json.loads(message.data)[0]


@pytest.mark.parametrize(
    ("data", "address", "code", "cause"),
    [
        (b"", "all", "invalid", "not a request"),
        (b"hello", "all", "invalid", "not a request"),
        (b"\xff\xfe\x00", "all", "invalid", "not a request"),
        (b"[1]", "all", "invalid", "not a request"),
        (call()[:-9], "here", "invalid", "not a request"),
        (call(op="steal"), "here", "invalid", "op"),
        (call(user="alice", tool="pay"), "here", "invalid", "user"),
        (call(reply="a.>"), "all", "invalid", "reply"),
        (call(id=""), "here", "invalid", "id"),
        (call(v=2), "here", "invalid", "$.v"),
        (call(tool="x").replace(b'"x"', b'"\xff"'), "here", "invalid", "UTF-8"),
        (call(b'{"a": "\xff"}', id="bytes"), "here", "invalid", "UTF-8"),
        (call(b"[" * 65 + b"]" * 65, id="deep"), "here", "too_large", "nested"),
        (call(b"[" * 200_000 + b"]" * 200_000, id="deeper"), "here", "too_large", "nested"),
        (call(b'{"a": "%b"}' % (b"x" * limits.MAX_BODY), id="big"), "here", "too_large", "limit"),
        (b"[%b]" % b",".join([call()] * 65), "here", "too_large", "at most 64"),
        (call(tool="pay", id="pay"), "here", "denied", "mallory"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
async def test_a_bad_message_is_refused_with_its_cause(stack, mallory, data, address, code, cause):
    stack.calls("echo").clear()
    await mallory.request(OUTBOX, data, 60)
    heard_at, result = await next_result(mallory)
    assert (heard_at, result["error"]["code"]) == (address, code)
    assert cause in result["error"]["message"]
    assert stack.calls("echo") == stack.calls("pay") == []


async def test_the_broker_refuses_what_is_far_too_large(mallory):
    answer = await mallory.request(OUTBOX, bytes(2 * limits.MAX_BODY), 60)
    assert "exceeds maximum" in json.loads(answer.data)["error"]["description"]


@pytest.mark.parametrize(
    "headers",
    [
        b"NATS/1.0\r\nStatus: 408",
        b"NATS/1.0 409 \xff\xfe",
        b"NATS/1.0\r\n\xff: \xfe",
        b"NATS/1.0 100",
    ],
)
async def test_headers_that_would_stop_a_stock_client_change_nothing(mallory, headers):
    headers += b"\r\n\r\n"
    data = call(b'{"n": 1}', id=headers.hex())
    sizes = len(headers), len(headers) + len(data)
    await mallory._send_command(
        b"HPUB %b %d %d\r\n%b%b\r\n" % (OUTBOX.encode(), *sizes, headers, data)
    )
    await mallory.flush()
    assert (await next_result(mallory))[1]["value"] == {"n": 1}


async def test_a_heap_of_rubbish_does_not_queue_before_anothers_call(stack, mallory):
    async with stack.connect("alice") as reach, stack.hub() as hub:
        with stack.paused("gateway"):
            for _ in range(20_000):
                await mallory.publish(OUTBOX, b"\xff rubbish")
            await mallory.request(OUTBOX, b"the last of it", 60)
        assert await reach.call("echo", {"n": 2}) == {"n": 2}
        assert (await hub.nc.jetstream().stream_info("OUT_mallory")).state.messages > 0
