"""Writes imported tools as YAML that reach.yaml's reader gives back unchanged.

PyYAML's writer follows YAML 1.1, where other words need quotes, and is slow at this size.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

_WIDTH = 100
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)\Z)[A-Za-z_$][A-Za-z0-9_.$/-]*")
# What YAML may not hold, or reads as a line break, or a terminal would obey.
_ESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]")


def as_yaml(tools: dict[str, Any]) -> str:
    return "\n".join(_block({"tools": tools}, "")) + "\n"


def _json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return _ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else _json(text)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _text(value) if isinstance(value, str) else _json(value)


def _block(fields: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in fields.items():
        head = f"{indent}{_text(key)}:"
        short = len(indent) > 2 and len(head) + len(msgspec.json.encode(value)) < _WIDTH
        if not value or short:
            yield f"{head} {_flow(value)}"
        elif isinstance(value, dict):
            yield head
            yield from _block(value, indent + "  ")
        elif isinstance(value, list) and isinstance(value[0], dict):
            yield head
            for item in value:
                if item and isinstance(item, dict):
                    lines = _block(item, indent + "    ")
                    yield f"{indent}  - {next(lines).lstrip()}"
                    yield from lines
                else:
                    yield f"{indent}  - {_flow(item)}"
        else:
            yield f"{head} {_flow(value)}"
