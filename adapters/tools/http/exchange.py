"""One request and its reply, and what the reply's status proves."""

import asyncio
import math
import re
import string
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from reachbus.adapters.attempt import Attempt
from reachbus.adapters.faults import Fault, NotSent, Throttled, Uncertain
from reachbus.adapters.outbound import retry_after, transport_fault
from reachbus.adapters.tools.adapter import NoResult, Rejected, Setup, keep_file
from reachbus.adapters.tools.challenges import CHALLENGE, announces_challenge
from reachbus.adapters.tools.hosts import Hosts
from reachbus.adapters.tools.http.request import Request

MAX_REDIRECTS = 5
REDIRECTS = frozenset({301, 302, 303, 307, 308})
_META_CHARSET = re.compile(rb"""<meta[^>]*charset=["']?([\w-]+)""", re.IGNORECASE)
_CHINESE = ("gb2312", "gbk")
_decode = msgspec.json.Decoder().decode


@dataclass(slots=True)
class Reply:
    url: URL
    status: int
    response: aiohttp.ClientResponse
    data: bytes
    flaw: str | None = None  # why `data` is not the whole body

    def text(self) -> str:
        charset = (self.response.charset or self._declared_charset() or "utf-8-sig").lower()
        try:
            # On the web these labels stand for the larger set.
            return self.data.decode("gb18030" if charset in _CHINESE else charset, "replace")
        except LookupError:
            return self.data.decode(errors="replace")

    def _declared_charset(self) -> str | None:
        found = "html" in self.response.content_type and _META_CHARSET.search(self.data, 0, 1024)
        return found[1].decode() if found else None

    def is_binary(self, text: str) -> bool:
        """Whether this reading of the body as text has spoilt it."""
        kind = self.response.content_type
        textual = kind.startswith("text/") or kind.endswith(("json", "xml"))
        return not textual and ("\ufffd" in text or "\0" in text)

    def value(self) -> Any:
        """The reply's JSON, or else its text."""
        if self.flaw:
            raise NoResult(self.flaw)
        try:
            return _decode(self.data)
        except RecursionError:
            raise NoResult("the reply is nested too deeply") from None
        except ValueError:
            text = self.text().removeprefix("\ufeff")
        try:
            return _decode(text)  # JSON in another charset, or behind a byte-order mark
        except (ValueError, RecursionError):
            return text

    def facts(self) -> dict[str, Any]:
        """What an expression may ask about."""
        headers = {name.lower(): value for name, value in self.response.headers.items()}
        return {"status": self.status, "headers": headers, "body": self.value()}

    def link(self, text: str) -> URL:
        """An address that the reply gives. Its escapes are kept, since it may be signed."""
        return self.url.join(URL(quote(text, safe=string.punctuation), encoded=True))

    def location(self) -> URL | None:
        if self.status not in REDIRECTS or not (where := self.response.headers.get("Location")):
            return None
        try:
            return self.link(where)
        except ValueError:
            return None


class Courier:
    """Sends one tool's requests, each within the tool's timeout."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        # Connecting gives up first, so that a request that never left is known as such.
        self._connect = min(setup.spec.connect_timeout, setup.timeout * 0.9)
        self._timeout = aiohttp.ClientTimeout(
            total=setup.timeout, connect=self._connect, ceil_threshold=math.inf
        )
        self._request = setup.outbound.session.request

    async def send(self, request: Request, limit: int, tls_name: str | None = None) -> Reply:
        try:
            response = await self._request(
                request.method,
                request.url,
                headers=request.headers,
                data=request.data,
                allow_redirects=False,
                timeout=self._timeout,
                server_hostname=tls_name,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise transport_fault(error) from None
        content, flaw = response.content, None
        try:
            data = content.read_nowait()  # a small body arrives with its headers
            if not content.at_eof():
                gathered = bytearray(data)
                while len(gathered) <= limit and (chunk := await content.readany()):
                    gathered += chunk
                data = bytes(gathered)
            if len(data) > limit:
                flaw = f"the reply is larger than the limit of {limit:,} bytes"
        except (aiohttp.ClientError, TimeoutError) as error:
            raise transport_fault(error) from None
        finally:
            response.release()  # closes the connection if the body was not read to its end
        return Reply(request.url, response.status, response, data, flaw)

    async def visit(self, request: Request, limit: int, hosts: Hosts) -> Reply:
        """Send to an address that the tool's author did not write, if `hosts` allows it."""
        url = request.url
        try:
            async with asyncio.timeout(self._connect):
                addresses = await hosts.checked(url, self._setup.outbound.addresses)
        except TimeoutError:
            raise NotSent("the host's name was not resolved in time") from None
        headers = request.headers.copy()
        headers["Host"] = url.host_port_subcomponent or ""
        tls_name = url.raw_host if url.scheme == "https" else None
        fault = NotSent("the host has no address")
        for address in addresses[:4]:
            pinned = Request(request.method, url.with_host(address), headers, request.data)
            try:
                reply = await self.send(pinned, limit, tls_name)
            except NotSent as error:
                fault = error
            else:
                reply.url = url
                return reply
        raise fault

    def quote(self, reply: Reply) -> str:
        said = self._setup.secrets.excerpt(reply.text())
        return f"HTTP {reply.status}: {said}" if said else f"HTTP {reply.status}"

    def fault(self, reply: Reply) -> Fault:
        """For a reply that is neither a success nor a redirect that we follow."""
        status, message = reply.status, self.quote(reply)
        wait = retry_after(reply.response.headers.get("Retry-After"))
        if announces_challenge(reply.response.headers):
            return Rejected(CHALLENGE, status)
        if status == 429 or (status == 503 and wait is not None):
            return Throttled(message, wait)
        if status == 408:
            return NotSent(message)
        if 400 <= status < 500:
            return Rejected(message, status)
        return Uncertain(message, answered=True)

    async def save(self, reply: Reply, attempt: Attempt) -> dict[str, Any]:
        """Put the reply's body among the trace's files."""
        if reply.flaw:
            raise NoResult(reply.flaw)
        offered = reply.response.content_disposition
        name = (offered and offered.filename) or reply.url.name
        kept = await keep_file(name, reply.data, attempt, self._setup.secrets)
        return kept | {"content_type": reply.response.content_type}
