"""CEL, for the conditions and mappings in reach.yaml. The library is slow to import."""

from functools import lru_cache
from typing import Any


class ExpressionError(ValueError):
    """An expression is malformed, or names a field that is not there."""


@lru_cache(maxsize=4096)
def _compile(source: str) -> Any:
    import cel

    return cel.compile(source)


def check_expression(source: str) -> str:
    try:
        _compile(source)
    except ValueError as error:
        raise ExpressionError(f"{source!r} is not a CEL expression: {error}") from error
    return source


def evaluate(source: str, variables: dict[str, Any]) -> Any:
    try:
        return _compile(source).execute(variables)
    except Exception as error:  # the library raises a different built-in type for each cause
        raise ExpressionError(f"cannot evaluate `{source}`: {error}") from error


def holds(source: str, variables: dict[str, Any]) -> bool:
    value = evaluate(source, variables)
    if not isinstance(value, bool):
        raise ExpressionError(f"`{source}` gave {type(value).__name__}, not true or false")
    return value
