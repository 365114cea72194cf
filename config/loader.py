"""From the file to a checked `Config`, or to a list of what is wrong with it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reachbus.config.crosschecks import crosscheck
from reachbus.config.document import Document, Location, SyntaxProblem
from reachbus.config.model import Config
from reachbus.config.problems import Problem, from_validation, suggest
from reachbus.config.site import VARIABLE, MissingVariable
from reachbus.config.tools import Channel, Tool

_SHOWN = 20

Variables = Mapping[str, str] | None


class ConfigError(ValueError):
    """One line for each mistake: `file:line: field: what is wrong; the likely fix`."""


@dataclass(frozen=True)
class Adapters:
    """How to check the sections that adapters own, of tools or of channels."""

    kinds: Callable[[], Iterable[str]]
    check: Callable[[str, Any, Variables], None]


class ConfigFile:
    """`raw` is the file as JSON-like data, with its `${VARIABLES}` unresolved."""

    def __init__(self, path: Path) -> None:
        self._name = path.name if path.parent == Path.cwd() else str(path)
        try:
            self._document = Document(path.read_bytes())
        except FileNotFoundError:
            raise ConfigError(
                f"There is no {path}. Name a file with -c, or make a project with `reach init`."
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
        except SyntaxProblem as problem:
            raise ConfigError(f"{self._name}:{problem.line}: {problem}") from None
        data = self._document.data
        if not isinstance(data, dict):
            raise ConfigError(f"{self._name}:1: expected sections such as `users:` and `tools:`")
        self.raw = _filled(data)
        try:
            self.config = Config.model_validate(self.raw)
        except ValidationError as error:
            self.refuse(from_validation(error, model=Config))

    def check(
        self, reserved: Collection[str], tools: Adapters, channels: Adapters, variables: Variables
    ) -> None:
        """Without `variables`, whatever needs a secret is left for the host that has it."""
        problems = list(crosscheck(self.config, reserved))
        unset = [] if variables is None else self.unset(variables)
        incomplete = {tuple(problem.location[:2]) for problem in unset}
        for section, adapters in (("tools", tools), ("channels", channels)):
            entries = getattr(self.config, section)
            kinds = sorted(adapters.kinds()) if entries else []
            for name, entry in entries.items():
                known = None if (section, name) in incomplete else variables
                problems += _adapted(section, name, entry, kinds, adapters, known)
        self.refuse(problems + unset)

    def references(self) -> Iterator[tuple[Location, str]]:
        """Each `${VARIABLE}` in the file, and its place."""
        return _references((), self.raw)

    def unset(self, variables: Mapping[str, str]) -> list[Problem]:
        return [
            Problem(location, str(MissingVariable(name)))
            for location, name in self.references()
            # In a tool's schema or description, such text is only text.
            if name not in variables and location[2:3] not in (("parameters",), ("description",))
        ]

    def refuse(self, problems: Iterable[Problem]) -> None:
        """Raise `ConfigError` if there are any."""
        placed: dict[str, tuple[int, str]] = {}
        for location, message in problems:
            line, steps = self._document.locate(location)
            named = steps or location[:1]  # a section that is missing still has its name
            field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in named)[1:]
            # A union gives one finding for each of its members; a more exact one comes later.
            if field in placed and "variable" not in message:
                continue
            placed[field] = line, f"{self._name}:{line}: {field}: {message}"
        if placed:
            lines = [text for _, text in sorted(placed.values())]
            more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
            raise ConfigError("\n".join(lines[:_SHOWN] + more))


def _filled(data: dict[str, Any]) -> dict[str, Any]:
    """`tools:` or `bob:` with nothing after it is an empty one. `x-` sections only hold anchors."""
    raw = {k: v for k, v in data.items() if v is not None and not k.startswith("x-")}
    for section in ("users", "agents"):
        if isinstance(principals := raw.get(section), dict):
            raw[section] = {name: {} if p is None else p for name, p in principals.items()}
    return raw


def _references(location: tuple[str | int, ...], value: Any) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        if "${" in value:
            yield from ((location, name) for name in VARIABLE.findall(value))
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _references((*location, step), item)


def _adapted(
    section: str,
    name: str,
    entry: Tool | Channel,
    kinds: list[str],
    adapters: Adapters,
    variables: Variables,
) -> Iterator[Problem]:
    at, keys = (section, name), list(entry.model_extra or ())
    listed = f"the kinds are {', '.join(kinds)}"
    if unknown := [key for key in keys if key not in kinds]:
        for key in unknown:
            fix = suggest(key, [*type(entry).model_fields, *kinds], listed)
            yield Problem((*at, key), f"there is no such field or kind{fix}")
    elif not keys:
        yield Problem(at, f"add a section that says how to reach it; {listed}")
    elif len(keys) > 1:
        yield Problem((*at, keys[1]), f"it already has the kind `{keys[0]}`; keep only one")
    else:
        try:
            adapters.check(name, entry, variables)
        except ValidationError as error:
            yield from from_validation(error, (*at, entry.kind))
        except ValueError as error:
            # A message that begins with a field's name is about that field.
            first = str(error).partition(" ")[0].strip("`:")
            yield Problem((*at, first), str(error))
