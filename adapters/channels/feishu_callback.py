"""Verifies and reads what a Feishu app sends back: its handshake, and clicks on cards."""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from reachbus.adapters.channels.adapter import UNVERIFIED, json_reaction, same
from reachbus.adapters.channels.message import Click, Reaction


def signature(encrypt_key: str, timestamp: str, nonce: str, body: bytes) -> str:
    return hashlib.sha256(f"{timestamp}{nonce}{encrypt_key}".encode() + body).hexdigest()


def decrypt(encrypt_key: str, text: str) -> bytes:
    data = base64.b64decode(text)
    key = hashlib.sha256(encrypt_key.encode()).digest()
    decryptor = Cipher(algorithms.AES(key), modes.CBC(data[:16])).decryptor()
    unpadder = PKCS7(128).unpadder()
    return unpadder.update(decryptor.update(data[16:]) + decryptor.finalize()) + unpadder.finalize()


def _open(encrypt_key: str, body: bytes) -> dict[str, Any]:
    event: dict[str, Any] = json.loads(body)
    if "encrypt" in event:
        event = json.loads(decrypt(encrypt_key, event["encrypt"]))
    return event


def react(encrypt_key: str, token: str, headers: Mapping[str, str], body: bytes) -> Reaction:
    # The handshake is unsigned, so we decrypt before we trust. Every failure up to the signature
    # gets the same answer: telling bad padding from the rest would let a stranger decrypt.
    try:
        event = _open(encrypt_key, body)
        if event.get("type") == "url_verification" and same(event.get("token"), token):
            return json_reaction({"challenge": event["challenge"]})
        timestamp, nonce = headers["x-lark-request-timestamp"], headers["x-lark-request-nonce"]
        signed = same(headers["x-lark-signature"], signature(encrypt_key, timestamp, nonce, body))
        if not (signed and same(event["header"]["token"], token)):
            return UNVERIFIED
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return UNVERIFIED
    if event["header"].get("event_type") == "card.action.trigger":
        value = event["event"]["action"].get("value") or {}
        if card_id := value.get("approve") or value.get("reject"):
            account = event["event"]["operator"]["open_id"]
            return json_reaction({}, Click(card_id, "approve" in value, account))
    return json_reaction({})
