"""What one task may use: tools under names that models accept, channels, and other agents."""

import contextlib
import hashlib
import re
import sqlite3
from collections.abc import Collection, Iterable
from typing import Any, Self

from reachbus.agents import Context
from reachbus.agents.planner.parser import REQUEST_APPROVAL, SEND_MESSAGE
from reachbus.agents.planner.prompts import Function, object_of

ASK_AGENT, FIND_TOOLS, FINISH, GIVE_UP = "ask_agent", "find_tools", "finish", "give_up"
BUILT_IN = frozenset({SEND_MESSAGE, REQUEST_APPROVAL, ASK_AGENT, FIND_TOOLS, FINISH, GIVE_UP})

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_QUERY_WORDS = 200
# Chinese and Japanese have no spaces, so each pair of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Catalogue:
    def __init__(
        self, tools: list[dict[str, Any]], channels: dict[str, str], topics: dict[str, list[str]]
    ) -> None:
        self.tools = {tool["name"]: tool for tool in tools}
        self.channels = channels
        self.topics = topics
        self._aliases: dict[str, str] = {}
        self._names: dict[str, str] = {}
        for name in self.tools:
            alias = re.sub(r"[^A-Za-z0-9_-]", "_", name)
            taken = alias in self._names or (alias != name and alias in self.tools)
            if taken or alias in BUILT_IN or len(alias) > 64:
                alias = f"{alias[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            self._aliases[name], self._names[alias] = alias, name

    @classmethod
    async def of(cls, ctx: Context) -> Self:
        grants = await ctx.command("grants")
        return cls(await ctx.tools(), grants["channels"], grants["topics"])

    def alias(self, name: str) -> str:
        return self._aliases.get(name, name)

    def name(self, alias: str) -> str:
        """A name that is not here stays as it is, for the gateway to refuse and record."""
        return self._names.get(alias, alias)

    def has(self, name: str) -> bool:
        known = (self._names, self.tools, self.channels, self.topics, BUILT_IN)
        return any(name in each for each in known)

    def search(self, query: str, limit: int) -> list[str]:
        """The best matches by BM25 over names, descriptions and parameters."""
        words = list(dict.fromkeys(_words(query)))[:_QUERY_WORDS]
        if not words:
            return []
        with contextlib.closing(sqlite3.connect(":memory:")) as index:
            index.execute(
                "CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, head, rest, tokenize=porter)"
            )
            index.executemany("INSERT INTO t VALUES (?, ?, ?)", map(_indexed, self.tools.values()))
            rows = index.execute(
                "SELECT id FROM t WHERE t MATCH ? ORDER BY bm25(t, 0, 3, 1) LIMIT ?",
                (" OR ".join(f'"{word}"' for word in words), limit),
            )
            return [name for (name,) in rows]

    def choose(self, first: Iterable[str], query: str, limit: int) -> list[str]:
        """All tools if they are few enough; else `first`, and then the best for the query."""
        if len(self.tools) <= limit:
            return list(self.tools)
        wanted = dict.fromkeys([*first, *self.search(query, limit), *self.tools])
        return [name for name in wanted if name in self.tools][:limit]

    def describe(self, names: Iterable[str]) -> dict[str, str]:
        return {self.alias(name): self._description(name) for name in names}

    def _description(self, name: str) -> str:
        tool = self.tools[name]
        down = f" (Unavailable just now: {tool['unavailable']})" if "unavailable" in tool else ""
        return f"{tool['description'] or name}{down}"

    def functions(self, shown: list[str], blocked: Collection[str]) -> list[Function]:
        offered = [
            Function(self.alias(name), self._description(name), _object(self.tools[name]))
            for name in shown
            if name not in blocked
        ]
        if channels := [name for name in self.channels if name not in blocked]:
            about = "; ".join(f"{n}: {self.channels[n]}" for n in channels if self.channels[n])
            fields = {"text": _TEXT, "title": _TEXT, "to": _TEXTS, "files": _TEXTS}
            schema = object_of("title", "to", "files", channel=_one_of(channels), **fields)
            offered.append(Function(SEND_MESSAGE, f"Send a message to people. {about}", schema))
        if topics := [name for name in self.topics if name not in blocked]:
            about = "; ".join(f"{name}: {', '.join(self.topics[name])}" for name in topics)
            schema = object_of("to", topic=_TEXT, body={"type": "object"}, to=_TEXT)
            offered.append(Function(ASK_AGENT, f"Ask another agent. By topic: {about}", schema))
        if len(shown) < len(self.tools):
            about = f"Search all {len(self.tools)} tools by keywords. Those found can be called."
            offered.append(Function(FIND_TOOLS, about, object_of(query=_TEXT)))
        return [
            *offered,
            Function(REQUEST_APPROVAL, "Ask a person yes or no.", object_of(question=_TEXT)),
            Function(FINISH, "The goal is reached. Give the answer.", object_of(answer=_TEXT)),
            Function(GIVE_UP, "The goal cannot be reached. Say why.", object_of(reason=_TEXT)),
        ]


def _one_of(names: list[str]) -> dict[str, Any]:
    return {"type": "string", "enum": names}


def _object(tool: dict[str, Any]) -> dict[str, Any]:
    """Providers take only an object's schema."""
    schema = tool["parameters"] if isinstance(tool["parameters"], dict) else {}
    return {"properties": {}} | schema | {"type": "object"}


def _words(text: str) -> list[str]:
    return [(pair or word).lower() for pair, word in _WORD.findall(_HUMP.sub(" ", text))]


def _indexed(tool: dict[str, Any]) -> tuple[str, str, str]:
    fields = (
        f"{name} {field.get('description', '') if isinstance(field, dict) else ''}"
        for name, field in _object(tool)["properties"].items()
    )
    head = _words(f"{tool['name']} {tool['description']}")
    return tool["name"], " ".join(head), " ".join(_words(" ".join(fields)))
