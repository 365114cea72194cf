"""Templates, their headers, and the two static files."""

import asyncio
import contextlib
import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from reachbus.bus.errors import ReachError
from reachbus.console.access import Caller
from reachbus.console.exchange import STATUS, Anonymous
from reachbus.console.pages.filters import FILTERS, visible

_FOLDER = Path(__file__).parent
_TYPES = {"console.css": "text/css", "console.js": "text/javascript"}
_ASSETS = {name: (_FOLDER / "static" / name).read_bytes() for name in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# A link can choose among these, and so cannot put words of its own on a page.
_NOTICES = {
    "approve": "Your approval is recorded.",
    "reject": "You rejected it.",
    "decide": "Your decision is recorded.",
    "replay": "The message was sent again.",
    "discard": "The message was discarded.",
    "resolve": "The outcome is recorded.",
    "pause": "Paused. Its actions wait until you resume it.",
    "resume": "Resumed.",
    "cancel": "Whatever had not happened yet is called off.",
    "rollback": "Each effect whose tool has an undo is being undone. The others stand.",
    "logout": "You have logged out.",
}
_BADGE_SECONDS = 2

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    finalize=visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(FILTERS)
_templates.globals["release"] = hashlib.sha256(b"".join(_ASSETS.values())).hexdigest()[:12]

assets = APIRouter()


@assets.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        return Response(status_code=404)
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    return Response(_ASSETS[name], headers=headers, media_type=_TYPES[name])


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    caller: Caller | None = getattr(request.state, "caller", None)
    html = _templates.get_template(f"{template}.html").render(
        me=caller and caller.name,
        is_operator=caller and caller.has_role("operator"),
        sees_all=caller and caller.has_role("operator", "auditor"),
        csrf=getattr(request.state, "csrf", ""),
        path=request.scope["path"],
        notice=_NOTICES.get(request.query_params.get("done", "")),
        **{"badges": {}} | values,
    )
    return HTMLResponse(html, status, _HEADERS)


async def page(request: Request, template: str, /, **values: Any) -> Response:
    """With the counts in the navigation, unless only a live part is wanted."""
    badges = {} if "x-live" in request.headers else await _badges(request.state.caller)
    return render(request, template, badges=badges, **values)


async def _badges(caller: Caller) -> dict[str, int]:
    badges = {}
    with contextlib.suppress(ReachError, TimeoutError):
        async with asyncio.timeout(_BADGE_SECONDS):
            if caller.has_role("operator"):
                counts = await caller.command("counts")
                badges["/dead-letters"] = counts["dead_letters"] + counts["unknown"]
            if caller.name in caller.config.users:
                waiting = await caller.command("approvals", limit=100)
                badges["/approvals"] = sum(is_mine(each, caller.name) for each in waiting)
    return badges


def is_mine(approval: dict[str, Any], name: str) -> bool:
    return bool(approval["may_decide"]) and name not in approval["given"]


def redirect(to: str, /, **query: str) -> Response:
    return RedirectResponse(f"{to}?{urlencode(query)}" if query else to, 303, _HEADERS)


def error_page(request: Request, error: ReachError) -> Response:
    if not isinstance(error, Anonymous):
        return render(request, "error", STATUS[error.code], error=error)
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if request.method != "GET" or here == "/":
        return redirect("/login")
    return redirect("/login", next=here)
