"""Real Chromium against a small shop. Each tool starts a browser, so tests share them."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from reachbus.adapters.faults import NotSent, Refused, Uncertain
from support.tools import Bench

ORDER = """<input id=sku><select id=size><option>S<option>L</select><input id=rush type=checkbox>
<input id=file type=file><button id=go>Order</button><p id=said></p><script>
go.onclick = async () => {
  const note = await file.files[0].text()
  const order = {sku: sku.value, size: size.value, rush: rush.checked, note}
  const reply = await fetch('/api/orders', {method: 'POST', body: JSON.stringify(order)})
  said.textContent = 'Thank you'
}</script>"""
PAGES = {
    "order": ORDER,
    "stock": """<h1> 库存 </h1><table><tr><th>SKU<th>Site<th>Sheet
        <tr><td>A0011<td rowspan=2>East<td><a href=/sheet/wrong.csv>get</a>
        <tr><td>A001<td><a href=/sheet/right.csv>get</a></table>""",
    "captcha": "<div class=g-recaptcha style='height: 80px'></div>Are you a person?",
    "waiting": "<title>Just a moment...</title>",
    "empty": "<p>Nothing here",
}


class Shop:
    def __init__(self, other=""):
        self.logins, self.orders, self.valid, self.other = 0, [], set(), other
        self.expire_on_order = False

    async def __call__(self, request):
        def html(text):
            return web.Response(text=text, content_type="text/html")

        name = request.path[1:]
        if name == "login" and request.method == "GET":
            return html("<form method=post><input name=password type=password><button>In</form>")
        if name == "login":
            assert (await request.post())["password"] == "hunter-{22}"
            self.logins += 1
            self.valid.add(token := f"session-token-{self.logins}")
            return web.Response(
                status=303, headers={"Location": "/stock", "Set-Cookie": f"s={token}"}
            )
        if name == "api/orders" and self.expire_on_order:
            self.expire_on_order, self.valid = False, set()
        if request.cookies.get("s") not in self.valid:
            api = name.startswith("api")
            return web.Response(status=401 if api else 302, headers={"Location": "/login"})
        if name == "api/orders":
            order = await request.json()
            if order["sku"] == "sold out":
                return web.json_response({"ok": False})
            self.orders.append(order)
            if order["sku"] == "crash":
                (chromium,) = own_browsers()
                os.kill(chromium, signal.SIGKILL)
            return web.json_response({"ok": True}, status=500 if order["sku"] == "boom" else 200)
        if name.startswith("sheet"):
            return web.Response(text=name, headers={"Content-Disposition": "attachment"})
        if name == "away":
            return web.Response(status=302, headers={"Location": self.other})
        if name == "embeds":
            socket = self.other.replace("http", "ws")
            return html(f"<script>new WebSocket('{socket}')</script><img src={self.other}><h1>Hi")
        return html(PAGES.get(name, ""))


def login(url):
    steps = [{"fill": "[name=password]", "value": "hunter-{22}"}, {"click": "button"}]
    return {"url": f"{url}/login", "steps": steps, "ready": "h1"}


def own_browsers():
    """The main Chromium processes below this one."""
    table = subprocess.check_output(["ps", "-eww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(None, 2) for line in table.splitlines()]
    family = {str(os.getpid())}
    for _ in range(4):
        family |= {pid for pid, parent, _ in rows if parent in family}
    main = "--remote-debugging-pipe"
    return [
        int(pid)
        for pid, _, args in rows
        if pid in family and main in args and "--type=" not in args
    ]


async def test_an_order_is_confirmed_by_the_network_and_placed_once(bench):
    url = await bench.serve(shop := Shop())
    steps = [
        {"fill": "#sku", "value": "{sku}"},
        {"select": "#size", "value": "L"},
        {"check": "#rush"},
        {"upload": "#file", "value": "{note}"},
        {"click": "#go"},
    ]
    confirm = {"path": "/api/orders", "success": "body.ok"}
    browser = {"url": f"{url}/order", "login": login(url), "steps": steps, "confirm": confirm}
    tool = await bench.tool(browser=browser, timeout=90)
    note = await bench.files.put("note.txt", b"ring twice")

    def order(sku):
        return bench.call(tool, {"sku": sku, "note": note})

    assert (tool.idempotent, tool.rate.count, tool.rate.jitter > 0) == (False, 1, True)
    assert await order("甲'\"") == {"response": {"ok": True}}
    assert shop.orders == [{"sku": "甲'\"", "size": "L", "rush": True, "note": "ring twice"}]

    with pytest.raises(Refused, match=r"ok.*false.*screenshot: file_"):  # the page says thank you
        await order("sold out")
    assert list(bench.files.files.values())[-1].data.startswith(b"\x89PNG")
    with pytest.raises(Uncertain, match="HTTP 500"):
        await order("boom")
    assert (shop.logins, len(shop.orders)) == (1, 2)

    shop.expire_on_order = True
    await order("expired at the click")
    assert (shop.logins, len(shop.orders)) == (2, 3)

    with pytest.raises(Uncertain):
        await order("crash")
    await order("after a crash")
    assert (shop.logins, len(shop.orders)) == (2, 5)
    await bench.toolbox.close()
    assert own_browsers() == []


async def test_reading_pages_on_allowed_hosts_only(bench):
    arrivals = []

    async def elsewhere(request):
        arrivals.append(request)
        return web.Response()

    url = await bench.serve(shop := Shop(await bench.serve(elsewhere)))
    extract = {"heads": {"texts": "h1"}}
    browser = {"url": url + "/{page}", "login": login(url), "extract": extract}
    tool = await bench.tool(browser=browser, timeout=90)
    assert tool.read_only
    assert await bench.call(tool, {"page": "embeds"}) == {"heads": ["Hi"]}
    with pytest.raises(Refused, match="not among this tool's `hosts`"):
        await bench.call(tool, {"page": "away"})
    assert arrivals == []
    for page in ("captcha", "waiting"):
        with pytest.raises(Refused, match=r"^challenge: .*ask a person"):
            await bench.call(tool, {"page": page})
    shop.valid.clear()
    assert await bench.call(tool, {"page": "stock"}) == {"heads": ["库存"]}
    assert shop.logins == 2

    async with Bench(bench.folder) as restarted:
        steps = [{"download": "a", "within": "tr", "has_text": "{sku}"}]
        extract = {"title": {"text": "h1"}, "rows": {"table": "table"}}
        browser |= {"steps": steps, "extract": extract}
        tool = await restarted.tool(browser=browser, timeout=90)
        result = await restarted.call(tool, {"page": "stock", "sku": "A001"})
        assert result["rows"] == [
            {"SKU": s, "Site": "East", "Sheet": "get"} for s in ("A0011", "A001")
        ]
        assert restarted.files.files[result["files"][0]["file"]].data == b"sheet/right.csv"
    assert shop.logins == 2


async def test_a_python_function_gets_the_page(bench):
    (bench.folder / "pages.py").write_text('''
async def read(page, selector: str, hurry: bool = False):
    """Read one element."""
    return await page.inner_text(selector, timeout=100 if hurry else 30_000)
''')

    async def site(request):
        return web.Response(text="<p>Hello", content_type="text/html")

    tool = await bench.tool(
        browser={"url": await bench.serve(site), "function": "pages.py:read"}, timeout=90
    )
    assert (tool.description, tool.parameters["required"]) == ("Read one element.", ["selector"])
    assert await bench.call(tool, {"selector": "p"}) == "Hello"
    with pytest.raises(Uncertain, match="screenshot"):
        await bench.call(tool, {"selector": "h1", "hurry": True})


async def test_a_form_without_confirm_and_a_login_that_fails(bench):
    posted = []

    async def site(request):
        posted.extend((await request.post()).values())
        page = "<form method=post action=/done><input name=q></form>"
        return web.Response(text="Saved" if posted else page, content_type="text/html")

    url = await bench.serve(site)
    steps = [{"fill": "input", "value": "{q}"}, {"press": "input", "value": "Enter"}]
    failing = {"url": url, "steps": steps[:1], "ready": "#never"}
    tool = await bench.tool(browser={"url": url, "steps": steps}, timeout=90)
    assert (await bench.call(tool, {"q": "a&b"}))["text"] == "Saved"
    assert posted == ["a&b"]
    tool = await bench.tool(
        browser={"url": url, "login_for": {"buyer": failing}, "step_timeout": 1}
    )
    with pytest.raises(NotSent, match=r"could not log in: .*screenshot"):
        await bench.call(tool)
    with pytest.raises(Refused, match="no login for clerk"):
        await bench.call(tool, agent="clerk")


async def test_one_call_leaves_nothing_for_the_next(bench):
    (bench.folder / "pages.py").write_text("""
import subprocess

async def look(page):
    await page.context.new_page()
    left = await page.evaluate("[document.cookie, localStorage.length]")
    await page.evaluate("document.cookie = 'a=1'; localStorage.a = 1")
    contexts = len(page.context.browser.contexts)
    return [left, contexts, subprocess.check_output("mktemp", text=True).strip()]
""")

    async def site(request):
        return web.Response(text="<p>Hello", content_type="text/html")

    browser = {"url": await bench.serve(site), "function": "pages.py:look"}
    tool, browsers = await bench.tool(browser=browser, timeout=90), []
    for _ in range(2):
        left, contexts, temporary = await bench.call(tool)
        assert (left, contexts, Path(temporary).exists()) == (["", 0], 1, False)
        browsers += own_browsers()
    assert browsers[0] == browsers[1]
