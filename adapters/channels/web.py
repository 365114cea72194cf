"""One JSON request to a service, and the fault that its reply stands for."""

import json
import logging
from collections.abc import Collection, Mapping
from typing import Any

import aiohttp
import httpx
import msgspec

from reachbus.adapters.channels.adapter import Wiring
from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.outbound import retry_after, transport_fault

MAX_REPLY = 256 << 10  # bytes that are read
SHORTEST_WAIT = 0.2  # or `Retry-After: 0` would spend every retry in an instant

# At INFO, httpx logs each URL, and a webhook's URL is its credential.
logging.getLogger("httpx").setLevel(logging.WARNING)

encode = msgspec.json.encode


async def request(
    wiring: Wiring,
    url: str,
    body: bytes | dict[str, Any],
    headers: Mapping[str, str] | None = None,
    method: str = "POST",
) -> httpx.Response:
    """Redirects are not followed."""
    all_headers = httpx.Headers({"content-type": "application/json; charset=utf-8"})
    all_headers.update(headers)
    try:
        async with wiring.client.stream(
            method,
            url,
            content=body if isinstance(body, bytes) else encode(body),
            headers=all_headers,
            timeout=httpx.Timeout(wiring.timeout, connect=wiring.connect_timeout),
        ) as reply:
            content = bytearray()
            async for chunk in reply.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY:
                    break
    except httpx.InvalidURL:
        raise Refused("The channel's URL or token holds a character that no URL may.") from None
    except (httpx.HTTPError, aiohttp.ClientError, TimeoutError) as error:
        raise transport_fault(error) from None
    reply.headers.pop("content-encoding", None)  # already undone
    return httpx.Response(reply.status_code, headers=reply.headers, content=bytes(content))


def wait(reply: httpx.Response, hint: object = None) -> float | None:
    """Seconds to wait, by the service's own `hint` or else by Retry-After."""
    seconds = retry_after(str(hint))
    if seconds is None:
        seconds = retry_after(reply.headers.get("retry-after"))
    return None if seconds is None else max(seconds, SHORTEST_WAIT)


def expect_success(reply: httpx.Response, service: str) -> None:
    if reply.is_success:
        return
    status = reply.status_code
    reason = f"{service} answered HTTP {status}: {reply.text[:2000]}".removesuffix(": ")
    if status == 429 or (status == 503 and wait(reply) is not None):
        raise Throttled(reason, wait(reply))
    if status in (408, 425):
        raise NotSent(reason)
    # The service may have failed after the work was done. A bare 503 is no exception: proxies
    # answer so when they lose the connection to a service that already has the request.
    if status >= 500:
        raise Uncertain(reason, answered=True)
    raise Refused(reason)


def json_object(reply: httpx.Response) -> dict[str, Any]:
    """Empty if the reply is anything else."""
    try:
        value = json.loads(reply.content)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def answer(reply: httpx.Response, service: str, verdict: str) -> dict[str, Any]:
    """The JSON of a service that says in the field `verdict`, not by status, how it went."""
    expect_success(reply, service)
    if verdict not in (found := json_object(reply)):
        raise Uncertain(f"The reply has no `{verdict}`, so it is not {service}'s. Check the URL.")
    return found


def expect_errcode(reply: httpx.Response, service: str, throttled: Collection[int]) -> None:
    """DingTalk and WeCom answer alike, and neither says how long to wait."""
    found = answer(reply, service, "errcode")
    code = int(found["errcode"])
    reason = f"{service} answered {code}: {found.get('errmsg')}"
    if code in throttled:
        raise Throttled(reason, wait(reply))
    if code == -1:  # busy
        raise NotSent(reason)
    if code != 0:
        raise Refused(reason)
