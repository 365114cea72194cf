"""Prometheus metrics, read from the gateway and the archive at each scrape."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reachbus.bus.errors import ReachError
from reachbus.bus.subjects import OPERATOR
from reachbus.config.model import Config
from reachbus.console.access import access_of

router = APIRouter()

_WINDOW = 60
_SECONDS = 5  # within Prometheus's default of 10 for a scrape

Samples = dict[tuple[str, ...], float]


class _Scraped(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


@router.get("/metrics")
async def scrape(request: Request) -> Response:
    caller = await access_of(request).bearer(request)
    if not caller.has_role("auditor", "operator"):
        raise ReachError("denied", "Metrics need the `auditor` or `operator` role.")

    async def ask(command: str, **params: Any) -> Any:
        """As the installation's operator, so that a scraper needs no right to change anything."""
        try:
            asking = caller.principals.command(OPERATOR, command, **params)
            return await asyncio.wait_for(asking, _SECONDS)
        except (ReachError, TimeoutError):
            return None

    counts, agents, tools, head, traffic = await asyncio.gather(
        *map(ask, ("counts", "agents", "tool_states", "events")), ask("traffic", seconds=_WINDOW)
    )
    up: Samples = {("gateway",): bool(counts), ("audit",): bool(head)}
    metrics = [_gauge("service_up", "Whether it answered this scrape.", ["service"], up)]
    metrics += _ledger(counts, agents or [], tools or []) if counts else []
    metrics += _archive(caller.config, head, traffic) if head and traffic else []
    return Response(generate_latest(_Scraped(metrics)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _gauge(name: str, about: str, labels: list[str], samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"reach_{name}", about, labels=labels)
    for values, number in samples.items():
        family.add_metric(values, number)
    return family


def _ledger(counts: dict[str, int], agents: list[Any], tools: list[Any]) -> Iterator[Metric]:
    letters = counts.pop("dead_letters")
    yield _gauge("dead_letters", "Messages that wait for an operator.", [], {(): letters})
    by_state: Samples = {(state,): count for state, count in counts.items()}
    yield _gauge("actions", "Actions that the ledger holds.", ["state"], by_state)
    for label, rows, name, about, read in (
        ("agent", agents, "processes", "Live processes.", lambda row: len(row["processes"])),
        ("agent", agents, "backlog", "Open deliveries.", lambda row: row["backlog"]),
        ("agent", agents, "paused", "1 if paused.", lambda row: row["paused"]),
        ("tool", tools, "paused", "1 if paused.", lambda row: row["paused"]),
        ("tool", tools, "breaker_open", "1 if open.", lambda row: row["breaker"] == "open"),
    ):
        yield _gauge(f"{label}_{name}", about, [label], {(row["name"],): read(row) for row in rows})


def _archive(config: Config, head: Any, traffic: Any) -> Iterator[Metric]:
    """Only declared names become labels, since a refused call can name anything."""
    yield CounterMetricFamily("reach_audit_events", "Events archived.", value=head["next"])
    window = max(time.time() - traffic["since"], 1)
    actions: Counter[tuple[str, ...]] = Counter()
    for row in traffic["actions"]:
        tool = row["tool"] if row["tool"] in config.tools and not row["channel"] else ""
        channel = row["channel"] if row["channel"] in config.channels else ""
        actions[tool, channel, row["outcome"]] += row["count"]
    deliveries: Counter[tuple[str, ...]] = Counter()
    for row in traffic["messages"]:
        deliveries[row["sender"], row["recipient"] or ""] += row["count"]
    cuts = Counter({(): sum(row["count"] for row in traffic["loops"])})
    for name, labels, counted in (
        ("actions", ["tool", "channel", "outcome"], actions),
        ("messages", ["sender", "recipient"], deliveries),
        ("loop_cuts", [], cuts),
    ):
        rates: Samples = {values: count / window for values, count in counted.items()}
        yield _gauge(f"{name}_per_second", "The mean of the last minute.", labels, rates)
