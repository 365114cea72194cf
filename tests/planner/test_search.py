import json
import os
import re
from pathlib import Path

import pytest

from reachbus.agents.planner.catalogue import BUILT_IN, Catalogue

DATA = os.environ.get("REACH_TEST_DATA")


def catalogue(names):
    return Catalogue([{"name": n, "description": "", "parameters": True} for n in names], {}, {})


def test_every_tool_gets_a_name_of_its_own_that_providers_take():
    names = ["a.b", "a_b", "a/b", "finish", "send.message", "库存", "订单", "x" * 65, "x" * 66]
    tools = catalogue(names)
    aliases = list(map(tools.alias, names))
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", alias) for alias in aliases)
    assert list(map(tools.name, aliases)) == names and not BUILT_IN & set(aliases)


def test_a_query_is_only_words():
    tools = catalogue(["getWeather", "other"])
    assert tools.search('weathers" OR head:* NEAR(', 5) == ["getWeather"]
    assert tools.search("?!", 5) == []


@pytest.mark.skipif(not DATA, reason="REACH_TEST_DATA is not set")
def test_the_wanted_tool_is_among_those_shown():
    files = [Path(DATA, "bfcl", f"{name}.jsonl") for name in ("simple_python", "live_simple")]
    cases = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    tools = Catalogue([case["function"][0] for case in cases], {}, {})
    cases = cases[:: 1 if os.environ.get("REACH_TEST_ALL") else 10]
    found = sum(
        case["function"][0]["name"] in tools.search(case["question"][0][-1]["content"], 20)
        for case in cases
    )
    print(f"{found} of {len(cases)} requests, among {len(tools.tools)} tools")
    assert found / len(cases) > 0.85
