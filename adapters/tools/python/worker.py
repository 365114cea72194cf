"""The process in which users' functions run, one call at a time.

It talks with the gateway in MessagePack frames over its first standard input and output.
"""

import asyncio
import importlib
import importlib.util
import inspect
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import msgspec
import pydantic
from pydantic_core import to_json

from reachbus.adapters.faults import Fault, Refused
from reachbus.adapters.tools.python import ToolContext
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_FILE


@cache
def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).resolve()
    sys.path.insert(0, str(path.parent))
    name = f"_tool_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Function:
    """A function and the schema of its signature, less the `given` parameters that lead it."""

    def __init__(self, name: str, given: int = 0) -> None:
        source, _, attribute = name.rpartition(":")
        self.file = _module(source).__file__
        self._function: Callable[..., Any] = getattr(_module(source), attribute)
        hints = typing.get_type_hints(self._function, include_extras=True)
        self._contexts = [key for key, hint in hints.items() if hint is ToolContext]
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        extra: typing.Literal["allow", "forbid"] = "forbid"
        for parameter in list(inspect.signature(self._function).parameters.values())[given:]:
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = "allow"
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"a tool's arguments go by name, and `{parameter}` cannot")
            elif parameter.name not in self._contexts:
                # Under an alias, a parameter may have any name, even `json` or `_id`.
                self._names[slot := f"argument{len(fields)}"] = parameter.name
                hint = hints.get(parameter.name, Any)
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[slot] = typing.Annotated[hint, pydantic.Field(alias=parameter.name)], default
        config = pydantic.ConfigDict(extra=extra, hide_input_in_errors=True)
        self._model = pydantic.create_model(attribute, __config__=config, **fields)

    def describe(self) -> dict[str, Any]:
        return {
            "description": inspect.getdoc(self._function) or "",
            "parameters": self._model.model_json_schema(),
            "file": self.file,
        }

    def __call__(self, args: dict[str, Any], context: ToolContext, *given: Any) -> Any:
        try:
            checked = self._model.model_validate_json(msgspec.json.encode(args))
        except pydantic.ValidationError as error:
            found = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise Refused("; ".join(found)) from None
        named = {name: getattr(checked, slot) for slot, name in self._names.items()}
        contexts = dict.fromkeys(self._contexts, context)
        return self._function(*given, **(checked.model_extra or {}) | named | contexts)


load = cache(Function)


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
def _own_temporary_folder() -> Iterator[None]:
    """What one call leaves through `tempfile` is gone before another trace's call begins."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        before, tempfile.tempdir = tempfile.tempdir, folder
        try:
            yield
        finally:
            tempfile.tempdir = before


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
            with _own_temporary_folder():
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
