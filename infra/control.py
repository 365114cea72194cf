"""How other commands talk to a running `reach up`: a line of JSON each way, on a Unix socket."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from reachbus.bus.errors import ReachError

# Always used from within its folder, because a socket's path may have only about 100 bytes.
_SOCKET = "control.sock"


def not_up(folder: Path) -> ReachError:
    return ReachError("unavailable", f"Nothing is running in {folder}. Start it with `reach up`.")


def is_up(state: Path) -> bool:
    try:
        _dial(state).close()
    except OSError:
        return False
    return True


def request(state: Path, command: str, **params: Any) -> Any:
    try:
        line = _dial(state)
    except OSError:
        raise not_up(state.parent) from None
    with line, line.makefile("rb") as incoming:
        try:
            line.sendall(json.dumps([command, params]).encode() + b"\n")
            answer = json.loads(incoming.readline())
        except (OSError, ValueError):
            raise ReachError("unavailable", "`reach up` ended before it answered.") from None
    if "error" in answer:
        raise ReachError(*answer["error"])
    return answer["value"]


async def listen(
    state: Path, commands: Mapping[str, Callable[..., Awaitable[Any]]]
) -> asyncio.AbstractServer:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            if not (line := await reader.readline()):
                return
            try:
                command, params = json.loads(line)
                reply = {"value": await commands[command](**params)}
            except ReachError as error:
                reply = {"error": [error.code, error.message]}
            except Exception as error:
                reply = {"error": ["failed", f"{type(error).__name__}: {error}"]}
            writer.write(json.dumps(reply).encode() + b"\n")

    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(state):
        Path(_SOCKET).unlink(missing_ok=True)
        listener.bind(_SOCKET)
        Path(_SOCKET).chmod(0o600)
    return await asyncio.start_unix_server(answer, sock=listener)


def _dial(state: Path) -> socket.socket:
    line = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.chdir(state):
            line.connect(_SOCKET)
    except OSError:
        line.close()
        raise
    return line
