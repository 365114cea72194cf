import asyncio
import email
import gzip
import json
import socket
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbus.adapters.faults import NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.outbound import retry_after, transport_fault
from reachbus.adapters.tools.adapter import BadArgument, KeyInUse
from reachbus.adapters.tools.http.request import Template
from reachbus.adapters.tools.http.settings import HttpSettings
from reachbus.bus.errors import ReachError
from support.tools import echo


async def answering(bench, method="POST", http=None, spec=None, **response):
    async def handler(request):
        return web.Response(**response)

    section = {"method": method, "url": await bench.serve(handler), **(http or {})}
    return await bench.tool(http=section, **(spec or {}))


async def test_arguments_fill_the_url_and_the_rest_go_in_query_or_body(bench):
    url = await bench.serve(echo) + "/库存/{sku}?v=2"
    args = {"sku": "A 1?#", "on": True, "tags": ["a&b", "中"], "none": None, "range": {"v": 1}}
    tool = await bench.tool(http={"url": url})
    assert (tool.read_only, tool.idempotent, tool.keyed) == (True, True, False)
    assert (await bench.call(tool, args))["target"] == (
        "/%E5%BA%93%E5%AD%98/A%201%3F%23?v=2&on=true&tags=a%26b&tags=%E4%B8%AD&range%5Bv%5D=1"
    )
    tool = await bench.tool(http={"method": "put", "url": url})
    assert (tool.read_only, tool.idempotent) == (False, False)
    seen = await bench.call(tool, args)
    assert json.loads(seen["body"]) == {k: v for k, v in args.items() if k != "sku"}
    assert "traceparent" not in seen["headers"]


@pytest.mark.parametrize(
    "args",
    [
        {},
        *({"id": value} for value in ("", ".", "..", "..;x", "a/b", "..\\x", None)),
        {"id": 1, "tenant": "other"},
        {"id": 1, "Tenant[]": "other"},
        {"id": 1, "_method": "DELETE"},
        {"id": 1, "note": "a\r\nX: y"},
    ],
)
async def test_an_argument_cannot_leave_its_place(bench, args):
    places = {"note": {"to": "header", "name": "X-Note"}}
    tool = await bench.tool(
        http={"url": "http://127.0.0.1:1/a/{id}?tenant=us", "arguments": places}
    )
    with pytest.raises(ReachError, match="invalid"):
        tool.prepare(args)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text(st.sampled_from("a./\\%2eF?#&=@;: \n中")), st.text(max_size=8))
def test_any_text_arrives_whole_or_is_refused(first, second):
    template = Template(HttpSettings(url="http://localhost/a/{first}/b?q={second}"))
    try:
        url = urlsplit(template.address({"first": first, "second": second}))
    except BadArgument:
        assert not first or first.startswith(".") or {*first} & {*"/\\"}
        return
    assert (url.netloc, unquote(url.path).split("/")) == ("localhost", ["", "a", first, "b"])
    assert parse_qsl(url.query, keep_blank_values=True) == [("q", second)]


async def test_key_chain_and_callback_reach_targets_that_ask_for_them(bench):
    http = {"method": "POST", "url": await bench.serve(echo), "pass_trace": True}
    http |= {"idempotency_header": "Idempotency-Key", "callback_field": "hook"}
    tool = await bench.tool(http=http | {"callback_header": "X-Hook"})
    attempt = bench.attempt(callback_url="http://localhost/back")
    seen = await tool.act({"a": 1}, attempt)
    headers = seen["headers"]
    assert tool.keyed
    assert json.loads(seen["body"]) == {"a": 1, "hook": headers["x-hook"]}
    assert headers["traceparent"].startswith(f"00-{attempt.trace_id}-")
    assert (headers["reach-user"], headers["reach-chain"]) == ("alice", "analyst,buyer")
    assert headers["idempotency-key"] == attempt.key
    with pytest.raises(ReachError, match="hook: the tool sets this"):
        tool.prepare({"hook": "http://localhost/mine"})


