"""The built-in ways to log in. Each gives the headers and query that later requests carry."""

import asyncio
import fcntl
import hashlib
import math
import time
from base64 import b64encode
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote_plus, urlencode

import aiohttp
import jmespath
import msgspec
from multidict import CIMultiDict
from yarl import URL

from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.adapter import Session, Setup
from reachbus.adapters.tools.fields import CONTROL
from reachbus.adapters.tools.http.credentials import Credentials
from reachbus.adapters.tools.http.exchange import MAX_REDIRECTS, Courier, Reply
from reachbus.adapters.tools.http.request import Request
from reachbus.adapters.tools.http.settings import Auth, CookieLogin, Login, OAuth2, TokenLogin
from reachbus.adapters.tools.saved import save_privately
from reachbus.adapters.tools.secrets import header_secrets

_LIMIT = 2 << 20


def secrets_of(auth: Auth) -> list[str]:
    """Those that are written into the section, whether or not through a variable."""
    found = [auth.bearer, auth.api_key and auth.api_key.value]
    if basic := auth.basic:
        found += [basic.password, _basic(basic.username, basic.password)]
    if oauth := auth.oauth2:
        found += [oauth.client_secret, oauth.refresh_token, _client_basic(oauth)]
    if login := auth.token or auth.cookie:
        found += [
            v for k, v in login.fields.items() if "pass" in k.lower() or "secret" in k.lower()
        ]
        found += header_secrets(login.headers)
    return [value for value in found if value]


async def log_in(auth: Auth, courier: Courier, setup: Setup) -> Session:
    credentials = Credentials(auth)
    session = Session(credentials)
    if key := auth.api_key:
        if key.query:
            credentials.query[key.query] = key.value
        elif key.cookie:
            credentials.headers["Cookie"] = f"{key.cookie}={key.value}"
        else:
            credentials.headers[key.header or "X-API-Key"] = key.value
    elif auth.bearer is not None:
        credentials.headers["Authorization"] = f"Bearer {auth.bearer}"
    elif basic := auth.basic:
        credentials.headers["Authorization"] = f"Basic {_basic(basic.username, basic.password)}"
    elif auth.oauth2:
        await _oauth2(auth.oauth2, session, courier, setup)
    elif auth.token:
        await _token(auth.token, session, courier)
    elif auth.cookie:
        await _cookie(auth.cookie, session, courier)
    setup.secrets.learn(session.secrets)
    if auth.verify:
        probe = credentials.sign(Request("GET", URL(auth.verify), CIMultiDict()))
        reply = await courier.send(probe, _LIMIT)
        if not 200 <= reply.status < 300 or credentials.are_refused(reply):
            raise Refused(f"the new session does not work at `verify` ({courier.quote(reply)})")
    return session


def _basic(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode()).decode()


def _client_basic(oauth: OAuth2) -> str:
    return _basic(quote_plus(oauth.client_id), quote_plus(oauth.client_secret or ""))  # RFC 6749


def _login_request(login: Login, more: dict[str, str] | None = None) -> Request:
    url, headers, fields = URL(login.url), CIMultiDict(login.headers), (more or {}) | login.fields
    if login.method == "GET":
        return Request("GET", url.update_query(fields), headers)
    if login.body == "json":
        headers.setdefault("Content-Type", "application/json")
        return Request(login.method, url, headers, msgspec.json.encode(fields))
    headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
    return Request(login.method, url, headers, urlencode(fields).encode())


async def _token(login: TokenLogin, session: Session, courier: Courier) -> Any:
    reply = await courier.send(_login_request(login), _LIMIT)
    if not 200 <= reply.status < 300:
        raise courier.fault(reply)
    body = reply.value()
    token = jmespath.search(login.token, body)
    if not token or not isinstance(token, str) or CONTROL.search(token):
        # The reply is not quoted: it may well hold the token under another name.
        has = f"; it has {', '.join(list(body)[:10])}" if isinstance(body, dict) else ""
        raise Refused(f"the reply has no token at `{login.token}`{has}")
    session.secrets.append(token)
    if login.query:
        session.value.query[login.query] = token
    else:
        session.value.headers[login.header] = login.prefix + token
    try:
        _expire(session, login.lifetime or float(jmespath.search(login.expires_in, body)))
    except (TypeError, ValueError):  # it does not say; a 401 will
        _expire(session, None)
    return body


def _expire(session: Session, lifetime: float | None) -> None:
    if lifetime and 0 < lifetime < math.inf:
        session.expires = time.monotonic() + lifetime - min(30, lifetime / 5)


async def _oauth2(oauth: OAuth2, session: Session, courier: Courier, setup: Setup) -> None:
    async def ask(**grant: str) -> Any:
        fields, headers = oauth.extra | grant, {"Accept": "application/json"}
        if oauth.scope:
            fields["scope"] = oauth.scope
        if oauth.client_secret and oauth.client_auth == "basic":
            headers["Authorization"] = f"Basic {_client_basic(oauth)}"
        else:
            fields["client_id"] = oauth.client_id
            fields |= {"client_secret": oauth.client_secret} if oauth.client_secret else {}
        login = TokenLogin(url=oauth.token_url, body="form", fields=fields, headers=headers)
        return await _token(login, session, courier)

    if not oauth.refresh_token:
        await ask(grant_type="client_credentials")
        return
    # A server may replace the refresh token at each use. The latest is kept on disk for the next
    # start, and the gateways of one host take turns with it.
    name = hashlib.sha256(f"{oauth.token_url} {oauth.refresh_token}".encode()).hexdigest()[:32]
    folder = setup.site.state / "sessions"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        async with asyncio.timeout(30):
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(0.05)
        saved = folder / f"{name}.token"
        current = saved.read_text() if saved.exists() else oauth.refresh_token
        setup.secrets.learn([current])  # servers quote a token that they refuse
        body = await ask(grant_type="refresh_token", refresh_token=current)
        if isinstance(following := body.get("refresh_token"), str) and following != current:
            session.secrets.append(following)
            save_privately(saved, following.encode())


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _LoginForm(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.hidden: dict[str, str] = {}
        self.asks_password = False
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        kind = (given.get("type") or "").lower() if tag == "input" else ""
        self.asks_password |= kind == "password"
        if kind == "hidden" and (name := given.get("name")):
            self.hidden[name] = given.get("value") or ""


async def _cookie(login: CookieLogin, session: Session, courier: Courier) -> None:
    credentials: Credentials = session.value
    credentials.jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # unsafe: IP hosts too

    async def browse(request: Request) -> Reply:
        for _ in range(MAX_REDIRECTS):
            reply = await courier.send(credentials.sign(request), _LIMIT)
            session.secrets = credentials.remember(reply)
            where = reply.location()
            if not where or not where.absolute or where.origin() != request.url.origin():
                break
            if reply.status in (307, 308):
                request = Request(request.method, where, request.headers, request.data)
            else:
                request = Request("GET", where, CIMultiDict())
        return reply

    hidden = {}
    if login.page:
        page = await browse(Request("GET", URL(login.page), CIMultiDict()))
        hidden = _LoginForm(page.text()).hidden
    reply = await browse(_login_request(login, hidden))
    at_login = reply.url.path in [URL(url).path for url in (login.url, login.page) if url]
    if reply.status >= 400 and at_login:
        raise courier.fault(reply)
    if not len(credentials.jar):
        raise Refused("the login set no cookie; check the name and the password")
    if at_login and _LoginForm(reply.text()).asks_password:
        raise Refused("the login form came back; check the name and the password")
    _expire(session, login.lifetime)
