import re
from pathlib import Path

from aiohttp import web

from reachbus.adapters.tools import definitions
from reachbus.config.document import Document
from support.tools import echo

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


async def test_a_kind_of_your_own(bench, monkeypatch):
    (bench.folder / "printer.py").write_text(example("tools.md", "python"))
    (info := bench.folder / "printer-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: printer\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reachbus.tools]\nprinter = printer:PrinterTool\n")
    monkeypatch.syspath_prepend(bench.folder)
    monkeypatch.setattr(definitions, "_entry_points", definitions._entry_points.__wrapped__)
    tool = await bench.tool(printer={"url": await bench.serve(echo)})
    assert (await bench.call(tool, {"copies": 2}))["body"] == '{"copies":2}'


async def test_python_functions(bench):
    (bench.folder / "pricing.py").write_text(example("local-tools.md", "python"))
    tools = Document(example("local-tools.md", "yaml").encode()).data["tools"]
    bench.configure(tools, PRINTER_KEY="printer-key")
    assert await bench.call("price.quote", {"sku": "A001", "quantity": 2}) == {"total": 6}
    label = await bench.call("label.print", {"text": "Fragile"})
    assert bench.files.files[label].data == b"Fragile, for alice"


async def test_a_browser_function(bench):
    async def site(request):
        return web.Response(text="<h1>Hello", content_type="text/html")

    (bench.folder / "pages.py").write_text(example("browser-tools.md", "python"))
    browser = {"url": await bench.serve(site), "function": "pages.py:heading"}
    assert await bench.call(await bench.tool(browser=browser, timeout=90)) == "Hello"
