"""Who may do what. Whatever is not granted is denied."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

from reachbus.bus import subjects
from reachbus.config.model import Config, Role, User

Kind = Literal["tools", "channels"]


@lru_cache(maxsize=16384)
def _matcher(globs: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def matches(name: str, globs: Iterable[str]) -> bool:
    return _matcher(tuple(globs))(name) is not None


class Grants:
    def __init__(self, config: Config) -> None:
        self._agents = config.agents
        self._principals = config.principals
        self.subscribers = lru_cache(maxsize=4096)(self._subscribers)

    def has_role(self, name: str, role: Role) -> bool:
        principal = self._principals.get(name)
        return name == subjects.OPERATOR or (principal is not None and role in principal.roles)

    def may_send(self, name: str, topic: str) -> bool:
        principal = self._principals.get(name)
        return principal is not None and matches(topic, principal.send)

    def lacking(self, kind: Kind, target: str, actor: str, originator: str) -> str | None:
        """Whichever of the two has no grant for a tool or channel, the actor first."""
        acting = self._principals.get(actor)
        if acting is None or not matches(target, getattr(acting, kind)):
            return actor
        if originator == actor:
            return None
        origin = self._principals.get(originator)
        if origin is not None and matches(target, getattr(origin, kind)):
            return None
        if isinstance(origin, User) and matches(target, getattr(origin.delegates, kind)):
            return None
        return originator

    def _subscribers(self, topic: str) -> list[str]:
        return [name for name, agent in self._agents.items() if matches(topic, agent.subscribes)]
