import asyncio
import hashlib
import os
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.audit import event

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
async def received(monkeypatch):
    """A queue of (service name, span), from a collector on loopback."""
    spans = asyncio.Queue()

    async def collect(request):
        assert request.path == "/v1/traces"
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            for span in batch.scope_spans[0].spans:
                spans.put_nowait((attributes(batch.resource)["service.name"], span))
        return web.Response(content_type="application/x-protobuf")

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    async with RawTestServer(collect, host="127.0.0.1") as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield spans


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


async def test_events_become_one_trace(bench, received):
    await bench.start()
    at = {"trace_id": TRACE, "chain": ["buyer"]}
    action = {"span": "a", "action_id": "a", "parent": "d", "tool": "pay", "began": 101, **at}
    sent = event("message.sent", span="m", topic="low", trace_id=TRACE, detail={"verb": "ask"})
    await bench.send(
        sent,
        event("config.applied", trace_id=None),
        event("action.unknown", time=102, body="PRIVATE", detail={"code": "unknown"}, **action),
        event("action.succeeded", time=103, result="PRIVATE", **action),
        event("delivery.done", span="d", parent="m", topic="low", began=100, time=104, **at),
    )
    await bench.send(sent)
    found = [await received.get() for _ in range(4)]
    await bench.stop()
    assert received.empty()
    assert {name for name, _ in found} == {"agent-reach"}
    ask, tool, _, handler = spans = [span for _, span in found]
    names = ["ask low", "execute_tool pay", "action.succeeded", "process low"]
    assert [span.name for span in spans] == names
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    parents = [b"", handler.span_id, tool.span_id, ask.span_id]
    assert [span.parent_span_id for span in spans] == parents
    assert tool.span_id.hex() == hashlib.sha256(b"a").hexdigest()[:16]
    assert (tool.start_time_unix_nano, tool.end_time_unix_nano) == (101 * 10**9, 102 * 10**9)
    assert tool.status.code == tool.status.STATUS_CODE_ERROR
    assert attributes(tool).items() >= {
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "pay"),
        ("gen_ai.agent.name", "buyer"),
        ("error.type", "unknown"),
    }
    assert (ask.kind, handler.kind) == (ask.SPAN_KIND_PRODUCER, ask.SPAN_KIND_CONSUMER)
    assert attributes(handler)["messaging.destination.name"] == "low"
    assert "PRIVATE" not in str(spans)


async def test_sampling_keeps_whole_traces_and_stopping_flushes(bench, received, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    await bench.start()
    kept, dropped = "1" * 32, "f" * 32
    await bench.send(*(event(trace_id=t, parent=p) for t in (dropped, kept) for p in (None, "d")))
    await bench.ask("trace", id=kept)
    await bench.stop()
    found = [await received.get() for _ in range(2)]
    assert [(name, span.trace_id.hex()) for name, span in found] == [("shop", kept)] * 2
    assert received.empty()


def test_without_the_variables_nothing_is_imported():
    code = (
        "import sys; from reachbus.audit import service;"
        "assert service._telemetry() is None and 'google.protobuf' not in sys.modules"
    )
    environment = {name: v for name, v in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
