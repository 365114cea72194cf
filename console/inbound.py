"""Signed webhooks, each of which begins a trace as the user that reach.yaml names."""

import hashlib
import logging

from fastapi import APIRouter, Request, Response

from reachbus.adapters.channels.webhook import verify
from reachbus.agents.encoding import encode
from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_BODY
from reachbus.bus.requests import Send
from reachbus.config.site import resolve
from reachbus.console.access import access_of
from reachbus.console.exchange import Anonymous, Json, parse_json, read_body
from reachbus.console.pending import Pending

router = APIRouter()

_log = logging.getLogger("reachbus.console")


@router.post("/inbound/{name:path}")
async def receive(name: str, request: Request) -> Response:
    access, headers = access_of(request), dict(request.headers)
    body = await read_body(request, MAX_BODY)
    hook, id = (await access.config()).inbound.get(name), headers.get("webhook-id")
    try:
        secret = resolve(hook.secret, access.site.variables()) if hook else ""
        signed = verify(secret, headers, body)
    except ValueError as error:
        _log.warning("the secret of inbound.%s is unusable: %s", name, error)
        raise ReachError("unavailable", "This webhook is not set up; see the log.") from error
    if not (hook and id and signed):
        raise Anonymous("No webhook takes this signature, or its time is over 5 minutes off.")
    key = "inbound-" + hashlib.sha256(f"{name} {id}".encode()).hexdigest()
    message = Send(verb="publish", topic=hook.topic, body=encode(parse_json(body)), key=key)
    with Pending(await access.principals.link(hook.user), message) as pending:
        return Json({"trace_id": (await pending.wait(0)).trace_id}, 202)
