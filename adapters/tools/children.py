"""What the processes that tools start have in common."""

import asyncio
import logging
import os
from collections import deque

from reachbus.adapters.tools.secrets import Secrets

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "PYTHONPATH", "TZ", "USER")
_LONGEST_LINE = 64 << 10
log = logging.getLogger("reachbus.tools")


def environment(own: dict[str, str]) -> dict[str, str]:
    """The gateway's variables hold every tool's secrets, so a child gets only the harmless ones."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | own


class Chatter:
    """A child's standard error. It reaches our log without secrets, and explains a crash."""

    def __init__(self, label: str, secrets: Secrets, level: int = logging.WARNING) -> None:
        self._level = level
        self._label = label
        self.secrets = secrets
        self._last: deque[str] = deque(maxlen=3)
        self._rest = b""
        self._reading, writing = os.pipe()
        self.pipe = os.fdopen(writing, "w")
        os.set_blocking(self._reading, False)
        asyncio.get_running_loop().add_reader(self._reading, self._read)

    def _read(self) -> None:
        try:
            *lines, self._rest = (self._rest + os.read(self._reading, 1 << 16)).split(b"\n")
        except BlockingIOError:
            return
        self._rest = self._rest[:_LONGEST_LINE]
        for line in filter(bytes.strip, lines[-100:]):
            self._last.append(self.secrets.excerpt(line.decode(errors="replace")))
            log.log(self._level, "%s: %s", self._label, self._last[-1])

    def last_words(self) -> str:
        if not self.pipe.closed:
            self._read()
        return f"; its last output: {' | '.join(self._last)}" if self._last else ""

    def close(self) -> None:
        if not self.pipe.closed:
            self._read()
            asyncio.get_running_loop().remove_reader(self._reading)
            os.close(self._reading)
            self.pipe.close()
