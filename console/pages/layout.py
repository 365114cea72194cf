"""Places the map's nodes in columns, and leads its edges between them and never behind one."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from statistics import fmean

WIDTH, HEIGHT = 148, 44  # of a node
_COLUMN, _ROW, _LANE, _MARGIN = 220, 64, 18, 24
_IDLE_ACROSS = 4

Key = tuple[str, str]  # a node's kind and name
Ends = tuple[Key, Key]
Point = tuple[float, float]


def _columns_of(nodes: list[Key], edges: list[Ends]) -> dict[Key, int]:
    """Agents go breadth first, so that an edge which closes a cycle points back."""
    reached = {target for _, target in edges}
    waiting = {key for ends in edges for key in ends if key[0] in ("user", "agent")}
    column_of: dict[Key, int] = {}
    column, index = waiting - reached, 0
    while waiting:
        column = column or {min(waiting)}
        waiting -= column
        column_of |= dict.fromkeys(column, index)
        column, index = {to for source, to in edges if source in column} & waiting, index + 1
    for key in nodes:
        if key in reached and key not in column_of:  # a tool or channel follows its last user
            column_of[key] = 1 + max(column_of[source] for source, to in edges if to == key)
    return column_of


class Layout:
    """An edge that passes a column gets a lane in it, which is ordered like a node."""

    def __init__(self, nodes: list[Key], edges: list[Ends]) -> None:
        self._column_of = column_of = _columns_of(nodes, edges)
        columns: dict[int, list[Hashable]] = defaultdict(list)
        for key in sorted(column_of):
            columns[column_of[key]].append(key)
        self._stops: dict[Ends, list[Hashable]] = {}
        on_the_left: dict[Hashable, list[Hashable]] = defaultdict(list)
        for ends in edges:
            left, right = sorted(ends, key=column_of.__getitem__)
            lanes = [(ends, index) for index in range(column_of[left] + 1, column_of[right])]
            for lane in lanes:
                columns[lane[1]].append(lane)
            if column_of[left] < column_of[right]:
                self._stops[ends] = [left, *lanes, right]
                for before, after in pairwise(self._stops[ends]):
                    on_the_left[after].append(before)

        def room(item: Hashable) -> int:
            return _ROW if item in column_of else _LANE

        tallest = max((sum(map(room, column)) for column in columns.values()), default=0)
        self._centres: dict[Hashable, Point] = {}
        for index, column in sorted(columns.items()):
            # Level with those that lead to it, which avoids most crossings.
            column.sort(key=lambda it: fmean([self._centres[b][1] for b in on_the_left[it]] or [0]))
            top = _MARGIN + (tallest - sum(map(room, column))) / 2
            for item in column:
                self._centres[item] = _x(index), top + room(item) / 2
                top += room(item)
        for place, key in enumerate(key for key in nodes if key not in column_of):
            down, index = divmod(place, max(len(columns), _IDLE_ACROSS))
            self._centres[key] = _x(index), _MARGIN + tallest + (down + 0.5) * _ROW
        self.width = round(max((x for x, _ in self._centres.values()), default=0) + _x(0))
        self.height = round(max((y for _, y in self._centres.values()), default=0) + _ROW)

    def corner(self, key: Key) -> Point:
        x, y = self._centres[key]
        return x - WIDTH / 2, y - HEIGHT / 2

    def route(self, ends: Ends) -> tuple[str, Point]:
        """An SVG path, and the place for its label."""
        if ends not in self._stops:
            return self._arc(ends)
        centres = [self._centres[stop] for stop in self._stops[ends]]
        side, drop = WIDTH / 2, 0
        if self._column_of[ends[0]] > self._column_of[ends[1]]:  # back, and under the one forward
            centres, side, drop = centres[::-1], -side, 14
        steps = []
        for (x0, y0), (x1, y1) in pairwise((x, y + drop) for x, y in centres):
            middle = (x0 + x1) / 2
            steps.append(f"{x0 + side},{y0} C{middle},{y0} {middle},{y1} {x1 - side},{y1}")
        return "M" + " L".join(steps), (middle, (y0 + y1) / 2)

    def _arc(self, ends: Ends) -> tuple[str, Point]:
        """Within one column: down on its right, and up on its left."""
        (x, y0), (_, y1) = (self._centres[key] for key in ends)
        side = 1 if y1 >= y0 else -1
        inward = 12 * side if y1 != y0 else -12
        x, y0, y1, bulge = x + side * WIDTH / 2, y0 + inward, y1 - inward, side * 36
        path = f"M{x},{y0} C{x + bulge},{y0} {x + bulge},{y1} {x},{y1}"
        return path, (x + bulge * 0.75, (y0 + y1) / 2)


def _x(column: int) -> float:
    return 2 * _MARGIN + WIDTH / 2 + column * _COLUMN
