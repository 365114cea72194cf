"""A folder with a reach.yaml, and what `.reach/` beside it keeps between runs."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from reachbus.bus.credentials import Credentials
from reachbus.bus.errors import ReachError
from reachbus.config.site import Site
from reachbus.infra import control

if TYPE_CHECKING:
    from reachbus.config.loader import ConfigFile

FORMAT = 1


def write_private(path: Path, text: str) -> bool:
    """Replace the file in one step, readable only by its owner. Returns whether it changed."""
    if path.exists() and path.read_bytes() == text.encode() and not path.stat().st_mode & 0o077:
        return False
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    with os.fdopen(handle, "wb") as file:
        file.write(text.encode())
    Path(temporary).replace(path)
    return True


class Project:
    def __init__(self, config: Path) -> None:
        self.file = config.absolute()
        self.folder = self.file.parent
        self.state = self.folder / ".reach"
        self.restored = self.state / "restored"  # is there until the ledger has been told

    def variables(self) -> dict[str, str]:
        try:
            return Site(self.folder, [], "", "").variables()
        except (OSError, UnicodeError) as error:
            message = f"Cannot read {self.folder / '.env'} as UTF-8 text: {type(error).__name__}"
            raise ReachError("invalid", message) from error

    def read(self) -> "ConfigFile":
        """reach.yaml, checked only for its shape."""
        from reachbus.config.loader import ConfigFile

        with config_errors():
            return ConfigFile(self.file)

    def load(self, variables: Mapping[str, str] | None) -> "ConfigFile":
        """reach.yaml, checked in full."""
        from reachbus.config.loader import Adapters
        from reachbus.identity.keys import RESERVED

        file = self.read()
        tools = channels = Adapters(list, lambda *_: None)
        if file.config.tools:  # each import takes a good part of the start-up time
            from reachbus.adapters.tools import toolbox

            tools = Adapters(toolbox.kinds, toolbox.check_tool)
        if file.config.channels:
            from reachbus.adapters.channels import switchboard

            channels = Adapters(switchboard.kinds, switchboard.check_channel)
        with config_errors():
            file.check(RESERVED, tools, channels, variables)
        return file

    def make_state(self) -> None:
        self.state.mkdir(mode=0o700, exist_ok=True)
        (self.state / "creds").mkdir(mode=0o700, exist_ok=True)
        write_private(self.state / ".gitignore", "*\n")

    def recall(self) -> dict[str, Any]:
        """The installation's keys, local ports and Redis password."""
        file = self.state / "installation.json"
        if not file.exists():
            return {"format": FORMAT, "keys": {}, "ports": {}}
        try:
            kept: dict[str, Any] = json.loads(file.read_bytes())
        except (OSError, ValueError) as error:
            raise ReachError("invalid", f"Cannot read {file}: {error}") from error
        if kept.get("format") != FORMAT:
            raise ReachError(
                "invalid",
                f"{self.state} has format {kept.get('format')}, and this version of Agent-Reach "
                f"reads format {FORMAT}. Use the version that wrote it.",
            )
        return kept

    @contextmanager
    def remembering(self) -> Iterator[dict[str, Any]]:
        """Change what `recall` gives. One process at a time may, so that no key is made twice."""
        self.make_state()
        with (self.state / "installation.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            kept = self.recall()
            yield kept
            file = self.state / "installation.json"
            if write_private(file, json.dumps(kept, indent=2)):
                with file.open() as written:
                    os.fsync(written.fileno())

    def credential_file(self, name: str) -> Path:
        return self.state / "creds" / f"{name}.json"

    def write_credentials(self, credentials: Credentials) -> None:
        write_private(self.credential_file(credentials.name), credentials_text(credentials))

    def credentials_of(self, name: str) -> Path:
        """The file to connect with, or an error that says why connecting would not work."""
        if (self.state / "nats.conf").exists() and not control.is_up(self.state):
            raise control.not_up(self.folder)
        names = sorted(file.stem for file in (self.state / "creds").glob("*.json"))
        if not names:
            raise control.not_up(self.folder)
        if name not in names:
            from difflib import get_close_matches

            close = get_close_matches(name, names, n=1)
            fix = f"Did you mean {close[0]}?" if close else "Declare it and run `reach apply`."
            raise ReachError("not_found", f"There is no user or agent named {name}. {fix}")
        return self.credential_file(name)


def credentials_text(credentials: Credentials) -> str:
    return msgspec.json.format(msgspec.json.encode(credentials)).decode() + "\n"


@contextmanager
def config_errors() -> Iterator[None]:
    from reachbus.config.loader import ConfigError

    try:
        yield
    except ConfigError as error:
        text = str(error)
        raise ReachError("invalid", f"\n{text}" if "\n" in text else text) from None
