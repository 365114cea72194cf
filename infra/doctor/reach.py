"""Who can get a message to whom, and what that puts within an agent's reach."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from reachbus.config.model import Config, User
from reachbus.identity.grants import Kind, matches

KINDS: tuple[Kind, ...] = ("tools", "channels")

_GLOB_PART = re.compile(r"\[!?\]?[^]]*\]|.", re.DOTALL)

Target = tuple[Kind, str]


@dataclass(frozen=True)
class Access:
    kind: str  # tool or channel
    name: str
    through: list[str]  # the agents on the way, the acting one last; none if it is direct
    approval: str | None  # `always`, or `sometimes`


@dataclass(frozen=True)
class Reach:
    """At worst: every agent that it can talk to does whatever it asks."""

    agent: str
    agents: list[str]
    access: list[Access]


def overlap(one: str, other: str) -> bool:
    """Whether a topic can match both globs. Two `[sets]` are taken to have a letter in common."""
    a, b = _GLOB_PART.findall(one), _GLOB_PART.findall(other)
    seen, todo = set(), [(0, 0)]
    while todo:
        if (place := todo.pop()) in seen:
            continue
        seen.add(place)
        i, j = place
        x, y = "".join(a[i : i + 1]), "".join(b[j : j + 1])
        if "*" in (x, y):
            todo += [(min(i + 1, len(a)), j), (i, min(j + 1, len(b)))]
        elif x and y and _same_letter(x, y):
            todo.append((i + 1, j + 1))
    return (len(a), len(b)) in seen


def _same_letter(x: str, y: str) -> bool:
    letter, pattern = sorted((x, y), key=len)
    return "?" in (x, y) or len(letter) > 1 or matches(letter, [pattern])


def _paths(start: str, edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """A shortest way to each agent, `start` itself included if a way leads back."""
    found: dict[str, list[str]] = {}
    queue: list[tuple[str, list[str]]] = [(start, [])]
    for name, path in queue:
        for next_one in edges[name]:
            if next_one not in found:
                found[next_one] = [*path, next_one]
                queue.append((next_one, found[next_one]))
    return found


class Network:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.overlap = cache(overlap)
        principals = config.principals
        self._own = {name: self._targets(each) for name, each in principals.items()}
        self._allowed = {
            name: self._own[name] | (self._targets(p.delegates) if isinstance(p, User) else set())
            for name, p in principals.items()
        }
        self._sends = {
            name: [
                other
                for other, agent in config.agents.items()
                if other != name
                and any(self.overlap(a, b) for a in each.send for b in agent.subscribes)
            ]
            for name, each in principals.items()
        }
        self.downstream = {name: _paths(name, self._sends) for name in principals}
        # A judge reads the proposals' reasons, in a trace of its own.
        judged = [each for each in config.contests.values() if each.policy == "judge"]
        self._sways = {
            name: self._sends[name]
            + [c.judge for c in judged if c.judge and any(("tools", t) in own for t in c.tools)]
            for name, own in self._own.items()
        }
        self._starters = {name for name, agent in config.agents.items() if agent.starts}
        self._starters |= {each.judge for each in judged if each.judge}

    def _targets(self, grants: object) -> set[Target]:
        return {
            (kind, name)
            for kind in KINDS
            for name, declared in getattr(self._config, kind).items()
            if declared.enabled and matches(name, getattr(grants, kind))
        }

    def holders(self, kind: Kind, target: str) -> list[str]:
        return [name for name, own in self._own.items() if (kind, target) in own]

    def allows(self, originator: str, kind: Kind, target: str) -> bool:
        return (kind, target) in self._allowed[originator]

    def originators(self, agent: str) -> list[str]:
        """Those in whose traces the agent can find itself."""
        return [
            name
            for name in self._own
            if name in self._config.users or name in self._starters
            if name == agent or agent in self.downstream[name]
        ]

    def cycles(self) -> list[list[str]]:
        """One for each group of agents that can all reach each other."""
        found: list[list[str]] = []
        covered: set[str] = set()
        for name in self._config.agents:
            if name in self.downstream[name] and name not in covered:
                found.append([name, *self.downstream[name][name]])
                covered |= {
                    other for other in self.downstream[name] if name in self.downstream[other]
                }
        return found

    def reach_of(self, agent: str) -> Reach:
        borrowed = set().union(*(self._allowed[name] for name in self.originators(agent)))
        paths: dict[str, list[str]] = {agent: []}
        paths |= {name: path for name, path in _paths(agent, self._sways).items() if name != agent}
        starters = [name for name in paths if name in self._starters]
        access: dict[Target, Access] = {}
        for name, path in paths.items():
            # An agent that can begin traces is held back by nobody's grants but its own.
            fresh = [s for s in starters if s == name or name in self.downstream[s]]
            for target in sorted(self._own[name] - access.keys()):
                if target in borrowed or any(target in self._allowed[each] for each in fresh):
                    access[target] = Access(target[0][:-1], target[1], path, self._approval(target))
        return Reach(agent, list(paths)[1:], list(access.values()))

    def _approval(self, target: Target) -> str | None:
        rule = self._config.tools[target[1]].approval if target[0] == "tools" else None
        if rule is None:
            return None
        return "sometimes" if rule.when or rule.agents is not None else "always"
