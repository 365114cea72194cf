"""A declared HTTP request as a tool."""

from collections.abc import Hashable
from typing import Any

import jmespath
from multidict import CIMultiDict
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Fault, Refused, Uncertain
from reachbus.adapters.tools.adapter import (
    GENTLE,
    Adapter,
    Args,
    KeyInUse,
    NoResult,
    Rejected,
    Session,
    SessionExpired,
    Setup,
    actor,
)
from reachbus.adapters.tools.hosts import Hosts
from reachbus.adapters.tools.http import paging
from reachbus.adapters.tools.http.auth import log_in, secrets_of
from reachbus.adapters.tools.http.credentials import Credentials
from reachbus.adapters.tools.http.exchange import MAX_REDIRECTS, Courier, Reply
from reachbus.adapters.tools.http.request import Request, Template
from reachbus.adapters.tools.http.settings import Auth, Basic, HttpSettings
from reachbus.adapters.tools.secrets import header_secrets
from reachbus.bus.limits import MAX_FILE
from reachbus.config.expressions import ExpressionError, holds


class HttpTool(Adapter[HttpSettings]):
    Settings = HttpSettings
    default_timeout = 10
    times_itself = True

    def __init__(self, settings: HttpSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._template = Template(settings)
        self._origin = self._template.origin
        self._courier = Courier(setup)
        self._hosts = Hosts(settings.hosts, settings.private)
        self._limit = MAX_FILE if settings.download is True else int(settings.max_reply)
        self.read_only = self.idempotent = settings.method in ("GET", "HEAD")
        self._repeatable = self.idempotent if (own := setup.spec.idempotent) is None else own
        self.keyed = settings.idempotency_header is not None
        self.target = f"{self._origin.host}:{self._origin.port}"
        self.needs = self._template.needs
        auths = [auth for auth in (settings.auth, *settings.auth_for.values()) if auth]
        self._accounts = {id(auth): auth.model_dump_json() for auth in auths}
        self.rate = GENTLE if any(auth.cookie for auth in auths) else None
        url = URL(settings.url)
        setup.secrets.add(
            *(secret for auth in auths for secret in secrets_of(auth)),
            *header_secrets(settings.headers),
            *(
                secrets_of(Auth(basic=Basic(username=url.user, password=url.password or "")))
                if url.user
                else ()
            ),
        )

    def check(self, args: Args) -> None:
        self._template.check(args)

    def _auth(self, attempt: Attempt) -> Auth:
        if auth := self.settings.auth_for.get(actor(attempt), self.settings.auth):
            return auth
        raise Refused(f"the tool has no credentials for {actor(attempt)}; add them to `auth_for`")

    def account(self, attempt: Attempt) -> Hashable | None:
        return self._accounts[id(self._auth(attempt))] if self._accounts else None

    async def handshake(self, attempt: Attempt) -> Session:
        return await log_in(self._auth(attempt), self._courier, self.setup)

    async def act(self, args: Args, attempt: Attempt, session: Credentials | None) -> Any:
        settings = self.settings
        request = await self._template.build(args, attempt)
        if session is None:
            reply = await self._courier.send(request, self._limit)
            if settings.success or not 200 <= reply.status < 300:
                reply = await self._settle(request, reply, None)
        else:
            reply = await self._fetch(request, session)
        if not (settings.pages or settings.download):
            value = reply.value()
            if type(value) is str and reply.is_binary(value):
                return await self._courier.save(reply, attempt)
            return value
        try:
            return await self._collect(request, reply, attempt, session)
        except Fault as fault:
            if self._repeatable:
                raise
            raise NoResult(
                f"the request succeeded, but fetching its result failed: {fault}"
            ) from None

    async def _collect(
        self, request: Request, reply: Reply, attempt: Attempt, session: Credentials | None
    ) -> Any:
        pages, download = self.settings.pages, self.settings.download
        if pages:
            return await paging.gather(
                pages, request, reply, lambda page: self._fetch(page, session), self._limit
            )
        if isinstance(download, str):
            if not isinstance(link := jmespath.search(download, reply.value()), str):
                raise NoResult(f"the reply has no address at `{download}`")
            request = self._reading(reply.link(link))
            reply = await self._send(request, session, MAX_FILE)
            reply = await self._follow(request, reply, session, MAX_FILE)
            if not 200 <= reply.status < 300:
                raise self._courier.fault(reply)
        return await self._courier.save(reply, attempt)

    def _reading(self, url: URL) -> Request:
        return Request("GET", url, CIMultiDict(self.settings.headers))

    async def _fetch(self, request: Request, session: Credentials | None) -> Reply:
        return await self._settle(request, await self._send(request, session, self._limit), session)

    async def _send(self, request: Request, session: Credentials | None, limit: int) -> Reply:
        """Credentials and the tool's own headers go to its own origin only."""
        url, origin = request.url, self._origin
        if (url.scheme, url.raw_host, url.port) != (origin.scheme, origin.raw_host, origin.port):
            if origin.scheme == "https" and url.scheme != "https":
                raise Refused("the target points from https to an address without it")
            kept = [(k, v) for k, v in request.headers.items() if k.lower() == "content-type"]
            bare = Request(request.method, url, CIMultiDict(kept), request.data)
            return await self._courier.visit(bare, limit, self._hosts)
        if session is None:
            return await self._courier.send(request, limit)
        reply = await self._courier.send(session.sign(request), limit)
        self.setup.secrets.learn(session.remember(reply))
        if session.renewable and session.are_refused(reply):
            said = self._courier.quote(reply)
            raise SessionExpired(f"the target does not accept the session ({said})", reply.status)
        return reply

    async def _follow(
        self, request: Request, reply: Reply, session: Credentials | None, limit: int
    ) -> Reply:
        """Follow redirects. Once a write has been answered with one, no failure proves anything."""
        writing = not self._repeatable or request.method not in ("GET", "HEAD")
        acted = False
        for _ in range(MAX_REDIRECTS):
            if not (where := reply.location()):
                return reply
            if reply.status in (307, 308) or request.method in ("GET", "HEAD"):
                request = Request(request.method, where, request.headers, request.data)
                acted |= writing and reply.status not in (307, 308)
            elif reply.status == 303 or (reply.status == 302 and self.settings.success):
                request, acted = self._reading(where), True
            else:  # the page that it leads to would pass for success, even if the API has moved
                raise Uncertain(
                    f"HTTP {reply.status} to {where.path} does not say whether the request was "
                    "carried out; correct the tool's `url`, or give it `success`",
                    answered=True,
                )
            try:
                reply = await self._send(request, session, limit)
                if acted and reply.status >= 400:
                    raise self._courier.fault(reply)
            except Fault as fault:
                if not writing or (isinstance(fault, SessionExpired) and not acted):
                    raise
                message = f"the target answered with a redirect that we could not follow: {fault}"
                raise Uncertain(message, answered=True) from None
        if not reply.location():
            return reply
        message = f"more than {MAX_REDIRECTS} redirects"
        raise Uncertain(message, answered=True) if writing else Refused(message)

    async def _settle(self, request: Request, reply: Reply, session: Credentials | None) -> Reply:
        """The final reply if it is a success, or else the fault that it amounts to."""
        if 300 <= reply.status < 400:
            reply = await self._follow(request, reply, session, self._limit)
        if reply.status == 409 and self.keyed:
            raise KeyInUse(self._courier.quote(reply), 409)
        if not 200 <= reply.status < 300:
            raise self._courier.fault(reply)
        if success := self.settings.success:
            try:
                succeeded = holds(success, reply.facts())
            except (ExpressionError, NoResult) as error:
                said = self._courier.quote(reply)
                raise Uncertain(f"{error} ({said})", answered=True) from None
            if not succeeded:
                said = self._courier.quote(reply)
                raise Rejected(f"the reply does not meet `success` ({said})", reply.status)
        return reply
