"""Signatures as Standard Webhooks describes them, for requests that go out or come in."""

import base64
import hmac
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from reachbus.adapters.channels.adapter import TOLERANCE, same


def signing_key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    with suppress(ValueError):
        if key := base64.urlsafe_b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    raise ValueError("after whsec_ the secret must be base64")


def signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


def verify(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    """Whether a request that came in is signed with `secret`, and fresh. Names are lower-case."""
    timestamp = headers.get("webhook-timestamp", "")
    if not (secret and re.fullmatch(r"[0-9]{1,12}", timestamp)):
        return False
    expected = signature(signing_key(secret), headers.get("webhook-id", ""), timestamp, body)
    signed = any(same(given, expected) for given in headers.get("webhook-signature", "").split())
    return signed and abs(time.time() - int(timestamp)) <= TOLERANCE
