"""The map's nodes and edges, from the traffic that the archive counted."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from reachbus.bus import subjects
from reachbus.config.model import Config
from reachbus.console.pages.layout import Ends, Key, Layout

_MAX_EDGES = 150
_MAX_IDLE = 24
_TROUBLE = ("failed", "unknown", "refused")


@dataclass
class Node:
    kind: str
    name: str
    note: str = ""
    tone: str = ""
    x: float = 0
    y: float = 0


@dataclass
class Edge:
    counts: Counter[str] = field(default_factory=Counter)  # by topic or outcome
    cut: bool = False
    path: str = ""
    middle: tuple[float, float] = (0, 0)

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def weight(self) -> float:
        return round(min(1.3 + math.log10(self.total or 1), 5), 1)


class Graph:
    def __init__(self, config: Config, traffic: Mapping[str, Any], agents: list[Any]) -> None:
        self._config = config
        self.edges: dict[Ends, Edge] = defaultdict(Edge)
        self._troubled: set[Ends] = set()
        self._count(traffic)
        ranked = sorted(self.edges.items(), key=lambda item: (not item[1].cut, -item[1].total))
        self.left_out = max(len(ranked) - _MAX_EDGES, 0)
        self.edges = dict(sorted(ranked[:_MAX_EDGES], key=lambda item: (item[1].cut, item[0])))
        self.nodes = {key: Node(*key, note=key[0]) for ends in self.edges for key in ends}
        if gateway := self.nodes.get(("user", subjects.SYSTEM)):
            gateway.note = "cards and alerts"
        idle = [key for a in agents if (key := ("agent", a["name"])) not in self.nodes]
        for agent in agents:
            key = ("agent", agent["name"])
            if key in self.nodes or key in idle[:_MAX_IDLE]:
                self.nodes[key] = Node(*key, *_condition(agent))
        layout = Layout(list(self.nodes), list(self.edges))
        self.width, self.height = layout.width, layout.height
        for key, node in self.nodes.items():
            node.x, node.y = layout.corner(key)
        for ends, edge in self.edges.items():
            edge.path, edge.middle = layout.route(ends)

    def tone(self, ends: Ends) -> str:
        return "cut" if self.edges[ends].cut else "warn" if ends in self._troubled else ""

    def _principal(self, name: str) -> Key:
        return ("agent" if name in self._config.agents else "user", name)

    def _count(self, traffic: Mapping[str, Any]) -> None:
        for row in traffic["messages"]:
            if row["recipient"]:
                ends = self._principal(row["sender"]), ("agent", row["recipient"])
                self.edges[ends].counts[row["topic"]] += row["count"]
        for row in traffic["actions"]:
            kind = "channel" if row["channel"] else "tool"
            if row[kind] in getattr(self._config, f"{kind}s"):  # a refused call can name anything
                ends = self._principal(row["sender"]), (kind, row[kind])
                self.edges[ends].counts[row["outcome"]] += row["count"]
                if row["outcome"] in _TROUBLE:
                    self._troubled.add(ends)
        for row in traffic["loops"]:
            for source, target in pairwise(row["cycle"]):
                self.edges[("agent", source), ("agent", target)].cut = True


def _condition(agent: Mapping[str, Any]) -> tuple[str, str]:
    backlog = f", {agent['backlog']} open" if agent["backlog"] else ""
    if agent["paused"]:
        return f"paused{backlog}", "warn"
    return (f"live{backlog}", "") if agent["live"] else (f"down{backlog}", "bad")
