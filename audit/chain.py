"""The hash chain, its signed checkpoints, and the files that keep them outside the archive."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

import msgspec
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from reachbus.audit.database import ArchiveError

KEY_VARIABLE = "REACH_AUDIT_KEY"
PRIVATE_KEY = "signing.key"
PUBLIC_KEY = "public.key"
CHECKPOINT = "checkpoint.json"

# "sealed": the chain reached this point. "pruned": retention removed everything up to it.
Kind = Literal["sealed", "pruned"]


class Checkpoint(msgspec.Struct, frozen=True):
    kind: Kind
    seq: int
    hash: str
    time: int  # milliseconds since 1970
    signature: str = ""

    @property
    def _statement(self) -> bytes:
        return f"reach-audit-1 {self.kind} {self.seq} {self.hash} {self.time}".encode()

    def signed(self, key: SigningKey) -> "Checkpoint":
        return msgspec.structs.replace(self, signature=key.sign(self._statement).signature.hex())

    def is_signed_by(self, key: VerifyKey) -> bool:
        try:
            key.verify(self._statement, bytes.fromhex(self.signature))
        except (BadSignatureError, ValueError, TypeError):
            return False
        return True


ORIGIN = Checkpoint("pruned", 0, "0" * 64, 0)


def link(previous_hash: str, first_seq: int, events: bytes) -> str:
    digest = hashlib.sha256(f"{previous_hash} {first_seq}\n".encode())
    digest.update(events)
    return digest.hexdigest()


def audit_folder(state: Path) -> Path:
    return state / "audit"


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Checkpoint)
    except (OSError, ValueError) as error:
        raise ArchiveError(f"The checkpoint {path} cannot be read: {error}") from None


def _key_bytes(text: str, source: object) -> bytes:
    try:
        if len(key := bytes.fromhex(text)) == 32:
            return key
    except ValueError:
        pass
    raise ArchiveError(f"{source} is not a key: it should be 64 hex digits.")


def _read_key(path: Path) -> bytes:
    try:
        return _key_bytes(path.read_text("utf-8-sig"), path)
    except (OSError, UnicodeError) as error:
        raise ArchiveError(f"The key {path} cannot be read: {error}") from None


def read_public_key(given: str) -> VerifyKey:
    """From its hex digits, or from the file of that name."""
    is_hex = re.fullmatch("[0-9a-fA-F]{64}", given)
    return VerifyKey(bytes.fromhex(given) if is_hex else _read_key(Path(given)))


def load_signing_key(folder: Path, given: str | None, expected: str | None) -> SigningKey:
    """The given key, else the folder's, else a new one. `expected` is the archive's public key."""
    path = folder / PRIVATE_KEY
    if given:
        key = SigningKey(_key_bytes(given, KEY_VARIABLE))
    elif path.exists():
        key = SigningKey(_read_key(path))
    else:
        key = SigningKey.generate()
    public = bytes(key.verify_key).hex()
    if expected not in (None, public):
        raise ArchiveError(
            f"This archive is sealed with another key (public key {expected}). "
            f"Restore {path}, or put that key in {KEY_VARIABLE}."
        )
    if not given and not path.exists():
        replace_file(path, f"{bytes(key).hex()}\n".encode())
    if not (folder / PUBLIC_KEY).exists():
        replace_file(folder / PUBLIC_KEY, f"{public}\n".encode(), 0o644)
    return key
