"""Finds a command, checks its caller and parameters, and runs it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reachbus.bus.errors import Failure, ReachError
from reachbus.bus.requests import Command
from reachbus.config.model import Role
from reachbus.gateway import values
from reachbus.gateway.admission.envelope import refuse
from reachbus.gateway.core import Core
from reachbus.gateway.courier import answer

_MAX_OPEN = 256  # commands of one principal at one gateway


@dataclass(frozen=True, slots=True)
class Caller:
    core: Core
    name: str
    delivery: str | None = None

    def has_role(self, role: Role) -> bool:
        return self.core.rules.grants.has_role(self.name, role)


_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True, slots=True)
class _Known:
    function: Callable[..., Awaitable[Any]]
    params: type[msgspec.Struct] | None  # None: the function checks them itself
    role: Role | None
    once: bool


_commands: dict[str, _Known] = {}
_open: dict[str, set[str]] = {}


def command(role: Role | None = None, *, once: bool = False) -> Callable[[_Function], _Function]:
    """The function's name is the command's, and its keyword parameters are checked by type.

    `once` is for a command that a late second copy of would do harm.
    """

    def register(function: _Function) -> _Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields: list[Any] = [
            (each.name, each.annotation, *([] if each.default is each.empty else [each.default]))
            for each in parameters
        ]
        params = None
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            params = msgspec.defstruct("params", fields, kw_only=True, forbid_unknown_fields=True)
        _commands[function.__name__] = _Known(function, params, role, once)
        return function

    return register


async def accept(core: Core, sender: str, request: Command) -> None:
    """A command leaves the outbox before it runs. If it is cut short, its sender repeats it."""
    known = _commands.get(request.name)
    if known is None:
        raise ReachError("not_found", f"There is no command {request.name!r}.")
    if known.role and not core.rules.grants.has_role(sender, known.role):
        raise ReachError("denied", f"`{request.name}` needs the `{known.role}` role.")
    params = request.params
    try:
        if known.params:
            params = msgspec.structs.asdict(msgspec.convert(params, known.params))
    except msgspec.ValidationError as error:
        raise ReachError("invalid", f"{request.name}: {error}") from error
    running = _open.setdefault(sender, set())
    if len(running) >= _MAX_OPEN:
        raise ReachError("unavailable", f"{sender} has {_MAX_OPEN} commands open.")
    if request.id not in running:
        running.add(request.id)
        task = core.spawn(_run(Caller(core, sender, request.delivery), request, known, params))
        task.add_done_callback(lambda _: running.discard(request.id))
        if not known.once:
            core.interruptible.add(task)


async def _run(caller: Caller, request: Command, known: _Known, params: dict[str, Any]) -> None:
    core, id = caller.core, f"{caller.name} {request.id}"
    earlier = known.once and await core.ledger.run("claim_command", {"id": id})
    if earlier == "running":  # that gateway will answer, or else the sender asks again
        return
    if earlier is not False:
        lost = Failure("unknown", "The command was begun before. Look at what came of it.")
        value, failure = msgspec.json.decode(
            earlier or values.text((None, lost)), type=tuple[Any, Failure | None]
        )
        answer(core, caller.name, request, value, ReachError.of(failure) if failure else None)
        return
    value, error = None, None
    try:
        value = await known.function(caller, **params)
    except ReachError as raised:
        error = raised
    except Exception:
        fault = ReachError("failed", "The gateway met a fault of its own; see its log.")
        answer(core, caller.name, request, error=fault)
        raise
    if known.once:
        outcome = values.text((value, error and error.failure))
        await core.ledger.run("record_command", {"id": id, "answer": outcome})
    if error and error.code == "denied":
        await refuse(core, caller.name, request, error)  # so that the audit trail has it
    else:
        answer(core, caller.name, request, value, error)