@pytest.mark.parametrize(
    ("status", "headers", "fault"),
    [
        (400, {}, Refused),
        (401, {}, Refused),
        (409, {}, Refused),
        (408, {}, NotSent),
        (429, {}, Throttled),
        (503, {"Retry-After": "7"}, Throttled),
        (503, {}, Uncertain),
        (500, {}, Uncertain),
        (301, {"Location": "/moved"}, Uncertain),
        (302, {"Location": "/login"}, Uncertain),
        (303, {"Location": "http://127.0.0.1:1/"}, Uncertain),
        (307, {"Location": "http://127.0.0.1:1/"}, Uncertain),
    ],
)
async def test_what_a_status_proves_about_a_write(bench, status, headers, fault):
    tool = await answering(bench, status=status, headers=headers, text="why\x1b[0m")
    with pytest.raises(fault) as caught:
        await bench.call(tool)
    assert "\x1b" not in str(caught.value)
    if fault is Refused:
        assert (caught.value.status, str(caught.value)) == (status, f"HTTP {status}: why [0m")
    if fault is Throttled:
        assert caught.value.retry_after == (7 if headers else None)


async def test_409_to_our_key_is_marked_for_the_gateway(bench):
    tool = await answering(bench, http={"idempotency_header": "Idempotency-Key"}, status=409)
    with pytest.raises(KeyInUse):
        await bench.call(tool)


def test_retry_after_takes_seconds_dates_and_junk():
    assert [retry_after(text) for text in ("2.5", "-1", "1e9", "nan", "soon", None)] == [
        *(2.5, 0, 3600, None, None, None)
    ]
    assert 50 < retry_after(formatdate(time.time() + 100, usegmt=True)) <= 100


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_dropped_request_is_uncertain_and_never_sent_again(bench, method):
    arrivals = []

    async def drop(request):
        arrivals.append(request.method)
        request.transport.abort()
        return web.Response()

    url = await bench.serve(drop) + "/path-secret"
    with pytest.raises(Uncertain) as caught:
        await bench.call(await bench.tool(http={"method": method, "url": url}))
    async with bench.outbound.client() as client:
        with pytest.raises(httpx.TransportError) as through_httpx:
            await client.request(method, url)
    assert isinstance(transport_fault(through_httpx.value), Uncertain)
    assert arrivals == [method, method]
    assert "path-secret" not in str(caught.value)


