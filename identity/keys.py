"""Each principal proves who it is with an nkey. The broker holds only the public half."""

import os

import nkeys

from reachbus.bus import subjects
from reachbus.config.model import Config

# The key of the account that owns every stream. The gateway, audit service and console hold it.
HUB = subjects.SYSTEM
RESERVED = (subjects.OPERATOR, subjects.ARBITER, HUB)


def principals(config: Config) -> dict[str, bool]:
    """Everyone who has an account of their own, and whether they have an inbox."""
    senders = dict.fromkeys([subjects.OPERATOR, *config.users], False)
    return senders | dict.fromkeys([subjects.ARBITER, *config.agents], True)


def new_seed() -> str:
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER).decode())


def public_key(seed: str) -> str:
    return str(nkeys.from_seed(seed.encode()).public_key.decode())
