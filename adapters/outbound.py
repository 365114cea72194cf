"""The one connector for outbound HTTP, and what its failures mean for an action."""

import math
import os
import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp.abc import AbstractResolver

from reachbus.adapters.faults import NotSent, Uncertain

if TYPE_CHECKING:
    import httpx

# A request that crosses the server's idle close has an unknown outcome. The shortest common
# idle limit is 2 s (gunicorn), so we let go of a connection before that.
KEEP_ALIVE = 1.5
LONGEST_WAIT = 3600.0


class Outbound:
    """Create it inside the running loop. It keeps no cookies and ignores proxy variables."""

    def __init__(self, resolver: AbstractResolver | None = None) -> None:
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEP_ALIVE, resolver=self._resolver
        )
        self.session = self._new_session()

    def _new_session(self) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # aiohttp would send a GET, PUT or DELETE again after a dropped connection. Whether that
        # is safe is for the gateway to say, and there is no public switch.
        session._retry_connection = False
        return session

    def client(self, **options: Any) -> "httpx.AsyncClient":
        """An httpx client with these options. Closing it leaves the connector open."""
        import httpx
        from httpx_aiohttp import AiohttpTransport

        # The connector verifies TLS. A ready context spares the transport loading one of its own.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        transport = AiohttpTransport(verify=unused, client=self._new_session)
        options.setdefault("timeout", httpx.Timeout(10, connect=3))
        return httpx.AsyncClient(transport=transport, trust_env=False, **options)

    async def addresses(self, host: str, port: int) -> list[str]:
        found = await self._resolver.resolve(host, port, socket.AF_UNSPEC)
        return [entry["host"] for entry in found]

    async def close(self) -> None:
        await self.session.close()
        await self._connector.close()


def transport_fault(error: BaseException) -> NotSent | Uncertain:
    """What an aiohttp or httpx error proves. The message quotes no URL, which may hold a secret.

    httpx's own classes prove nothing here: its aiohttp transport reports a connection that was
    dropped after the request as `ConnectError`. So we look for the aiohttp error behind it.
    """
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, aiohttp.ClientError):
        cause = cause.__cause__
    match cause or error:
        case aiohttp.ConnectionTimeoutError():
            return NotSent("could not connect in time")
        case aiohttp.ClientConnectorDNSError():
            return NotSent("could not connect: the host's name was not found")
        case aiohttp.ClientConnectorCertificateError():
            return NotSent("could not connect: the server's TLS certificate is not trusted")
        case aiohttp.ClientSSLError():
            return NotSent("could not connect: the TLS handshake failed")
        case aiohttp.ClientConnectorError(errno=number):
            return NotSent(f"could not connect: {os.strerror(number) if number else 'no route'}")
        case aiohttp.InvalidURL() | aiohttp.NonHttpUrlClientError():
            return NotSent("the address is not a valid http or https URL")
        case TimeoutError():
            return Uncertain("the request was sent, and no full reply came in time")
        case other:
            return Uncertain(f"the exchange broke off before a full reply ({type(other).__name__})")


def retry_after(header: str | None) -> float | None:
    """Seconds to wait by a Retry-After header, at most an hour. None if it says nothing usable."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0.0), LONGEST_WAIT)
