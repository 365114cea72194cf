"""The verbs. Each request begins a trace."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from fastapi import Query, Request, Response
from pydantic import Field

from reachbus.agents import Client
from reachbus.agents.encoding import encode
from reachbus.bus import requests
from reachbus.bus.limits import MAX_FILE
from reachbus.bus.notification import Cell, Notification
from reachbus.console.api.routing import (
    OUTCOMES,
    Asker,
    Body,
    Id,
    Key,
    Name,
    Seconds,
    Wait,
    api_router,
    own_key,
    perform,
)
from reachbus.console.exchange import Json, read_body

router = api_router("verbs")

_WAIT = 60
_BYTES = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


class Call(Body):
    tool: Name
    args: dict[str, Any] = Field({})


class Start(Call):
    then: Name | None = Field(None, description="A topic that gets the outcome.")


class Proposal(Call):
    score: float = Field(0, allow_inf_nan=False)
    reason: str = Field("", max_length=4000)
    stance: Literal["for", "abstain", "veto"] = "for"


class Table(Body):
    columns: list[str]
    rows: list[list[Cell]]


class Notice(Body):
    channel: Name
    text: str
    title: str | None = None
    to: list[str] = Field([])
    files: list[str] = Field([])
    figures: dict[str, Cell] = Field({})
    table: Table | None = None
    links: dict[str, str] = Field({})
    priority: Literal["operation", "notification"] = "notification"
    fallback: Name | None = None
    receipt_within: Seconds | None = None
    result_of: Name | None = None


class Question(Body):
    question: str = Field(min_length=1, max_length=4000)
    approvers: list[Name] = Field(min_length=1, max_length=100)
    channel: Name | None = None
    expires: Seconds | None = None


class Message(Body):
    topic: Name
    body: Any = None
    deadline: Seconds | None = Field(None, description="When the whole trace is called off.")


class Ask(Message):
    to: Name | None = None


class Broadcast(Message):
    timeout: Seconds
    quorum: int | None = Field(None, ge=1, le=100_000)


def _call(mode: Any, body: Call, key: str | None) -> requests.Call:
    fields: dict[str, Any] = dict(body) | {"args": encode(body.args)}
    return requests.Call(mode=mode, key=own_key(key), **fields)


def _send(verb: Any, body: Message, key: str | None) -> requests.Send:
    fields: dict[str, Any] = dict(body) | {"body": encode(body.body)}
    return requests.Send(verb=verb, key=own_key(key), **fields)


@router.get("/me")
async def me(caller: Asker) -> Response:
    """The caller's name and roles, and the topics and channels that it may use."""
    return Json(await caller.command("grants"))


@router.get("/tools")
async def tools(caller: Asker) -> Response:
    """The `name`, `description` and `parameters` of each tool that the caller may use."""
    return Json(await caller.command("tools"))


@router.post("/call", responses=OUTCOMES)
async def call(caller: Asker, body: Call, key: Key = None, wait: Wait = _WAIT) -> Response:
    """Run a tool, waiting through approval, contest or long job."""
    return await perform(caller, _call("call", body, key), wait)


@router.post("/start", responses=OUTCOMES)
async def start(caller: Asker, body: Start, key: Key = None) -> Response:
    """Run a tool without waiting. Follow it by its `action_id`."""
    return await perform(caller, _call("start", body, key), _WAIT)


@router.post("/propose", responses=OUTCOMES)
async def propose(caller: Asker, body: Proposal, key: Key = None, wait: Wait = _WAIT) -> Response:
    """Enter the tool's contest. The result has `won`, `winner`, `reason` and `result`."""
    return await perform(caller, _call("propose", body, key), wait)


@router.post("/notify", responses=OUTCOMES)
async def notify(caller: Asker, body: Notice, key: Key = None, wait: Wait = _WAIT) -> Response:
    """Send to people or systems. The result is a receipt."""
    message = msgspec.convert(body.model_dump(exclude={"channel"}), Notification)
    request = requests.Notify(channel=body.channel, message=message, key=own_key(key))
    return await perform(caller, request, wait)


@router.post("/confirm", responses=OUTCOMES)
async def confirm(caller: Asker, body: Question, key: Key = None, wait: Wait = _WAIT) -> Response:
    """Ask a person. The result is true or false."""
    return await perform(caller, requests.Confirm(key=own_key(key), **dict(body)), wait)


@router.post("/publish", responses=OUTCOMES)
async def publish(caller: Asker, body: Message, key: Key = None) -> Response:
    """One copy to every subscribed agent."""
    return await perform(caller, _send("publish", body, key), _WAIT)


@router.post("/ask", responses=OUTCOMES)
async def ask(caller: Asker, body: Ask, key: Key = None, wait: Wait = _WAIT) -> Response:
    """Ask one agent. The result is its handler's value."""
    return await perform(caller, _send("ask", body, key), wait)


@router.post("/broadcast", responses=OUTCOMES)
async def broadcast(
    caller: Asker, body: Broadcast, key: Key = None, wait: Wait = _WAIT
) -> Response:
    """Ask every subscriber. The result has `replies`, `errors`, `missing` and `complete`."""
    return await perform(caller, _send("broadcast", body, key), wait)


@router.get("/actions/{id}/state", responses=OUTCOMES)
async def action_state(caller: Asker, id: Id) -> Response:
    """The state of one of the caller's actions."""
    return await perform(caller, requests.Job(action_id=id, do="status"), 0)


@router.get("/actions/{id}/result", responses=OUTCOMES)
async def action_result(caller: Asker, id: Id, wait: Wait = _WAIT) -> Response:
    """Its outcome. This waits through `unknown`, until an operator has resolved it."""
    return await perform(caller, requests.Job(action_id=id, do="wait"), wait)


@router.post("/actions/{id}/cancel", responses=OUTCOMES)
async def cancel_action(caller: Asker, id: Id) -> Response:
    """The result is false if it was too late."""
    return await perform(caller, requests.Job(action_id=id, do="cancel"), 0)


@router.post("/files", openapi_extra={"requestBody": _BYTES})
async def put_file(
    caller: Asker,
    request: Request,
    name: Annotated[str, Query(min_length=1, max_length=256)],
    key: Key = None,
) -> Response:
    """Upload the body. The `file` in the answer goes in any message or notification."""
    files = Client(await caller.link()).files
    return Json({"file": await files.put(name, await read_body(request, MAX_FILE), key=key)})


@router.get("/files/{id}", response_class=Response, responses={200: _BYTES})
async def get_file(caller: Asker, id: Id) -> Response:
    """Download a file of one of the caller's traces."""
    files = Client(await caller.link()).files
    disposition = f"attachment; filename*=UTF-8''{quote(await files.name(id), safe='')}"
    headers = {"Content-Disposition": disposition, "X-Content-Type-Options": "nosniff"}
    return Response(await files.get(id), headers=headers, media_type="application/octet-stream")
