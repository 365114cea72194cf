"""Turns arguments into a request. No argument can change the host or leave its place."""

import mimetypes
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from reachbus.adapters.attempt import Attempt, File
from reachbus.adapters.tools.adapter import Args, BadArgument, read_file, trace_headers
from reachbus.adapters.tools.fields import CONTROL, as_text
from reachbus.adapters.tools.http import styles
from reachbus.adapters.tools.http.settings import PLACEHOLDER, HttpSettings, Place

_encode = msgspec.json.Encoder().encode
_PATH, _QUERY, _BODY = Place(to="path"), Place(to="query"), Place(to="body")
_SEPARATOR = re.compile(r"[/\\]")
_URL_SYNTAX = "%/:?@!$&'()*+,;=~"
_CONTENT_TYPES = {
    "json": "application/json",
    "form": "application/x-www-form-urlencoded",
    "text": "text/plain; charset=utf-8",
}
# Web frameworks take this field as the request's real method.
_METHOD_OVERRIDE = "_method"


@dataclass(slots=True)
class Request:
    method: str
    url: URL
    headers: CIMultiDict[str]
    data: Any = None


class Template:
    """All that can be worked out before the arguments are known."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        parts = re.fullmatch(r"([^/]*//[^/?#]*)([^#]*)(#.*)?", settings.url, re.DOTALL)
        assert parts
        self._base = str(URL(parts[1]))
        self.origin = URL(parts[1]).origin()
        pieces = PLACEHOLDER.split(parts[2])
        self._literals = [quote(piece, safe=_URL_SYNTAX) for piece in pieces[::2]]
        self._url = URL(self._base + self._literals[0], encoded=True)

        renamed = {p.name or arg: arg for arg, p in settings.arguments.items() if p.to == "path"}
        self._slots: list[tuple[str, str, Place, bool]] = []
        for index, name in enumerate(pieces[1::2]):
            arg, in_path = renamed.get(name, name), "?" not in "".join(self._literals[: index + 1])
            self._slots.append((arg, name, settings.arguments.get(arg, _PATH), in_path))
        self.needs = tuple(dict.fromkeys(slot[0] for slot in self._slots))

        self._bodiless = settings.method in ("GET", "HEAD", "DELETE", "OPTIONS")
        to_body = not settings.body_from and (settings.body or not self._bodiless)
        self._rest = _BODY if to_body else _QUERY
        self._body = settings.body or "json"
        self._headers = CIMultiDict(settings.headers)
        self._content_type = (
            settings.content_type
            or self._headers.get("Content-Type")
            or _CONTENT_TYPES.get(self._body)
        )
        auths = [auth for auth in (settings.auth, *settings.auth_for.values()) if auth]
        in_query = [way.query for auth in auths for way in (auth.api_key, auth.token) if way]
        fixed = [*URL(f"http://host{parts[2]}").query, *in_query, settings.callback_field]
        self._fixed = {name.lower() for name in (*fixed, _METHOD_OVERRIDE) if name}
        # The usual write: every argument that is not in the path goes into a JSON body.
        self._plain = self._rest is _BODY and self._body == "json" and not settings.arguments

    def check(self, args: Args) -> None:
        if self._slots:
            self.address(args)
        if not self._plain:
            self._sort(args)
        elif (field := self._settings.callback_field) in args or _METHOD_OVERRIDE in args:
            raise BadArgument(field if field in args else _METHOD_OVERRIDE, "the tool sets this")

    def address(self, args: Args) -> str:
        url = self._base + self._literals[0]
        for (arg, name, place, in_path), literal in zip(
            self._slots, self._literals[1:], strict=True
        ):
            if (value := args.get(arg)) is None:
                raise BadArgument(arg, "the tool's address needs it (rule: required)")
            written = styles.inline(name, value, place, styles.escaped)
            if in_path and not written.isalnum():
                # Servers decode %2F before routing, and some cut a segment off at `;`.
                steps = _SEPARATOR.split(styles.inline(name, value, place, as_text))
                if len(steps) > 1 and not place.slashes:
                    raise BadArgument(arg, "it stands in a path, so it may not hold / or \\")
                if any(step in ("", ".") or step.partition(";")[0] == ".." for step in steps):
                    raise BadArgument(arg, "it stands in a path, so it may not be empty, . or ..")
            url += written + literal
        return url

    def _sort(self, args: Args) -> tuple[list[str], list[tuple[str, str]], Args]:
        """The query's parts, the headers and the body's fields."""
        query: list[str] = []
        headers: list[tuple[str, str]] = []
        fields: Args = {}
        for arg, value in args.items():
            if arg in self.needs or arg == self._settings.body_from:
                continue
            place = self._settings.arguments.get(arg, self._rest)
            name = place.name or arg
            if place is self._rest and self._is_taken(name):
                raise BadArgument(arg, "the tool sets this")
            if place.to == "body":
                fields[name] = value
            elif place.to == "query":
                for key, item in styles.pairs(name, value, place):
                    if key.lower() in self._fixed:
                        raise BadArgument(arg, f"the tool sets {key}")
                    query.append(f"{key}={item}")
            elif place.to == "cookie":
                headers += (("Cookie", f"{k}={v}") for k, v in styles.pairs(name, value, place))
            elif value is not None:
                if CONTROL.search(line := styles.inline(name, value, place, as_text)):
                    raise BadArgument(arg, "it goes in a header, so it must be one line of text")
                headers.append((name, line))
        self._check_body(args)
        return query, headers, fields

    def _is_taken(self, name: str) -> bool:
        """An unplaced argument may not pose as a fixed one, or as one that is sent renamed."""
        to = self._rest.to
        fixed = self._fixed if to == "query" else (self._settings.callback_field, _METHOD_OVERRIDE)
        renamed = (place.name for place in self._settings.arguments.values() if place.to == to)
        return name in fixed or name.partition("[")[0].lower() in fixed or name in renamed

    def _check_body(self, args: Args) -> None:
        if not (whole := self._settings.body_from):
            return
        if self._body in ("file", "text") and not isinstance(args.get(whole), str):
            wanted = "a file's reference" if self._body == "file" else "text"
            raise BadArgument(whole, f"it must be {wanted}")
        if self._body in ("form", "multipart") and not isinstance(args.get(whole, {}), dict):
            raise BadArgument(whole, "it must be an object")

    async def build(self, args: Args, attempt: Attempt) -> Request:
        settings, headers = self._settings, self._headers.copy()
        if settings.callback_field and attempt.callback_url:
            callback = {settings.callback_field: attempt.callback_url}
        else:
            callback = None
        if self._plain:
            url = URL(self.address(args), encoded=True) if self._slots else self._url
            body = {k: v for k, v in args.items() if k not in self.needs} if self._slots else args
            headers["Content-Type"] = self._content_type or ""
            data: Any = _encode(body | callback if callback else body)
        else:
            query, extra, fields = self._sort(args)
            whole = args.get(settings.body_from) if settings.body_from else fields
            if callback and isinstance(whole, dict) and (settings.body_from or self._rest is _BODY):
                whole = whole | callback
            elif callback:
                query += (f"{styles.escaped(k)}={styles.escaped(v)}" for k, v in callback.items())
            url = URL(with_query(self.address(args), query), encoded=True)
            for name, value in extra:
                add_header(headers, name, value)
            empty = whole is None or (not whole and self._bodiless)
            data = None if empty else await self._content(whole, headers, attempt)
        if settings.idempotency_header:
            key = f'"{attempt.key}"' if settings.quote_key else attempt.key
            headers[settings.idempotency_header] = key
        if settings.callback_header and attempt.callback_url:
            headers[settings.callback_header] = attempt.callback_url
        if settings.pass_trace:
            headers.update(trace_headers(attempt))
        return Request(settings.method, url, headers, data)

    async def _content(self, body: Any, headers: CIMultiDict[str], attempt: Attempt) -> Any:
        if self._body == "multipart":
            return await self._multipart(body, attempt)
        if self._body == "file":
            file = await read_file(body, attempt)
            headers["Content-Type"] = self._content_type or _media_type(file)
            return file.data
        headers["Content-Type"] = self._content_type or ""
        if self._body == "form":
            places = {p.name or a: p for a, p in self._settings.arguments.items() if p.to == "body"}
            each = (
                styles.pairs(name, item, places.get(name, _BODY)) for name, item in body.items()
            )
            return "&".join(f"{key}={item}" for pairs in each for key, item in pairs).encode()
        return body.encode() if self._body == "text" else _encode(body)

    async def _multipart(self, fields: Args, attempt: Attempt) -> aiohttp.MultipartWriter:
        form = aiohttp.MultipartWriter("form-data")
        for name, value in fields.items():
            for item in value if isinstance(value, list) else [value]:
                if item is None:
                    continue
                disposition = f'form-data; name="{_quoted(name)}"'
                if name in self._settings.files:
                    file = await read_file(item, attempt)
                    disposition += f'; filename="{_quoted(file.name)}"'
                    data, kind = file.data, _media_type(file)
                else:
                    data = as_text(item).encode()
                    kind = _CONTENT_TYPES["json" if isinstance(item, dict | list) else "text"]
                form.append(data, {"Content-Type": kind, "Content-Disposition": disposition})
        return form


def with_query(url: str, parts: list[str]) -> str:
    return f"{url}{'&' if '?' in url else '?'}{'&'.join(parts)}" if parts else url


def add_header(headers: CIMultiDict[str], name: str, value: str) -> None:
    """Cookies join those that are there. Any other header that the tool sets itself stands."""
    if name == "Cookie" and name in headers:
        headers[name] += f"; {value}"
    else:
        headers.setdefault(name, value)


def _media_type(file: File) -> str:
    return mimetypes.guess_type(file.name)[0] or "application/octet-stream"


def _quoted(name: str) -> str:
    """As browsers write names in a multipart form."""
    return re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"%{ord(match[0]):02X}", name)
