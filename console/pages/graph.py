"""Lays out the map: users on the left, agents by their distance from them, then what they reach."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from reachbus.config.model import Config

WIDTH, HEIGHT = 148, 44  # of a node
_COLUMN, _ROW, _MARGIN = 212, 64, 16
_MAX_EDGES = 150
_MAX_IDLE = 24
_TROUBLE = ("failed", "unknown", "refused")

Key = tuple[str, str]  # a node's kind and name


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
        self.edges: dict[tuple[Key, Key], Edge] = defaultdict(Edge)
        self._troubled: set[tuple[Key, Key]] = set()
        self._count(traffic)
        ranked = sorted(self.edges.items(), key=lambda item: (not item[1].cut, -item[1].total))
        self.left_out = max(len(ranked) - _MAX_EDGES, 0)
        self.edges = dict(sorted(ranked[:_MAX_EDGES], key=lambda item: item[0]))
        self.nodes = {key: Node(*key, note=key[0]) for ends in self.edges for key in ends}
        idle = [key for a in agents if (key := ("agent", a["name"])) not in self.nodes]
        for agent in agents:
            key = ("agent", agent["name"])
            if key in self.nodes or key in idle[:_MAX_IDLE]:
                self.nodes[key] = Node(*key, *_condition(agent))
        self._place()
        for (source, target), edge in self.edges.items():
            _route(edge, self.nodes[source], self.nodes[target])

    def tone(self, ends: tuple[Key, Key]) -> str:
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

    def _columns(self) -> Iterator[list[Key]]:
        """Breadth first, so that an edge which closes a cycle points back."""
        targets: dict[Key, list[Key]] = defaultdict(list)
        for source, target in self.edges:
            targets[source].append(target)
        waiting = {key for key in self.nodes if key[0] == "agent"}
        reached = {target for _, target in self.edges}
        column = sorted(key for key in self.nodes if key[0] == "user")
        column += sorted(key for key in waiting - reached if targets[key])  # these begin traces
        idle = sorted(key for key in waiting - reached if not targets[key])
        waiting -= {*column, *idle}
        while column or waiting:
            column = column or [min(waiting)]
            waiting -= set(column)
            yield column
            following = (target for key in column for target in targets[key] if target in waiting)
            column = list(dict.fromkeys(following))
        ends = (target for key in self.nodes for target in targets[key] if target[0] != "agent")
        yield list(dict.fromkeys(ends))

    def _place(self) -> None:
        columns = [column for column in self._columns() if column]
        rows = max(map(len, columns), default=0)
        row_of: dict[Key, float] = {}
        for index, column in enumerate(columns):
            column.sort(key=lambda key: self._pull(key, row_of))
            for place, key in enumerate(column):
                row_of[key] = place + (rows - len(column)) / 2
                self.nodes[key].x, self.nodes[key].y = index * _COLUMN, row_of[key] * _ROW
        across = max(len(columns), 4)
        for index, key in enumerate(sorted(self.nodes.keys() - row_of.keys())):
            down, right = divmod(index, across)
            self.nodes[key].x, self.nodes[key].y = right * _COLUMN, (rows + down + 0.3) * _ROW
        for node in self.nodes.values():
            node.x, node.y = node.x + _MARGIN, node.y + 2 * _MARGIN
        self.width = max((node.x for node in self.nodes.values()), default=0) + WIDTH + 3 * _MARGIN
        self.height = (
            max((node.y for node in self.nodes.values()), default=0) + HEIGHT + _MARGIN * 2
        )

    def _pull(self, key: Key, row_of: Mapping[Key, float]) -> float:
        """The mean row of those that send to it. Sorting by this avoids most crossings."""
        rows = [
            row_of[source] for source, target in self.edges if target == key if source in row_of
        ]
        return sum(rows) / len(rows) if rows else 0


def _condition(agent: Mapping[str, Any]) -> tuple[str, str]:
    backlog = f", {agent['backlog']} open" if agent["backlog"] else ""
    if agent["paused"]:
        return f"paused{backlog}", "warn"
    return (f"live{backlog}", "") if agent["live"] else (f"down{backlog}", "bad")


def _route(edge: Edge, source: Node, target: Node) -> None:
    """A cubic curve: forward, around the right of one column, or back underneath."""
    (x0, y0), (x3, y3) = (
        (source.x + WIDTH, source.y + HEIGHT / 2),
        (target.x, target.y + HEIGHT / 2),
    )
    if target.x > source.x:
        x1, y1, x2, y2 = (x0 + x3) / 2, y0, (x0 + x3) / 2, y3
        if x3 - x0 > _COLUMN:  # keep to the gaps between rows, past the columns in between
            y1, y2 = y0 + math.copysign(_ROW / 2, y0 - y3), y3 + math.copysign(_ROW / 2, y0 - y3)
    elif target.x == source.x:
        x3, y0, y3 = x0, y0 - 8, y3 + 8
        x1, y1, x2, y2 = x0 + 44, y0, x0 + 44, y3
    else:
        x0, y0 = source.x + WIDTH / 3, source.y + HEIGHT
        x3, y3 = target.x + WIDTH * 2 / 3, target.y + HEIGHT
        x1, y1, x2, y2 = x0, y0 + 30, x3, y3 + 30
    edge.path = f"M{x0:.0f},{y0:.0f} C{x1:.0f},{y1:.0f} {x2:.0f},{y2:.0f} {x3:.0f},{y3:.0f}"
    edge.middle = round((x0 + 3 * (x1 + x2) + x3) / 8), round((y0 + 3 * (y1 + y2) + y3) / 8)
