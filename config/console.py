"""The `console:` section."""

from typing import Annotated

from pydantic import Field

from reachbus.config.site import Site, resolve
from reachbus.config.units import Duration, Section

_VARIABLE = r"\$\{\w+\}"
_LOOPBACK = r"http://(127\.0\.0\.1|localhost)(:\d+)?(/\S*)?"


class Oidc(Section):
    issuer: Annotated[str, Field(pattern=rf"^(https://\S+|{_LOOPBACK}|{_VARIABLE})$")]
    client_id: str
    client_secret: str | None = Field(None, repr=False)
    claim: str = "email"  # the one that is compared with each user's `login`
    scopes: list[str] = Field(["email"])  # beside `openid`


class Console(Section):
    # Where people and other systems reach it, if that is not where it listens. It has no path.
    url: Annotated[str, Field(pattern=rf"^(https?://[^/\s?#@]+/?|{_VARIABLE})$")] | None = None
    oidc: Oidc | None = None
    session: Duration = 12 * 3600
    mcp_wait: Duration = 50  # many MCP clients give up on a call after 60 s

    def public_url(self, site: Site) -> str | None:
        if self.url is None:
            return site.console_url
        return str(resolve(self.url, site.variables() if "$" in self.url else {})).rstrip("/")
