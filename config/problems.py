"""Mistakes in reach.yaml, each with its place and the likely fix."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ValidationError

from reachbus.config.document import Location

_PLAIN_WORDS = {
    "list_type": "this must be a list, like [a, b]",
    "dict_type": "this must be a mapping; write {} for an empty one",
    "model_type": "this must be a mapping; write {} for an empty one",
    "string_type": "this must be text; put it in quotes",
}


class Problem(NamedTuple):
    location: Location
    message: str


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about a `word` that is not among `known`."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean `{close[0]}`?" if close else f"; {otherwise}" if otherwise else ""


def from_validation(
    error: ValidationError, within: Location = (), model: type[BaseModel] | None = None
) -> Iterator[Problem]:
    """Reword pydantic's findings. Values are left out: they may be secrets."""
    findings = error.errors(include_url=False, include_input=True)
    missing = [finding["loc"] for finding in findings if finding["type"] == "missing"]
    for finding in findings:
        location, kind = finding["loc"], finding["type"]
        last = location[-1] if location else ""
        if kind == "extra_forbidden":
            known = _fields_at(model or _model_named(error.title), location[:-1])
            listed = f"the fields here are {', '.join(known)}" if known else ""
            known = known or [str(other[-1]) for other in missing if other[:-1] == location[:-1]]
            message = "there is no such field" + suggest(str(last), known, listed)
        elif kind == "missing":
            location, message = location[:-1], f"add the field `{last}`"
        elif kind == "string_type" and finding["input"] is None:
            message = "this has no value; give it text, or remove it"
        elif last == "[key]":
            message = "a name has up to 48 lower-case letters, digits, `-` and `_`"
        else:
            text = finding["msg"].removeprefix("Value error, ").replace("Input should", "this must")
            message = _PLAIN_WORDS.get(kind, text)
        yield Problem((*within, *location), message)


def _model_named(title: str) -> type[BaseModel] | None:
    """An adapter's error names its model only by title."""
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
    named = {model for model in models if model.__name__ == title}
    return named.pop() if len(named) == 1 else None


def _fields_at(annotation: Any, location: Location) -> list[str]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (dict, list):
        return _fields_at(arguments[-1], location[1:]) if location else []
    if arguments:  # a union, or Annotated
        return [name for argument in arguments for name in _fields_at(argument, location)]
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return []
    fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
    if not location:
        return list(fields)
    # A step that is no field is pydantic's label for one member of a union.
    field = fields.get(str(location[0]))
    return _fields_at(field.annotation if field else annotation, location[1:])
