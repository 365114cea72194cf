"""What every HTTP route shares: reading a bounded body, and errors as JSON."""

import asyncio
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from reachbus.bus.errors import Code, ReachError
from reachbus.bus.limits import too_deep

_BODY_SECONDS = 60

# Clients and proxies repeat a request after a 5xx, so a verb that may have had an effect gets 4xx.
STATUS: dict[Code, int] = {
    "denied": 403,
    "rejected": 403,
    "not_found": 404,
    "conflict": 409,
    "cancelled": 409,
    "suppressed": 409,
    "lost": 409,
    "expired": 410,
    "too_large": 413,
    "invalid": 422,
    "failed": 424,
    "unknown": 424,
    "unavailable": 503,
    "timeout": 504,
}


class Anonymous(ReachError):
    """The request has no token or session that holds."""

    def __init__(self, message: str) -> None:
        super().__init__("denied", message)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def error_response(error: ReachError) -> Response:
    if isinstance(error, Anonymous):
        return Json({"error": error.failure}, 401, {"WWW-Authenticate": "Bearer"})
    return Json({"error": error.failure}, STATUS[error.code])


async def read_body(request: Request, limit: int) -> bytes:
    too_large = ReachError("too_large", f"This request's body may have {limit:,} bytes at most.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise ReachError("invalid", "The request's body did not arrive in full.") from None
    return bytes(body)


def parse_json(body: bytes) -> Any:
    """Strictly: `json.loads` takes NaN and half a character, which the bus cannot carry."""
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise ReachError("invalid", f"The body is not JSON in UTF-8: {error}") from error