async def test_a_refused_connection_was_not_sent(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        with pytest.raises(NotSent, match="Connection refused"):
            await bench.call(await bench.tool(http={"method": "POST", "url": url}))
        async with bench.outbound.client() as client:
            with pytest.raises(httpx.TransportError) as caught:
                await client.post(url)
    assert isinstance(transport_fault(caught.value), NotSent)


async def test_a_reply_that_trickles_meets_the_timeout(bench):
    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(600):
            await response.write(b" ")
            await asyncio.sleep(0.05)

    tool = await bench.tool(http={"method": "POST", "url": await bench.serve(trickle)}, timeout=0.5)
    with pytest.raises(Uncertain, match="in time"):
        await bench.call(tool)


async def test_cookies_and_proxy_variables_are_ignored(bench, monkeypatch):
    async def handler(request):
        response = await echo(request)
        response.set_cookie("who", "alice")
        return response

    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    url = (await bench.serve(handler)).replace("127.0.0.1", "localhost")
    tool = await bench.tool(http={"url": url})
    await bench.call(tool)
    assert "cookie" not in (await bench.call(tool))["headers"]


@pytest.mark.parametrize(
    ("body", "kind", "result"),
    [
        (b'\xef\xbb\xbf{"a": 1}\r\n', "application/json", {"a": 1}),
        ('{"a": "中"}'.encode("gbk"), "application/json; charset=gbk", {"a": "中"}),
        (b"plain", "text/plain; charset=nonsense", "plain"),
        (b"", "text/plain", ""),
    ],
)
async def test_the_result_is_the_json_or_else_the_text(bench, body, kind, result):
    assert (
        await bench.call(await answering(bench, body=body, headers={"Content-Type": kind}))
        == result
    )


@pytest.mark.parametrize(
    ("response", "spec"),
    [
        ({"body": gzip.compress(bytes(20 << 20)), "headers": {"Content-Encoding": "gzip"}}, {}),
        ({"text": "x" * (2 << 20)}, {}),
        ({"text": "[" * 100 + "]" * 100}, {}),
        ({"text": "[" * 100_000}, {}),
        ({"text": "1"}, {"pick": "length(@)"}),
    ],
)
async def test_a_write_succeeds_even_if_its_result_is_unusable(bench, response, spec):
    assert "result_omitted" in await bench.call(await answering(bench, spec=spec, **response))
    with pytest.raises(Refused):
        await bench.call(await answering(bench, "GET", spec=spec, **response))


async def test_pick_brings_a_large_reply_within_the_limit(bench):
    text = json.dumps({"id": 7, "padding": "x" * (2 << 20)})
    assert await bench.call(await answering(bench, spec={"pick": "id"}, text=text)) == 7


async def test_success_can_be_judged_by_the_body(bench):
    http = {"success": "body.errcode == 0"}
    assert await bench.call(await answering(bench, http=http, text='{"errcode": 0}')) == {
        "errcode": 0
    }
    with pytest.raises(Refused, match="40001"):
        await bench.call(await answering(bench, http=http, text='{"errcode": 40001}'))
    with pytest.raises(Uncertain, match="cannot evaluate"):
        await bench.call(await answering(bench, http=http, text="<html>"))


async def test_echoed_secrets_are_hidden_but_the_address_is_not(bench):
    async def handler(request):
        seen = {"link": str(request.url), request.headers["X-Word"]: request.query["key"]}
        return web.json_response(seen, status=int(request.query["status"]))

    base = await bench.serve(handler)
    http = {"url": "${BASE}/a?key=${KEY}", "headers": {"X-Word": "${WORD}"}}
    variables = {"BASE": base, "KEY": "k3y-k3y-k3y", "WORD": 'pa"ss/wörd'}
    tool = await bench.tool(variables, http=http)
    assert await bench.call(tool, {"status": 200}) == {
        "link": f"{base}/a?key=[secret]&status=200",
        "[secret]": "[secret]",
    }
    with pytest.raises(Refused) as caught:
        await bench.call(tool, {"status": 403})
    assert str(caught.value).count("[secret]") == 3


async def test_form_multipart_file_and_whole_bodies(bench):
    url = await bench.serve(echo)
    file = await bench.files.put('报价 "1".csv', b"a,b")

    async def sent(args, **http):
        seen = await bench.call(await bench.tool(http={"method": "POST", "url": url, **http}), args)
        return seen["headers"]["content-type"], seen["body"]

    assert await sent({"a": "b c", "m": {"k": [1]}}, body="form") == (
        "application/x-www-form-urlencoded",
        "a=b%20c&m%5Bk%5D%5B0%5D=1",
    )
    assert await sent({"f": file}, body="file", body_from="f") == ("text/csv", "a,b")
    assert await sent({"rows": []}, body_from="rows") == ("application/json", "[]")
    kind, body = await sent({"f": file, "n": 1}, body="multipart", files=["f"])
    parts = email.message_from_string(f"Content-Type: {kind}\n\n{body}").get_payload()
    assert [(part.get_filename(), part.get_payload()) for part in parts] == [
        ("报价 %221%22.csv", "a,b"),
        (None, "1"),
    ]
    with pytest.raises(Refused, match="no such file"):
        await sent({"f": "notes.txt"}, body="file", body_from="f")


async def listing(request):
    given = await request.json() if request.can_read_body else request.query
    start = int(given.get("at", 0)) + 2 * (int(given.get("page", 1)) - 1)
    more = start + 2 if start + 2 < 5 else None
    body = {
        "data": list(range(5))[start : start + 2],
        "cursor": more,
        "next": more and f"?at={more}",
    }
    return web.json_response(body, headers={"Link": f'</?at={more}>; rel="next"'} if more else {})


@pytest.mark.parametrize(
    ("method", "pages"),
    [
        ("GET", {}),
        ("GET", {"next": "next"}),
        ("GET", {"cursor": "cursor", "parameter": "at"}),
        ("POST", {"cursor": "cursor", "parameter": "at"}),
        ("GET", {"page": "page"}),
        ("GET", {"offset": "at"}),
    ],
)
async def test_pages_are_gathered_and_a_cut_is_admitted(bench, method, pages):
    http = {"method": method, "url": await bench.serve(listing)}
    tool = await bench.tool(http=http | {"pages": {"items": "data", **pages}})
    assert await bench.call(tool) == {"items": [0, 1, 2, 3, 4], "complete": True}
    tool = await bench.tool(http=http | {"pages": {"items": "data", "limit": 2, **pages}})
    assert await bench.call(tool) == {"items": [0, 1, 2, 3], "complete": False}


@pytest.mark.parametrize(("path", "download"), [("/redirect", True), ("/link", "url")])
async def test_downloads_come_only_from_listed_hosts_and_carry_no_credentials(
    bench, path, download
):
    arrivals = []

    async def storage(request):
        arrivals.append(request.headers)
        disposition = 'attachment; filename="../../report.pdf"'
        return web.Response(body=b"%PDF\xff", headers={"Content-Disposition": disposition})

    other = await bench.serve(storage)

    async def api(request):
        if request.path == "/link":
            return web.json_response({"url": other})
        return web.Response(status=302, headers={"Location": other})

    http = {"url": await bench.serve(api) + path, "download": download}
    http |= {"headers": {"X-Own": "1"}, "auth": {"bearer": "token-token"}}
    with pytest.raises(Refused, match="not among this tool's `hosts`"):
        await bench.call(await bench.tool(http=http))
    assert arrivals == []
    result = await bench.call(await bench.tool(http=http | {"hosts": [other[7:]]}))
    assert (result["name"], bench.files.files[result["file"]].data) == ("report.pdf", b"%PDF\xff")
    assert not {"X-Own", "Authorization"} & {*arrivals[0]}


async def test_a_signed_address_is_followed_as_it_was_written(bench):
    async def handler(request):
        if request.query:
            return await echo(request)
        return web.Response(status=302, headers={"Location": "/a%2Fb?sig=x%2F%2B%3D&n=a b"})

    seen = await bench.call(await bench.tool(http={"url": await bench.serve(handler)}))
    assert seen["target"] == "/a%2Fb?sig=x%2F%2B%3D&n=a%20b"


async def test_folders_and_plain_paths_in_variables_are_not_secrets(bench):
    url = await bench.serve(echo) + "/inventory-service-v2/Zx81kQw0PaLm39dTyu"
    http = {"url": "${URL}", "headers": {"X-Folder": "${FOLDER}"}}
    seen = await bench.call(await bench.tool({"URL": url, "FOLDER": bench.folder}, http=http))
    assert seen["target"] == "/inventory-service-v2/[secret]"
    assert seen["headers"]["x-folder"] == str(bench.folder)


async def test_a_short_token_in_a_variables_address_is_hidden(bench):
    address = f"{await bench.serve(echo)}/send?access_token=sh0rt-t0ken&view=monthly"
    tool = await bench.tool({"HOOK": address}, http={"url": "${HOOK}"})
    assert (await bench.call(tool))["target"] == "/send?access_token=[secret]&view=monthly"


async def test_a_reply_that_is_not_text_is_kept_whole_as_a_file(bench):
    async def handler(request):
        return web.Response(body=b"%PDF\xff\x00", content_type="application/pdf")

    result = await bench.call(await bench.tool(http={"url": await bench.serve(handler)}))
    assert bench.files.files[result["file"]].data == b"%PDF\xff\x00"
