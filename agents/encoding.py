"""Users' values to JSON and back. Pydantic models work without pydantic being installed here."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import check_body, too_deep


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _load(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    raise NotImplementedError


_encode = msgspec.json.Encoder(enc_hook=_dump).encode
_canonical = msgspec.json.Encoder(order="sorted").encode
decode = msgspec.json.Decoder().decode


def encode(value: Any) -> msgspec.Raw:
    try:
        encoded = _encode(value)
    except RecursionError:
        raise too_deep() from None
    except (TypeError, ValueError) as error:
        raise ReachError("invalid", f"The value cannot be sent as JSON: {error}") from error
    check_body(encoded)
    return msgspec.Raw(encoded)


def decoder(kind: Any) -> Callable[[msgspec.Raw], Any]:
    return msgspec.json.Decoder(kind, dec_hook=_load).decode


def fingerprint(*values: Any) -> str:
    """The same for equal values, whatever the order of their keys."""
    return hashlib.blake2b(_canonical(decode(_encode(values))), digest_size=12).hexdigest()
