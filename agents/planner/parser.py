"""From a model's output to the moves that it asks for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from reachbus.agents.planner import loose_json
from reachbus.agents.planner.loose_json import ParseError

__all__ = ["ApprovalRequest", "ChannelMessage", "Move", "ParseError", "ToolCall", "parse"]

SEND_MESSAGE = "send_message"
REQUEST_APPROVAL = "request_approval"

_NAME_KEYS = ("tool", "name", "action", "function")
_ARGUMENT_KEYS = ("args", "arguments", "parameters", "input", "action_input")
_WRAPPER_KEYS = ("call", "tool_call", "tool_calls", "function")

Name = Annotated[str, Meta(min_length=1, max_length=256)]


class _Move(Struct, tag=True, tag_field="move", kw_only=True, forbid_unknown_fields=True):
    repairs: list[str] = []  # what was mended in its JSON


class ToolCall(_Move):
    tool: Name
    args: dict[str, Any]


class ChannelMessage(_Move):
    channel: Name
    text: Annotated[str, Meta(min_length=1)]
    title: str | None = None
    to: list[str] | str | None = None
    files: list[str] | None = None


class ApprovalRequest(_Move):
    question: Annotated[str, Meta(min_length=1, max_length=4000)]


Move = ToolCall | ChannelMessage | ApprovalRequest
NativeCall = tuple[str, str | Mapping[str, Any] | None]


def parse(text: str = "", calls: Iterable[NativeCall] = (), *, cut_off: bool = False) -> list[Move]:
    """The moves in a reply, or none if it is only prose. Raises `ParseError`.

    `calls` are the reply's native calls, as names and arguments; with any, `text` is not read.
    Set `cut_off` if the reply stopped at the token limit.
    """
    if cut_off:
        raise loose_json.cut_off()
    if moves := [_move(name, args, []) for name, args in calls]:
        return moves
    text = loose_json.without_thoughts(text)
    groups = [list(_moves_in(*found)) for found in loose_json.find_json(text)]
    groups = [group for group in groups if group]
    # In prose, one of two may be an example or a quotation.
    if len(groups) > max(text.count("<tool_call>"), 1):
        raise ParseError("The output has several separate calls. Give one, or one list of them.")
    return [move for group in groups for move in group]


def _moves_in(value: Any, repairs: list[str]) -> Iterator[Move]:
    if isinstance(value, list):
        moves = [list(_moves_in(item, repairs)) for item in value]
        if any(moves) and not all(moves):
            raise ParseError('Each call in a list is written {"tool": NAME, "args": {...}}.')
        yield from (move for each in moves for move in each)
    elif isinstance(value, dict):
        name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
        arguments = [value[key] for key in _ARGUMENT_KEYS if key in value]
        if name is not None and (len(arguments) == 1 or value.keys() == {"tool"}):
            yield _move(name, next(iter(arguments), None), repairs)
        elif isinstance(value.get("tool"), str):
            raise ParseError('A call is written {"tool": NAME, "args": {...}}.')
        elif value.keys() >= {"channel", "text"}:
            yield _move(SEND_MESSAGE, value, repairs)
        else:
            yield from _moves_in(
                next((value[k] for k in _WRAPPER_KEYS if k in value), None), repairs
            )


def _move(name: str, args: Any, repairs: list[str]) -> Move:
    if isinstance(args, str) and "".join(args.split()) not in ("", "{}"):
        found = list(loose_json.find_json(args))
        if len(found) != 1:
            raise ParseError(f"The arguments of {name[:256]} must be one JSON object.")
        args, repairs = found[0].value, [*repairs, *found[0].repairs]
    elif args is None or isinstance(args, str):
        args = {}
    if not isinstance(args, Mapping):
        raise ParseError(f"The arguments of {name[:256]} must be one JSON object.")
    try:
        if name == SEND_MESSAGE:
            return msgspec.convert({**args, "repairs": repairs}, ChannelMessage)
        if name == REQUEST_APPROVAL:
            return msgspec.convert({**args, "repairs": repairs}, ApprovalRequest)
        return msgspec.convert({"tool": name, "args": dict(args), "repairs": repairs}, ToolCall)
    except msgspec.ValidationError as error:
        raise ParseError(f"{name[:256]}: {error}") from None
