"""Logging in by a one-time link or through an OIDC provider, and out again."""

import asyncio
import re
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from fastapi import APIRouter, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.console.access import access_of, ledger_patience
from reachbus.console.pages.rendering import redirect, render
from reachbus.console.pages.session import Cookie, Form

router = APIRouter()

_OWN_PATH = re.compile(r"/(?!/)[\w\-./?=&%+]{0,1000}", re.ASCII)
_LOGIN_SECONDS = 600


def _destination(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


def _login_page(request: Request, config: Config, problem: str = "") -> Response:
    has_oidc = config.console.oidc is not None
    return render(request, "login", 403 if problem else 200, oidc=has_oidc, problem=problem)


async def _open_session(request: Request, config: Config, name: str) -> Response:
    async with ledger_patience():
        secret, _ = await access_of(request).tokens.issue("session", name, config.console.session)
    wanted = Cookie.of("next", request, config)
    response = redirect(_destination(unquote(wanted.read(request))))
    wanted.write(response, "", 0)
    Cookie.of("session", request, config).write(response, secret, config.console.session)
    return response


@router.get("/login")
async def login(request: Request, next: str = "") -> Response:
    config = await access_of(request).config()
    response = _login_page(request, config)
    if next:
        wanted = quote(_destination(next), safe="")
        Cookie.of("next", request, config).write(response, wanted, _LOGIN_SECONDS)
    return response


@router.get("/login/link")
async def by_link(request: Request, code: str = "") -> Response:
    access = access_of(request)
    config = await access.config()
    async with ledger_patience():
        link = await access.tokens.use_up("login", code)
    if link is None:
        return _login_page(request, config, "That link was used already, or is too old.")
    return await _open_session(request, config, link.name)


async def _provider(request: Request, config: Config) -> Any:
    if config.console.oidc is None:
        raise ReachError("not_found", "reach.yaml has no `console.oidc`.")
    oidc = await asyncio.to_thread(import_module, "reachbus.console.pages.oidc")
    return oidc.Provider(config, access_of(request).site)


@router.get("/login/oidc")
async def to_provider(request: Request) -> Response:
    config = await access_of(request).config()
    url, attempt = await (await _provider(request, config)).begin()
    response = redirect(url)
    Cookie.of("attempt", request, config).write(response, quote(urlencode(attempt)), _LOGIN_SECONDS)
    return response


@router.get("/login/callback")
async def from_provider(request: Request) -> Response:
    config = await access_of(request).config()
    cookie, provider = Cookie.of("attempt", request, config), await _provider(request, config)
    try:
        attempt = dict(parse_qsl(unquote(cookie.read(request))))
        name = await provider.finish(attempt, request.query_params)
    except ReachError as error:
        return _login_page(request, config, error.message)
    response = await _open_session(request, config, name)
    cookie.write(response, "", 0)
    return response


@router.post("/logout")
async def logout(request: Request, _form: Form) -> Response:
    access = access_of(request)
    cookie = Cookie.of("session", request, await access.config())
    async with ledger_patience():
        await access.tokens.use_up("session", cookie.read(request))
    response = redirect("/login", done="logout")
    cookie.write(response, "", 0)
    return response
