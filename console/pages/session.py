"""The session cookie, and the check that a form came from one of our pages."""

import hmac
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, Request, Response

from reachbus.bus.errors import ReachError
from reachbus.bus.limits import MAX_BODY
from reachbus.config.model import Config
from reachbus.console.access import Caller, access_of
from reachbus.console.exchange import Anonymous, read_body


@dataclass(frozen=True)
class Cookie:
    name: str
    secure: bool

    @classmethod
    def of(cls, purpose: str, request: Request, config: Config) -> "Cookie":
        url = urlsplit(config.console.public_url(access_of(request).site) or "")
        secure = url.scheme == "https"
        # Browsers share cookies among a host's ports, and one host may run several consoles.
        return cls(f"{'__Host-' * secure}reach-{purpose}-{url.port or 0}", secure)

    def read(self, request: Request) -> str:
        return request.cookies.get(self.name, "")

    def write(self, response: Response, value: str, seconds: float) -> None:
        # Lax, so that a link on an approval card opens logged in.
        response.set_cookie(
            self.name, value, int(seconds), secure=self.secure, httponly=True, samesite="lax"
        )


async def _visitor(request: Request) -> Caller:
    access = access_of(request)
    secret = Cookie.of("session", request, await access.config()).read(request)
    caller = await access.identify("session", secret)
    if caller is None:
        raise Anonymous("Log in first.")
    request.state.caller = caller
    request.state.csrf = hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
    return caller


Visitor = Annotated[Caller, Depends(_visitor)]


async def _form(request: Request, _caller: Visitor) -> dict[str, str]:
    try:
        text = (await read_body(request, 3 * MAX_BODY)).decode()
        fields = dict(parse_qsl(text, max_num_fields=20, errors="strict"))
    except ValueError as error:
        raise ReachError("invalid", f"The form cannot be read: {error}") from error
    from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    given = fields.get("csrf", "").encode()
    if not (from_here and hmac.compare_digest(given, request.state.csrf.encode())):
        raise ReachError("denied", "This form is not from your session. Load its page again.")
    return fields


Form = Annotated[dict[str, str], Depends(_form)]
