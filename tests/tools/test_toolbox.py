import asyncio

import pytest
from aiohttp import web
from pydantic import ValidationError

from reachbus.adapters.faults import NotSent
from reachbus.adapters.tools import toolbox
from reachbus.adapters.tools.toolbox import check_tool
from reachbus.bus.errors import ReachError
from reachbus.config.site import MissingVariable
from reachbus.config.tools import Tool
from support.tools import echo, eventually

URL = "http://127.0.0.1:1/"


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"htpp": {}}, "did you mean `http`"),
        ({"http": {"url": URL}, "timeuot": 1}, "did you mean `timeout`"),
        ({}, "needs one of these sections: browser, command"),
        ({"http": {"url": URL}, "files": "list"}, "of one kind"),
        ({"http": {"url": URL}, "pick": "a["}, "JMESPath"),
        ({"http": {"url": URL}, "parameters": {"type": "int"}}, "at type: 'int'"),
        ({"http": {"url": "http://{tenant}.localhost/"}}, "never choose it"),
        ({"http": {"url": "http://localhost{rest}"}}, "never choose it"),
        ({"http": {"url": "localhost/a"}}, "starts with http"),
        ({"http": {"url": URL, "headers": {"A": "b\nc"}}}, "line break"),
        ({"http": {"url": URL, "auth": {}}}, "exactly one of"),
        ({"command": {"run": ["sh", "-c", "echo {x}"]}}, "part of a script"),
        ({"command": {"run": ["{program}"]}}, "may not choose the program"),
        ({"browser": {"url": URL, "steps": [{"click": "#{id}"}]}}, "part of a selector"),
        ({"python": "tools.py"}, "like tools.py:lookup"),
        ({"mcp": {}}, "either `command`"),
    ],
)
def test_a_mistake_in_a_definition_is_explained(spec, problem):
    with pytest.raises(ValueError, match=problem):
        check_tool("t", Tool.model_validate(spec), {})


async def test_the_default_timeouts_and_breaker(bench):
    tool = await bench.tool(http={"url": URL})
    assert (tool.spec.connect_timeout, tool.adapter.setup.timeout) == (3, 10)
    assert (tool.spec.breaker.failures, tool.spec.breaker.pause) == (5, 30)


def test_without_variables_only_what_needs_them_is_skipped():
    section = {"url": "${BASE}/a/{id}"}
    check_tool("t", Tool(http=section), None)
    with pytest.raises(MissingVariable):
        check_tool("t", Tool(http=section), {})
    with pytest.raises(ValidationError) as caught:
        check_tool("t", Tool(http=section | {"method": "GRAB", "auth": {}}), None)
    assert [problem["loc"] for problem in caught.value.errors()] == [("method",), ("auth",)]


async def test_only_changed_tools_are_rebuilt(bench):
    tools = {"a": {"http": {"url": URL}}, "b": {"http": {"url": URL, "headers": {"X": "${KEY}"}}}}
    bench.configure(tools, KEY="first-key")
    assert bench.toolbox.ready("a") is None
    a, b = await bench.toolbox.get("a"), await bench.toolbox.get("b")
    bench.configure(tools, KEY="second-key")
    assert bench.toolbox.ready("a") is a
    assert (rebuilt := await bench.toolbox.get("b")) is not b
    assert rebuilt.fingerprint == b.fingerprint
    bench.configure({})
    with pytest.raises(ReachError, match="not_found"):
        await bench.toolbox.get("a")


async def test_a_replaced_tool_finishes_its_calls_first(bench, monkeypatch):
    monkeypatch.setattr(toolbox, "_GRACE", 0)
    arrived, release = asyncio.Event(), asyncio.Event()

    async def slow(request):
        arrived.set()
        await release.wait()
        return web.json_response("done")

    old = await bench.tool(http={"url": await bench.serve(slow)})
    call = asyncio.create_task(bench.call(old))
    await arrived.wait()
    bench.configure({})
    release.set()
    assert await call == "done"

    async def closed():
        await asyncio.sleep(0.25)
        return isinstance(
            (await asyncio.gather(bench.call(old), return_exceptions=True))[0], NotSent
        )

    await eventually(closed)


async def test_a_missing_variable_is_named_and_hides_no_other_tool(bench):
    url = await bench.serve(echo)
    needy = {"url": url, "headers": {"X": "${REACH_LATER}"}}
    bench.configure({"a": {"http": {"url": url + "/{id}"}}, "b": {"http": needy}})
    a, b = await bench.toolbox.describe(["a", "b"])
    assert a["parameters"]["required"] == ["id"]
    assert "unavailable" not in a
    assert "REACH_LATER is not set" in b["unavailable"]
    with pytest.raises(ReachError, match=r"unavailable: .*REACH_LATER"):
        await bench.toolbox.get("b")
