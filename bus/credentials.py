"""The one file that a principal needs."""

from pathlib import Path

import msgspec

from reachbus.bus.errors import ReachError


class Credentials(msgspec.Struct, frozen=True):
    name: str
    servers: list[str]
    seed: str  # the principal's nkey
    ca: str | None = None  # PEM, for a broker whose certificate the system does not trust
    format: int = 1

    def __repr__(self) -> str:
        return f"Credentials(name={self.name!r})"


def read_credentials(path: str | Path) -> Credentials:
    try:
        return msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=Credentials)
    except (OSError, ValueError) as error:
        raise ReachError(
            "invalid",
            f"Cannot read the credential file {path}: {error}. "
            "`reach up` and `reach creds NAME` write these files.",
        ) from error
