"""The process in which users' functions run, one call at a time.

It talks with the gateway in MessagePack frames over its first standard input and output.
"""

import asyncio
import inspect
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from pydantic_core import to_json

from reachbus.adapters.faults import Fault
from reachbus.adapters.tools.python import ToolContext
from reachbus.adapters.tools.python.function import load
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_FILE


class _Line:
    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "wb")
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._asking = threading.Lock()
        source = os.fdopen(os.dup(0), "rb")
        os.dup2(2, 1)  # what the function prints is log, not protocol
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        scratch = os.environ["TMPDIR"]
        threading.Thread(target=self._listen, args=[source, scratch], daemon=True).start()

    def _listen(self, source: BinaryIO, scratch: str) -> None:
        try:
            while header := source.read(4):
                self._inbox.put(msgspec.msgpack.decode(source.read(int.from_bytes(header))))
        finally:  # the gateway is gone: so are we, and all that we started
            shutil.rmtree(scratch, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)

    def receive(self) -> Any:
        return self._inbox.get()

    def send(self, *message: Any) -> None:
        frame = msgspec.msgpack.encode(message)
        self._out.write(len(frame).to_bytes(4) + frame)
        self._out.flush()

    def ask(self, *question: Any) -> Any:
        with self._asking:
            self.send(*question)
            code, answer = self.receive()
        if code:
            raise ReachError(code, answer)
        return answer


@contextmanager
def temporary_files_in(folder: str) -> Iterator[None]:
    """For `tempfile`, and for the programs that are started meanwhile."""
    before = tempfile.gettempdir()
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    try:
        yield
    finally:
        tempfile.tempdir = os.environ["TMPDIR"] = before


def _serve(line: _Line, runner: asyncio.Runner, job: dict[str, Any]) -> None:
    try:
        function = load(job["function"], job.get("given", 0))
        described = None if "args" in job else function.describe()
    except Exception as error:
        traceback.print_exc()
        line.send("fault", "NotSent", f"{job['function']} cannot be loaded: {error!r}", None)
        return
    try:
        result: Any = described
        if not described:
            line.ask("begin")
            # What one call leaves there is gone before another trace's call begins.
            own = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            with own as folder, temporary_files_in(folder):
                context = ToolContext(**job["attempt"], _ask=line.ask)
                result = function(msgspec.json.decode(job["args"]), context)
                if inspect.iscoroutine(result):
                    result = runner.run(result)
    except Fault as fault:
        kinds = [kind.__name__ for kind in type(fault).__mro__]
        line.send("fault", " ".join(kinds), str(fault), getattr(fault, "retry_after", None))
        return
    except Exception as error:
        traceback.print_exc()
        line.send("fault", "Uncertain", f"{type(error).__name__}: {error}", None)
        return
    try:
        encoded = to_json(result, inf_nan_mode="null")
    except Exception as error:
        line.send("fault", "NoResult", f"the function's result is not JSON: {error}", None)
        return
    if len(encoded) > MAX_FILE:
        line.send("fault", "NoResult", "the function's result is too large", None)
    else:
        line.send("result", encoded)


def main() -> None:
    line = _Line()
    sys.path.insert(0, str(Path.cwd()))
    with asyncio.Runner() as runner:  # one loop for all calls, so a module may keep a client
        while True:
            _serve(line, runner, line.receive())
