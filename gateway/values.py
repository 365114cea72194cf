"""JSON from principals: checked on the way in, and hashed to name things."""

import hashlib
from typing import Any

import msgspec

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_canonical = msgspec.json.Encoder(order="sorted").encode


def read(raw: msgspec.Raw) -> tuple[Any, str]:
    """The value and its text, or a refusal that says what is wrong with it."""
    encoded = bytes(raw)
    check_body(encoded)
    try:
        return _decode(encoded), encoded.decode()
    except ValueError as error:
        raise ReachError("invalid", f"The value is not JSON in UTF-8: {error}") from error


def parse(text: str | None) -> Any:
    return None if text is None else _decode(text)


def text(value: Any) -> str:
    return _encode(value).decode()


def digest(*values: Any, size: int = 12) -> str:
    return hashlib.blake2b(_canonical(values), digest_size=size).hexdigest()
