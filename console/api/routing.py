"""What the API's routes share: the token check, the body's limits, and common parameters."""

import secrets
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from reachbus.bus import requests
from reachbus.bus.errors import Code, ReachError
from reachbus.bus.limits import MAX_OUTBOX_MESSAGE
from reachbus.console.access import Caller, access_of
from reachbus.console.exchange import STATUS, Json, parse_json, read_body
from reachbus.console.pending import Pending

_MAX_JSON = 3 * MAX_OUTBOX_MESSAGE  # \u escapes make text longer here than on the bus
_MAX_SEQ = 1 << 53


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Cause(BaseModel):
    code: Code
    message: str
    trace_id: str | None = None
    action_id: str | None = None
    place: str | None = None


class Refusal(BaseModel):
    error: Cause
    key: str | None = Field(None, description="After `timeout`: repeat with this key to join it.")


class Outcome(BaseModel):
    result: Any
    trace_id: str | None
    action_id: str | None


class Waiting(BaseModel):
    waiting: str = Field(description="What the work waits for. It goes on.")
    trace_id: str
    action_id: str | None
    key: str | None = Field(description="Repeat the request with this `Idempotency-Key`.")


class _Parsed(Request):
    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._body = body
        self._json = parse_json(body) if body else None


class _Route(APIRoute):
    """FastAPI would read a body of any size, and before it looks at the token."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            request.state.caller = await access_of(request).bearer(request)
            if self.body_field:
                request = _Parsed(request, await read_body(request, _MAX_JSON))
            response = await handle(request)
            response.headers["Cache-Control"] = "no-store"
            return response

        return checked


def api_router(tag: str) -> APIRouter:
    refusal = {"model": Refusal, "description": "Refused or failed; `code` says which."}
    return APIRouter(
        tags=[tag],
        route_class=_Route,
        default_response_class=Json,
        dependencies=[Depends(HTTPBearer(description="From `reach token NAME`."))],
        responses={"4XX": refusal, "5XX": refusal},
    )


async def _caller(request: Request) -> Any:
    return request.state.caller


Asker = Annotated[Caller, Depends(_caller)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Seconds = Annotated[float, Field(gt=0, le=366 * 86400)]
Id = Annotated[str, Path(min_length=1, max_length=256)]
Text = Annotated[str | None, Query(max_length=256)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Seq = Annotated[int | None, Query(ge=0, lt=_MAX_SEQ)]
Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the outcome.")]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=256,
        description="A repeat with this key joins the first request, or gets its result.",
    ),
]

OUTCOMES: dict[int | str, dict[str, Any]] = {
    200: {"model": Outcome},
    202: {"model": Waiting, "description": "No outcome within `wait`."},
}


def own_key(given: str | None) -> str:
    """A caller who gave none can still come back for the outcome."""
    return given or secrets.token_hex(16)


async def perform(caller: Caller, request: requests.Request, wait: float) -> Response:
    with Pending(await caller.link(), request) as pending:
        try:
            result = await pending.wait(wait)
        except ReachError as error:
            if error.code != "timeout" or not request.key:
                raise
            return Json({"error": error.failure, "key": request.key}, STATUS["unknown"])
    ids = {"trace_id": result.trace_id, "action_id": result.action_id}
    if result.waiting:
        return Json({"waiting": result.waiting, **ids, "key": request.key}, 202)
    return Json({"result": result.value, **ids})
