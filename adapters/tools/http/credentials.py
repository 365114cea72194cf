"""What a login gave: how requests carry it, and how a reply says that it has expired."""

from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from reachbus.adapters.tools.http import styles
from reachbus.adapters.tools.http.exchange import Reply
from reachbus.adapters.tools.http.request import Request, add_header, with_query
from reachbus.adapters.tools.http.settings import Auth
from reachbus.config.expressions import ExpressionError, holds


@dataclass(slots=True)
class Credentials:
    auth: Auth
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    jar: aiohttp.CookieJar | None = None

    def sign(self, request: Request) -> Request:
        url, headers = request.url, request.headers.copy()
        for name, value in self.headers.items():
            if name == "Cookie":
                add_header(headers, name, value)
            else:
                headers[name] = value
        if self.jar is not None and self.auth.cookie:
            cookies = self.jar.filter_cookies(url)
            for name, morsel in cookies.items():
                add_header(headers, "Cookie", f"{name}={morsel.coded_value}")
            for header, name in self.auth.cookie.csrf.items():
                if name in cookies:
                    headers[header] = cookies[name].value
        if missing := [
            f"{styles.escaped(name)}={styles.escaped(value)}"
            for name, value in self.query.items()
            if name not in url.query
        ]:
            url = URL(with_query(str(url), missing), encoded=True)
        return Request(request.method, url, headers, request.data)

    def remember(self, reply: Reply) -> list[str]:
        """Keep the cookies that a reply sets. Returns those that look like secrets."""
        if self.jar is None:
            return []
        self.jar.update_cookies(reply.response.cookies, reply.url)
        return [morsel.value for morsel in self.jar if len(morsel.value) >= 16]

    @property
    def renewable(self) -> bool:
        return bool(self.auth.oauth2 or self.auth.token or self.auth.cookie)

    def are_refused(self, reply: Reply) -> bool:
        """Whether the reply says that the session is no longer good."""
        auth = self.auth
        if reply.status == 401:
            return True
        if reply.status == 403 and "invalid_token" in reply.response.headers.get(
            "WWW-Authenticate", ""
        ):
            return True
        if where := reply.location():
            pages = (auth.login_page, auth.cookie and (auth.cookie.page or auth.cookie.url))
            if where.path.rstrip("/") in [URL(page).path.rstrip("/") for page in pages if page]:
                return True
        # A server error may come after the effect, whatever it says about the session.
        if not auth.expired or reply.flaw or reply.status >= 500:
            return False
        try:
            return holds(auth.expired, reply.facts())
        except ExpressionError:  # most replies lack the field that it asks about
            return False
