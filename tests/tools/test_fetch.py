"""Every name here is resolved by the test itself, and only ever to its own loopback servers."""

import socket
from ipaddress import ip_address

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from yarl import URL

from reachbus.adapters.faults import Refused
from reachbus.adapters.tools.hosts import Hosts, is_public
from reachbus.bus.errors import ReachError
from support.tools import Bench

PAGE = """<title>价目表</title><script>hidden()</script><h1>Prices</h1><p>A <b>bold</b>
claim &amp; a <a href="/more">link</a><table><tr><td>A001<td>3</table>"""


class Loopback(AbstractResolver):
    def __init__(self):
        self.asked = []

    async def resolve(self, host, port=0, family=socket.AF_INET):
        self.asked.append(host)
        return [{"host": "127.0.0.1", "port": port, "family": socket.AF_INET}]

    async def close(self):
        pass


@pytest.fixture
async def bench(tmp_path):
    async with Bench(tmp_path, resolver := Loopback()) as made:
        made.asked, made.arrivals = resolver.asked, []

        async def site(request):
            made.arrivals.append(request.host)
            if "to" in request.query:
                return web.Response(status=302, headers={"Location": request.query["to"]})
            if request.path == "/logo.png":
                return web.Response(body=b"\x89PNG", content_type="image/png")
            if request.path == "/guarded":
                return web.Response(status=403, headers={"cf-mitigated": "challenge"})
            return web.Response(text=PAGE, content_type="text/html")

        made.port, made.other = [URL(await made.serve(site)).port for _ in range(2)]
        yield made


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 192.0.0.9 "  # noqa: SIM905
    ":: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 "
    "2002:7f00:1:: ::7f00:1".split(),
)
def test_these_addresses_are_not_public(address):
    assert not is_public(ip_address(address))


async def test_every_address_of_a_name_must_pass():
    def giving(*addresses):
        async def look_up(host, port):
            return list(addresses)

        return look_up

    hosts, url = Hosts(["*"]), URL("http://a.test/")
    assert await hosts.checked(url, giving("9.9.9.9", "2620:fe::9")) == ["9.9.9.9", "2620:fe::9"]
    with pytest.raises(Refused, match="private"):
        await hosts.checked(url, giving("9.9.9.9", "10.0.0.1"))


def test_which_urls_a_list_covers():
    hosts = Hosts(["Docs.test", "*.shop.test", "api.test:8443", "例子.test", "[::1]"])
    covered = ["https://docs.test./a", "http://a.b.shop.test", "https://api.test:8443"]
    covered += ["http://例子.test", "http://[::1]:5"]
    others = ["http://docs.test.other.test", "http://myshop.test", "https://api.test"]
    others += ["ftp://docs.test", "http://docs.test@other.test", "http://me@docs.test", "/a"]
    assert [url for url in covered + others if hosts.lists(URL(url))] == covered


async def test_a_page_is_read_from_the_address_that_was_checked(bench):
    tool = await bench.tool(fetch={"hosts": ["docs.test"], "private": ["127.0.0.0/8"]})
    url = f"http://docs.test:{bench.port}/"
    page = await bench.call(tool, {"url": url})
    assert (page["title"], page["links"]) == ("价目表", [f"{url}more"])
    assert page["text"] == "Prices\nA bold claim & a link\nA001 | 3"
    assert (bench.asked, bench.arrivals) == (["docs.test"], [f"docs.test:{bench.port}"])
    picture = await bench.call(tool, {"url": f"{url}logo.png"})
    assert bench.files.files[picture["file"]].data == b"\x89PNG"
    with pytest.raises(Refused, match=r"^challenge"):
        await bench.call(tool, {"url": f"{url}guarded"})
    with pytest.raises(ReachError, match=r"invalid: url: .* docs\.test"):
        tool.prepare({"url": "http://other.test/"})


@pytest.mark.parametrize("host", ["docs.test", "127.0.0.1", "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_reached_neither_directly_nor_by_redirect(bench, host):
    tool = await bench.tool(fetch={"hosts": ["*", f"127.0.0.1:{bench.port}"]})
    inner = f"http://{host}:{bench.other}/"
    for url in (inner, str(URL(f"http://127.0.0.1:{bench.port}/") % {"to": inner})):
        with pytest.raises(Refused, match="private address"):
            await bench.call(tool, {"url": url})
    assert bench.arrivals == [f"127.0.0.1:{bench.port}"]


async def test_a_page_is_read_in_the_charset_that_it_declares(bench):
    async def site(request):
        page = '<meta http-equiv=Content-Type content="text/html; charset=gb2312"><p>陶喆的库存'
        return web.Response(body=page.encode("gbk"), headers={"Content-Type": "text/html"})

    url = await bench.serve(site)
    tool = await bench.tool(fetch={"hosts": [url[7:]]})
    assert (await bench.call(tool, {"url": url}))["text"] == "陶喆的库存"
