"""Everything that needs the ledger or FastAPI: the API, the pages, MCP, metrics and webhooks."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from reachbus.bus.errors import Failure, ReachError
from reachbus.config.site import Site
from reachbus.console import inbound, metrics, pages
from reachbus.console.access import Access
from reachbus.console.api import steering, tasks, traces, verbs
from reachbus.console.exchange import Json, error_response
from reachbus.console.mcp.endpoint import Endpoint
from reachbus.console.principals import Principals
from reachbus.ledger.client import Ledger

_FOR_PROGRAMS = ("/api/", "/mcp", "/metrics", "/inbound/", "/callbacks/")


@contextlib.asynccontextmanager
async def running(site: Site, principals: Principals) -> AsyncIterator[ASGIApp]:
    app = FastAPI(
        title="Agent-Reach",
        summary="Act, inspect and steer as the principal of a bearer token.",
        version=version("reachbus"),
        docs_url=None,  # these two pages load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (ReachError, RequestValidationError, HTTPException), _refuse
        ),
    )
    for part in (verbs, tasks, steering, traces):
        app.include_router(part.router, prefix="/api")
    for router in (inbound.router, metrics.router, *pages.ROUTERS):
        app.include_router(router, include_in_schema=False)
    async with Ledger(site.redis) as ledger, contextlib.aclosing(Endpoint()) as mcp:
        app.state.access = Access(site, principals, ledger)
        app.router.routes.append(Route("/mcp", mcp))
        yield app


async def _refuse(request: Request, error: Any) -> Response:
    for_program = request.scope["path"].startswith(_FOR_PROGRAMS)
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        error = ReachError("invalid", "; ".join(faults[:5])[:2000])
    elif isinstance(error, HTTPException) and error.status_code == 404:
        error = ReachError("not_found", "There is nothing at this address.")
    elif isinstance(error, HTTPException):
        return Json({"error": Failure("invalid", error.detail)}, error.status_code, error.headers)
    return error_response(error) if for_program else pages.error_page(request, error)
