"""The `http:` section of a tool."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from reachbus.adapters.tools.fields import HeaderName, HeaderValue, Query, Size, Text, WebAddress
from reachbus.adapters.tools.hosts import Host, Network
from reachbus.config.units import Duration, Expression, Section

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]
Style = Literal[
    "simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject", "json"
]


class Place(Section):
    """Where one argument goes. Styles mean what they mean in OpenAPI."""

    to: Literal["path", "query", "header", "cookie", "body"]
    name: str | None = None  # what the target calls it
    style: Style | None = None
    explode: bool | None = None
    slashes: bool = False  # a path argument may hold `/`, sent as %2F


class ApiKey(Section):
    value: HeaderValue
    header: HeaderName | None = None  # the default is X-API-Key
    query: str | None = None
    cookie: HeaderName | None = None


class Basic(Section):
    username: Text
    password: Text = ""


class OAuth2(Section):
    token_url: WebAddress
    client_id: Text
    client_secret: Text | None = None
    refresh_token: Text | None = None  # without one, the grant is client_credentials
    scope: str | None = None
    client_auth: Literal["basic", "body"] = "basic"
    extra: dict[str, Text] = {}  # more form fields, such as `audience`


class Login(Section):
    url: WebAddress
    method: Method = "POST"
    headers: dict[HeaderName, HeaderValue] = {}
    body: Literal["json", "form"] = "json"
    fields: dict[str, Text] = {}
    lifetime: Duration | None = None


class TokenLogin(Login):
    token: Query = "access_token"
    expires_in: Query = "expires_in"
    header: HeaderName = "Authorization"
    prefix: HeaderValue = "Bearer "
    query: str | None = None  # send it as this query parameter instead


class CookieLogin(Login):
    body: Literal["json", "form"] = "form"
    page: WebAddress | None = None  # read first, for its cookies and hidden fields
    csrf: dict[HeaderName, str] = {}  # header -> the cookie whose value it repeats


class Auth(Section):
    api_key: ApiKey | None = None
    bearer: HeaderValue | None = None
    basic: Basic | None = None
    oauth2: OAuth2 | None = None
    token: TokenLogin | None = None
    cookie: CookieLogin | None = None
    verify: WebAddress | None = None  # must answer 2xx with a new session
    login_page: str | None = None  # a redirect to this path means that the session has expired
    expired: Expression | None = None  # over status, headers and body; 401 always counts

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = ("api_key", "bearer", "basic", "oauth2", "token", "cookie")
        if sum(getattr(self, way) is not None for way in ways) != 1:
            raise ValueError(f"give exactly one of {', '.join(ways)}")
        return self


class Pages(Section):
    """With none of `next`, `cursor`, `page` and `offset`, the Link header leads on."""

    items: Query = "@"
    next: Query | None = None  # the next page's address
    cursor: Query | None = None  # its value goes in `parameter`
    parameter: str = "cursor"
    page: str | None = None  # the parameter that counts pages
    first: int = 1
    offset: str | None = None  # the parameter that counts items
    limit: int = Field(20, ge=1, le=1000)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.next, self.cursor, self.page, self.offset))) > 1:
            raise ValueError("give at most one of next, cursor, page and offset")
        return self


class HttpSettings(Section):
    method: Method = "GET"
    url: WebAddress
    headers: dict[HeaderName, HeaderValue] = {}
    idempotency_header: HeaderName | None = None
    quote_key: bool = False  # as the IETF draft has it; most targets take the key bare
    arguments: dict[str, Place] = {}
    body: Literal["json", "form", "multipart", "file", "text"] | None = None
    body_from: str | None = None  # the one argument that is the whole body
    content_type: HeaderValue | None = None
    files: list[str] = []  # multipart fields whose values are references to the trace's files
    auth: Auth | None = None
    auth_for: dict[str, Auth] = {}  # by the agent or user that acts
    hosts: list[Host] = []  # others than its own, for redirects and downloads
    private: list[Network] = []
    success: Expression | None = None  # over status, headers and body
    pages: Pages | None = None
    download: bool | Query = False  # the reply is the file, or this part of it is its address
    max_reply: Size = ByteSize(8 << 20)
    pass_trace: bool = False
    callback_field: str | None = None
    callback_header: HeaderName | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.body in ("file", "text") and not self.body_from:
            raise ValueError(f"`body: {self.body}` needs `body_from`, the argument that holds it")
        if self.files and self.body != "multipart":
            raise ValueError("`files` needs `body: multipart`")
        if self.pages and self.download:
            raise ValueError("a tool has either `pages` or `download`")
        if self.pages and self.idempotency_header:
            raise ValueError("one idempotency key cannot serve several `pages`")
        in_url = PLACEHOLDER.findall(self.url)
        for name, place in self.arguments.items():
            if place.to == "path" and (place.name or name) not in in_url:
                raise ValueError(f"the url has no {{{place.name or name}}} for the argument {name}")
        return self
