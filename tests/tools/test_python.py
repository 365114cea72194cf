import asyncio
import os
from pathlib import Path

import pytest

from reachbus.adapters.faults import Refused, Throttled, Uncertain
from reachbus.bus.errors import ReachError
from support.tools import eventually

SOURCE = '''
import datetime, os, subprocess, tempfile, time
from pathlib import Path
from pydantic import BaseModel, Field
from reachbus.adapters.tools.python import Refused, Throttled, ToolContext

class Line(BaseModel):
    sku: str
    count: int = 1

async def quote(lines: list[Line], day: datetime.date, json: int = Field(2, ge=1)) -> dict:
    """Price some lines."""
    print("this is not protocol")
    return {"total": sum(line.count for line in lines) * json, "day": day, "first": lines[0]}

def act(do: str, ctx: ToolContext):
    Path(ctx.key).write_text(str(os.getpid()))
    match do:
        case "refuse": raise Refused("no such customer")
        case "wait": raise Throttled("later", 5)
        case "raise": raise KeyError("boom")
        case "crash": os._exit(1)
        case "hang": time.sleep(600)
        case "child": return subprocess.check_output("mktemp", text=True).strip()
        case "name": return ctx.save_file(os.environ["OWN"] + ".txt", b"")
        case "odd": return object()
        case "who": return [os.getpid(), ctx.chain, dict(os.environ), tempfile.mkstemp()[1]]
    return ctx.save_file("loud.txt", ctx.read_file(do).data.upper())

def landed(do: str, ctx: ToolContext):
    return "it ran" if Path(ctx.key).exists() else None
'''


@pytest.fixture(autouse=True)
def source(bench):
    (bench.folder / "tools.py").write_text(SOURCE)


async def gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True


async def test_the_schema_comes_from_the_signature_and_follows_edits(bench):
    tool = await bench.tool(python="tools.py:quote")
    (listed,) = await bench.toolbox.describe(["t"])
    assert (listed["description"], listed["parameters"]["required"]) == (
        "Price some lines.",
        ["lines", "day"],
    )
    args = {"lines": [{"sku": "A", "count": "3"}], "day": "2027-01-02"}
    result = await bench.call(tool, args)
    assert result == {"total": 6, "day": "2027-01-02", "first": {"sku": "A", "count": 3}}
    with pytest.raises(ReachError, match=r"json: .*minimum"):
        tool.prepare(args | {"json": 0})
    with pytest.raises(Refused, match="day: "):
        await bench.call(tool, args | {"day": "Monday"})
    (bench.folder / "tools.py").write_text(SOURCE.replace("Field(2,", "Field(10,"))
    assert (await bench.call("t", args))["total"] == 30


async def test_a_function_runs_elsewhere_with_only_its_own_secrets(bench, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "other")
    python = {"function": "tools:act", "env": {"OWN": "${OWN}"}}
    tool = await bench.tool({"OWN": "own-secret"}, python=python)
    assert list(tool.parameters["properties"]) == ["do"]
    pid, chain, environment, temporary = await bench.call(tool, {"do": "who"})
    assert (pid != os.getpid(), chain) == (True, ["analyst", "buyer"])
    assert (environment["OWN"], environment.get("OTHER_TOKEN")) == ("[secret]", None)
    loud = await bench.call(tool, {"do": await bench.files.put("in.txt", b"quiet")})
    assert bench.files.files[loud].data == b"QUIET"
    assert not Path(temporary).exists()
    assert not Path(await bench.call(tool, {"do": "child"})).exists()
    assert bench.files.files[await bench.call(tool, {"do": "name"})].name == "[secret].txt"
    await bench.toolbox.close()
    assert await gone(pid)


async def test_each_ending_is_told_apart_and_the_tool_lives_on(bench):
    tool = await bench.tool(python={"function": "tools.py:act", "landed": "tools.py:landed"})
    for do, fault, said in [
        ("refuse", Refused, "no such customer"),
        ("wait", Throttled, "later"),
        ("raise", Uncertain, "KeyError: 'boom'"),
        ("crash", Uncertain, "died"),
    ]:
        with pytest.raises(fault, match=said):
            await tool.act({"do": do}, attempt := bench.attempt())
    assert await tool.query({"do": "crash"}, attempt) == ("it ran",)
    assert await tool.query({"do": "crash"}, bench.attempt()) is None
    assert "not JSON" in (await bench.call(tool, {"do": "odd"}))["result_omitted"]


async def test_a_function_that_overruns_is_killed_alone(bench):
    tool = await bench.tool(python="tools.py:act", timeout=1)
    hanging = asyncio.create_task(tool.act({"do": "hang"}, attempt := bench.attempt()))
    assert await bench.call(tool, {"do": "who"})
    with pytest.raises(Uncertain, match="within 1 s"):
        await hanging
    await eventually(lambda: gone(int((bench.folder / attempt.key).read_text())))


async def test_a_function_that_cannot_be_loaded_says_why(bench):
    with pytest.raises(ReachError, match=r"unavailable: .*no attribute 'qoute'"):
        await bench.tool(python="tools.py:qoute")


async def test_tools_of_one_module_share_an_idle_worker(bench):
    bench.configure({name: {"python": "tools.py:act"} for name in "abc"})
    await bench.toolbox.describe("abc")
    assert len({(await bench.call(name, {"do": "who"}))[0] for name in "abc"}) == 1
