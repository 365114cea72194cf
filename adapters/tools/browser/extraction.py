"""Text and tables, read from a page."""

from typing import Any

from playwright.async_api import Page

from reachbus.adapters.tools.browser.settings import Extract

_CELLS = """table => [...table.rows].map(row => ({
    head: [...row.cells].every(cell => cell.tagName === 'TH'),
    cells: [...row.cells].map(c => [c.innerText.trim(), c.colSpan, c.rowSpan])}))"""


async def extract(page: Page, what: Extract) -> Any:
    found = page.locator(what.text or what.texts or what.table or "")
    if what.texts:
        return [text.strip() for text in await found.all_inner_texts()]
    if what.text:
        return (await found.first.inner_text()).strip()
    return _records(await found.first.evaluate(_CELLS))


def _records(rows: list[dict[str, Any]]) -> list[Any]:
    """Objects by the table's heading, or lists if it has none. A merged cell counts for each."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for y, row in enumerate(rows):
        x = 0
        for text, width, height in row["cells"]:
            while x in grid[y]:
                x += 1
            for line in grid[y : y + height if height else None]:
                line.update(dict.fromkeys(range(x, x + width), text))
    lines = [[line.get(x, "") for x in range(max(line, default=-1) + 1)] for line in grid]
    heads = next((y for y, row in enumerate(rows) if not row["head"]), len(rows))
    if not heads:
        return lines
    names: list[str] = []
    for x in range(max(map(len, lines))):
        name = " ".join(dict.fromkeys(filter(None, (line.get(x) for line in grid[:heads]))))
        names.append(name if name and name not in names else f"{name} {x + 1}".strip())
    return [dict(zip(names, line, strict=False)) for line in lines[heads:]]
