"""One of a user's handlers, and the type that it wants its body in."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, get_type_hints

import msgspec

from reachbus.agents.encoding import decoder
from reachbus.bus.errors import ReachError


class Handler:
    def __init__(self, function: Callable[..., Awaitable[Any]], concurrency: int) -> None:
        parameters = list(inspect.signature(function).parameters)
        if not inspect.iscoroutinefunction(function) or len(parameters) < 2:
            raise TypeError("A handler is written `async def handler(ctx, body)`.")
        if concurrency < 1:
            raise ValueError("`concurrency` is at least 1.")
        self.function = function
        self.concurrency = concurrency
        self._body = parameters[1]

    @cached_property
    def _decode(self) -> Callable[[msgspec.Raw], Any]:
        """Late, since an annotation may name a class that is defined further down."""
        return decoder(get_type_hints(self.function, include_extras=True).get(self._body, Any))

    def read(self, body: msgspec.Raw) -> Any:
        try:
            return self._decode(body)
        except msgspec.DecodeError as error:
            raise ReachError("invalid", f"The body does not fit its handler: {error}") from error
