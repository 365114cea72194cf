"""Turns archived events into OpenTelemetry spans, so that no other process has to make any."""

import asyncio
import hashlib
import logging
import os
from collections import OrderedDict, deque

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    INVALID_SPAN,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from reachbus.bus.events import Recorded

_BACKLOG = 50_000  # events; past it, spans are dropped and the archive goes on
_BATCH = 512
_PAUSE = 0.5
_REOPENABLE = 20_000
_ERRORS = {"failed", "unknown", "rejected", "expired"}
_ENDINGS = _ERRORS | {"succeeded", "lost", "cancelled", "done", "relayed", "closed"}
_log = logging.getLogger("reachbus.audit")

Attributes = dict[str, str | int | list[str] | None]


def span_id(name: str) -> int:
    """HTTP tools derive the parent in their `traceparent` header in the same way."""
    return int(hashlib.sha256(name.encode()).hexdigest()[:16], 16)


class _GivenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class _Collector(SpanProcessor):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)


class Telemetry:
    def __init__(self) -> None:
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        if protocol and protocol != "http/protobuf":
            _log.error("spans are sent as http/protobuf, not as %s; use that port", protocol)
        self._ids, self._collector = _GivenIds(), _Collector()
        # The second detection lets OTEL_SERVICE_NAME win over our default.
        resource = Resource.create({"service.name": "agent-reach"})
        resource = resource.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(self._collector)
        self._tracer = self._provider.get_tracer("reachbus")
        self._exporter = OTLPSpanExporter()
        self._waiting: deque[Recorded] = deque()
        self._dropped = 0
        self._exporting = asyncio.Lock()
        self._ended: OrderedDict[str, None] = OrderedDict()

    def add(self, events: list[Recorded]) -> None:
        room = _BACKLOG - len(self._waiting)
        self._dropped += max(len(events) - room, 0)
        for event in events[:room]:
            event.body = event.result = None  # spans carry no content
            self._waiting.append(event)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        async with self._exporting:
            while self._waiting:
                count = min(len(self._waiting), _BATCH)
                await asyncio.to_thread(
                    self._export, [self._waiting.popleft() for _ in range(count)]
                )
                if self._dropped:
                    _log.warning("export is behind; %d events got no span", self._dropped)
                    self._dropped = 0

    def close(self) -> None:
        self._waiting.clear()
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _export(self, events: list[Recorded]) -> None:
        for event in events:
            try:
                self._make_span(event)
            except Exception:
                _log.exception("event %s got no span", event.id)
        spans, self._collector.spans = self._collector.spans, []
        if spans:
            self._exporter.export(spans)

    def _make_span(self, event: Recorded) -> None:
        if not event.trace_id:
            return
        trace_id = int(event.trace_id, 16)
        # Every span gets the root's verdict, so that a sampled trace is whole.
        if self._provider.sampler.should_sample(None, trace_id, "").decision is Decision.DROP:
            return
        outcome, detail = event.type.partition(".")[2], event.detail or {}
        if event.span and self._completes_span(event):
            name, kind, attributes = _describe(event)
            own, parent, began = event.span, event.parent, event.began or event.time
        else:  # a moment within a span
            name, kind, attributes = event.type, SpanKind.INTERNAL, {}
            own, parent, began = event.id, event.span or event.parent, event.time
        attributes |= _common_attributes(event)
        self._ids.trace, self._ids.span = trace_id, span_id(own)
        sampled = TraceFlags(TraceFlags.SAMPLED)
        above = parent and NonRecordingSpan(SpanContext(trace_id, span_id(parent), False, sampled))
        span = self._tracer.start_span(
            name,
            set_span_in_context(above or INVALID_SPAN),
            kind,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=int(began * 1e9),
        )
        if outcome in _ERRORS or event.type in ("refused", "loop.cut", "dead_letter"):
            span.set_attribute("error.type", str(detail.get("code") or event.type))
            span.set_status(StatusCode.ERROR, str(detail.get("message", ""))[:1000])
        span.end(int(event.time * 1e9))

    def _completes_span(self, event: Recorded) -> bool:
        family, _, outcome = event.type.partition(".")
        if event.type in ("message.sent", "contest.decided"):
            return True
        if family not in ("action", "delivery") or outcome not in _ENDINGS:
            return False
        # What failed can be replayed or resolved, and so end again. A span ends once.
        if event.span in self._ended:
            return False
        if outcome in _ERRORS:
            self._ended[str(event.span)] = None
            if len(self._ended) > _REOPENABLE:
                self._ended.popitem(last=False)
        return True


def _common_attributes(event: Recorded) -> Attributes:
    return {
        "user.name": event.user,
        "gen_ai.agent.name": event.chain[-1]
        if event.chain and "sender" not in (event.detail or ())
        else None,
        "reach.chain": event.chain or None,
        "reach.event": event.type,
        "reach.action_id": event.action_id,
        "reach.tool": event.tool,
        "reach.channel": event.channel,
        "reach.topic": event.topic,
        "reach.host": event.host,
    }


def _describe(event: Recorded) -> tuple[str, SpanKind, Attributes]:
    def messaging(operation: str, type: str, message_id: str | None) -> Attributes:
        return {
            "messaging.system": "nats",
            "messaging.operation.name": operation,
            "messaging.operation.type": type,
            "messaging.destination.name": event.topic,
            "messaging.message.id": message_id,
        }

    if event.type == "message.sent":
        verb = str((event.detail or {}).get("verb", "send"))
        return f"{verb} {event.topic}", SpanKind.PRODUCER, messaging(verb, "send", event.span)
    if event.type.startswith("delivery."):
        attributes = messaging("process", "process", event.parent) | {
            "messaging.consumer.group.name": event.chain[-1] if event.chain else None,
            "gen_ai.operation.name": "invoke_agent",
        }
        return f"process {event.topic}", SpanKind.CONSUMER, attributes
    if event.type == "contest.decided":
        return f"contest {(event.detail or {}).get('contest')}", SpanKind.INTERNAL, {}
    if event.channel:
        return f"notify {event.channel}", SpanKind.CLIENT, {}
    if event.tool:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event.tool,
            "gen_ai.tool.call.id": event.action_id,
        }
        return f"execute_tool {event.tool}", SpanKind.INTERNAL, attributes
    return "confirm", SpanKind.INTERNAL, {}
