"""Tools over the trace's files. They never touch a disk, so no name can lead anywhere else."""

import asyncio
from typing import Any, Literal

from pydantic import RootModel

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Refused
from reachbus.adapters.tools import tables
from reachbus.adapters.tools.adapter import Adapter, Args, Setup, read_file
from reachbus.adapters.tools.arguments import Checker
from reachbus.bus.errors import ReachError

_PAGE = 150_000  # characters; even as escapes they fit in a message
_NAME = {"type": "string", "pattern": r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*$", "maxLength": 200}
_TABLE_NAME = {**_NAME, "pattern": r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*\.(csv|xlsx)$"}
_OPERATIONS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "list": ("List the files of this task.", {}, []),
    "read": (
        "Read a text file of this task, by reference or name. Go on from `next` if it is not null.",
        {"file": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
        ["file"],
    ),
    "write": (
        "Save text as a file of this task.",
        {"name": _NAME, "text": {"type": "string"}},
        ["name", "text"],
    ),
    "export": (
        "Save rows as a .csv or .xlsx file of this task.",
        {
            "name": _TABLE_NAME,
            "rows": {"type": "array", "items": {"type": ["object", "array"]}},
            "columns": {"type": "array", "items": {"type": "string"}},
        },
        ["name", "rows"],
    ),
}


class FilesSettings(RootModel[Literal["list", "read", "write", "export"]]):
    pass


class FilesTool(Adapter[FilesSettings]):
    Settings = FilesSettings
    idempotent = True

    def __init__(self, settings: FilesSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.read_only = settings.root in ("list", "read")
        self.description, properties, required = _OPERATIONS[settings.root]
        self.parameters = {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }
        self._own_rules = Checker(self.parameters, repairs=False, sensitive=setup.spec.sensitive)

    def check(self, args: Args) -> None:
        self._own_rules(args)  # they hold even where the tool declares a schema of its own

    async def act(self, args: Args, attempt: Attempt, session: None) -> Any:
        try:
            self.check(args)
            match self.settings.root:
                case "list":
                    listed = await attempt.files.list()
                    return [{"file": file, "name": name} for file, name in listed.items()]
                case "read":
                    return await _read(args["file"], int(args.get("offset", 0)), attempt)
                case "write":
                    data = args["text"].encode()
                case _:
                    write = tables.as_csv if args["name"].endswith(".csv") else tables.as_xlsx
                    data = await asyncio.to_thread(write, args["rows"], args.get("columns"))
            reference = await attempt.files.put(args["name"], data)
        except ReachError as error:
            raise Refused(error.message) from None
        return {"file": reference, "name": args["name"], "size": len(data)}


async def _read(wanted: str, offset: int, attempt: Attempt) -> dict[str, Any]:
    latest = {name: reference for reference, name in (await attempt.files.list()).items()}
    file = await read_file(latest.get(wanted, wanted), attempt)
    try:
        text = file.data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise Refused(f"{file.name} is not UTF-8 text") from None
    end = offset + _PAGE
    return {"name": file.name, "text": text[offset:end], "next": end if end < len(text) else None}
