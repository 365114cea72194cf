"""Word from outside. The gateway has the secrets that vouch for it, so it is only passed on."""

import asyncio
import base64
import logging
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from reachbus.bus.subjects import OPERATOR
from reachbus.console.exchange import Json, read_body
from reachbus.console.principals import Principals

_MAX_BODY = 512 << 10  # it travels as base64, within one message
_AT_ONCE = 32  # so that strangers cannot use up the operator's open commands
_log = logging.getLogger("reachbus.console")


def routes(principals: Principals) -> list[Route]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def pass_on(request: Request, command: str, **params: str) -> Any:
        body = await read_body(request, _MAX_BODY)
        async with turns:
            return await principals.command(
                OPERATOR, command, headers=dict(request.headers), body=body, **params
            )

    async def job(request: Request) -> Response:
        id, source = request.path_params["id"], request.client.host if request.client else ""
        return Json({"accepted": await pass_on(request, "job_callback", id=id, source=source)})

    async def channel(request: Request) -> Response:
        name = request.path_params["name"]
        reply = await pass_on(request, "channel_callback", channel=name)
        if refused := reply.get("refused"):
            _log.info("a click on %s decided nothing: %s", name, refused)
        content = base64.b64decode(reply["body"])
        return Response(content, reply["status"], media_type=reply["content_type"])

    return [
        Route("/callbacks/jobs/{id}", job, methods=["POST"]),
        Route("/callbacks/channels/{name:path}", channel, methods=["POST"]),
    ]
