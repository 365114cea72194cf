import csv
import io

import openpyxl
import pytest

from reachbus.adapters.faults import Refused
from reachbus.bus.errors import ReachError

TEXTS = ["=1+1", "+86", "-x", "@a", "\t=1", " =1", "007", "中文;=1", "a\nb", "<r><b></r>", "{=1}"]


@pytest.fixture(autouse=True)
def tools(bench):
    bench.configure({name: {"files": name} for name in ("list", "read", "write", "export")})


async def exported(bench, name, rows, **more):
    result = await bench.call("export", {"name": name, "rows": rows, **more})
    return bench.files.files[result["file"]].data


async def test_files_are_written_listed_and_read_in_pages(bench):
    await bench.call("write", {"name": "笔记.txt", "text": "old"})
    saved = await bench.call("write", {"name": "笔记.txt", "text": (text := "\x01中" * 100_000)})
    assert (await bench.call("list"))[-1] == {"file": saved["file"], "name": "笔记.txt"}
    first = await bench.call("read", {"file": "笔记.txt"})
    second = await bench.call("read", {"file": saved["file"], "offset": first["next"]})
    assert (first["text"] + second["text"], second["next"]) == (text, None)


async def test_a_file_as_people_save_it(bench):
    await bench.files.put("windows.txt", "\ufeff甲\r\n乙".encode())
    await bench.files.put("old.txt", "甲".encode("gbk"))
    assert (await bench.call("read", {"file": "windows.txt"}))["text"] == "甲\n乙"
    with pytest.raises(Refused, match="not UTF-8"):
        await bench.call("read", {"file": "old.txt"})


async def test_names_lead_nowhere_else(bench):
    (outside := bench.folder / "outside.txt").write_text("no")
    with pytest.raises(Refused, match="no such file"):
        await bench.call("read", {"file": str(outside)})
    for name in ("../a", "/a", "a\\b", ".env", "a\n"):
        with pytest.raises(ReachError, match="invalid: name"):
            await bench.call("write", {"name": name, "text": ""})


async def test_text_stays_text_in_xlsx(bench):
    data = await exported(bench, "t.xlsx", [TEXTS, [-1, 2.5, True, 10**18, None, {"a": 1}]])
    texts, others = openpyxl.load_workbook(io.BytesIO(data)).active.rows
    assert [(cell.value, cell.data_type) for cell in texts] == [(text, "s") for text in TEXTS]
    assert [cell.value for cell in others[:6]] == [-1, 2.5, True, str(10**18), None, '{"a":1}']
    with pytest.raises(Refused, match="32,767"):
        await exported(bench, "t.xlsx", [["x" * 40_000]])


async def test_no_csv_cell_is_a_formula(bench):
    data = await exported(bench, "t.csv", [{"=a": text} for text in TEXTS] + [{"n": -1}])
    assert data.startswith(b"\xef\xbb\xbf")
    head, *rows, last = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    assert (head, last) == (["'=a", "n"], ["", "-1"])
    assert [row[0] for row in rows] == [f"'{text}" for text in TEXTS[:6]] + TEXTS[6:]
