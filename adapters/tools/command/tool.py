"""The `command:` section, and how arguments become a command line without meeting a shell."""

import asyncio
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec
from pydantic import ByteSize, Field, field_validator

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Fault, Refused, Uncertain
from reachbus.adapters.tools.adapter import (
    Adapter,
    Args,
    BadArgument,
    NoResult,
    Setup,
    keep_file,
    plain_name,
    read_file,
)
from reachbus.adapters.tools.command.sandbox import Sandbox, find_bwrap
from reachbus.adapters.tools.fields import Size, Text, fill, slots
from reachbus.config.units import Section

_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|php")
_LONGEST_WORD = 100_000  # Linux takes 128 KiB


class CommandSettings(Section):
    run: list[Text] = Field(min_length=1)
    stdin: str = ""
    env: dict[str, Text] = {}
    files: list[str] = []  # arguments that refer to the trace's files; each is put in /work
    read: list[Path] = []  # more to see, read-only; a relative path appears under /work
    network: bool = False
    memory: Size = ByteSize(512 << 20)
    disk: Size = ByteSize(128 << 20)
    processes: int = Field(64, ge=1)
    workers: int = Field(8, ge=1, le=256)  # sandboxes at a time, each with its own limits
    max_output: Size = ByteSize(256 << 10)
    output: Literal["text", "json"] = "text"
    ok: list[int] = [0]  # exit statuses

    @field_validator("run")
    @classmethod
    def _text_stays_text(cls, run: list[str]) -> list[str]:
        if slots(run[0]):
            raise ValueError("an argument may not choose the program")
        interpreted = any(_INTERPRETER.fullmatch(word.rpartition("/")[2]) for word in run)
        for flag, word in pairwise(run if interpreted else ()):
            names = slots(word)
            if re.fullmatch(r"-[a-zA-Z]{0,3}[cer]", flag) and names and word != f"{{{names[0]}}}":
                raise ValueError(
                    f"{{{names[0]}}} would become part of a script; pass it after the script, "
                    f"or write {{{{{names[0]}}}}} for the text itself"
                )
        return run


class CommandTool(Adapter[CommandSettings]):
    Settings = CommandSettings
    times_itself = True

    def __init__(self, settings: CommandSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.idempotent = not settings.network  # nothing else leads out of the sandbox
        named = (name for text in (*settings.run, settings.stdin) for name in slots(text))
        self.needs = tuple(dict.fromkeys([*named, *settings.files]))
        self._slots = asyncio.Semaphore(settings.workers)
        self._sandbox = Sandbox(
            **settings.model_dump(exclude={"run", "stdin", "files", "output", "ok", "workers"}),
            project=setup.site.folder.resolve(),
            timeout=setup.timeout,
        )

    async def open(self) -> None:
        find_bwrap()
        self._sandbox.mounts()

    def check(self, args: Args) -> None:
        for name in self.needs:
            if args.get(name) is None:
                raise BadArgument(name, "the command needs it (rule: required)")
        self._words(args)

    def _words(self, args: Args) -> list[str]:
        words: list[str] = []
        options = True
        for before, template in pairwise(["", *self.settings.run]):
            if not (names := slots(template)):
                options &= template != "--"
                words.append(fill(template, {}))
                continue
            first = args[names[0]]
            spread = isinstance(first, list) and template == f"{{{names[0]}}}"
            for value in first if spread else [first]:
                word = fill(template, {**args, names[0]: value})
                if "\0" in word or len(word.encode()) > _LONGEST_WORD:
                    raise BadArgument(names[0], "it is too long for a command line, or holds NUL")
                number = isinstance(value, int | float) and before.startswith("-")
                if options and word.startswith("-") and template[0] != "-" and not number:
                    raise BadArgument(names[0], "it starts with - and would be taken for an option")
                words.append(word)
        return words

    async def act(self, args: Args, attempt: Attempt, session: None) -> Any:
        self.check(args)
        async with self._slots:
            return await self._run(args, attempt)

    async def _run(self, args: Args, attempt: Attempt) -> Any:
        settings, secrets = self.settings, self.setup.secrets
        inputs: dict[str, bytes] = {}
        for name in settings.files:
            file = await read_file(args[name], attempt)
            place = plain_name(file.name)
            place = f"{name}-{place}" if place in inputs else place
            inputs[place], args = file.data, {**args, name: f"./{place}"}
        stdin = fill(settings.stdin, args).encode()
        ran = await self._sandbox.run(self._words(args), stdin, inputs)
        out, err = (secrets.text(data.decode(errors="replace")) for data in (ran.out, ran.err))
        if ran.stopped:
            raise self._fault(f"the command was stopped: {ran.stopped}")
        if ran.status not in settings.ok:
            said = secrets.excerpt((err or out)[-400:])
            raise self._fault(f"the command ended with status {ran.status}: {said}")
        try:
            value = msgspec.json.decode(out) if settings.output == "json" else out
        except (ValueError, RecursionError):
            raise NoResult("the command's output is not JSON") from None
        files = [await keep_file(name, data, attempt, secrets) for name, data in ran.files.items()]
        return {"status": ran.status, "stdout": value, "stderr": err, "files": files}

    def _fault(self, message: str) -> Fault:
        return Uncertain(message, answered=True) if self.settings.network else Refused(message)
