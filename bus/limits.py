"""Limits of size and nesting, the same at both ends of the bus."""

from reachbus.bus.errors import ReachError

MAX_BODY = 1 << 20
MAX_DEPTH = 64
MAX_FILE = 64 << 20
FILE_CHUNK = 512 << 10
MAX_REQUESTS = 64  # in one outbox message
MAX_BUNDLE = 32  # deliveries in one inbox message
MAX_OUTBOX_MESSAGE = MAX_BODY + (32 << 10)  # a body and its envelope
MAX_BROKER_MESSAGE = 8 << 20  # what services may send: a broadcast's replies, a round, events

_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_ONE_KIND = bytes.maketrans(b"{}", b"[]")


def check_body(encoded: bytes) -> None:
    """Refuse JSON text that is too long or too deep, without parsing it."""
    if len(encoded) > MAX_BODY:
        raise ReachError(
            "too_large",
            f"The value has {len(encoded):,} bytes as JSON and the limit is {MAX_BODY:,}. "
            "Send it as a file.",
        )
    if encoded.count(b"[") + encoded.count(b"{") <= MAX_DEPTH:
        return
    if b"\\" in encoded:
        encoded = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = encoded.translate(_ONE_KIND, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        outer = brackets.replace(b"[]", b"")  # takes off the innermost level
        if not outer or len(outer) == len(brackets):
            return
        brackets = outer
    raise too_deep()


def check_file(size: int) -> None:
    if size > MAX_FILE:
        raise ReachError("too_large", f"The file has {size:,} bytes and the limit is 64 MiB.")


def too_deep() -> ReachError:
    return ReachError("too_large", f"The value is nested more than {MAX_DEPTH} levels deep.")


def pack(items: list[bytes], max_bytes: int, max_items: int) -> list[bytes]:
    """Join JSON values into as few arrays as the limits allow."""
    return list(map(json_array, group(items, max_bytes, max_items)))


def json_array(items: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


def group(items: list[bytes], max_bytes: int, max_items: int) -> list[list[bytes]]:
    groups: list[list[bytes]] = []
    size = 0
    for item in items:
        size += len(item) + 1
        if not groups or size > max_bytes or len(groups[-1]) == max_items:
            groups.append([])
            size = len(item) + 2
        groups[-1].append(item)
    return groups
