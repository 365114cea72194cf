"""The project that `reach init` makes, and the manual's example of testing it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from reachbus.agents import ReachError
from reachbus.agents.testing.stack import REACH
from reachbus.config.loader import ConfigFile
from support.stack import Stack

MANUAL = Path(__file__).parents[2] / "docs"


def reach(*words):
    return subprocess.run([*REACH, *words], capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "我的 shop"
    assert "reach up" in reach("init", folder).stdout
    return folder


@pytest.mark.parametrize("analyst", ["its own", "README"])
def test_it_works_as_it_is_and_is_never_overwritten(project, analyst):
    (project / "buyer.py").write_text(mine := "# mine\n" + (project / "buyer.py").read_text())
    assert "Nothing was written" in reach("init", project).stderr
    assert (project / "buyer.py").read_text() == mine
    files = {path.name: path for path in project.glob("*.py")}
    if analyst == "README":
        readme = (MANUAL.parent / "README.md").read_text("utf-8")
        files["analyst.py"] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
    with Stack(ConfigFile(project / "reach.yaml").raw, files=files) as stack:
        answer = stack.json("ask", "stock.check", '{"sku": "A001"}', "--as", "alice")
    assert answer["ordered"] == {"order": 1, "sku": "A001", "quantity": 28}


def test_its_own_test_and_the_manuals_pass(project):
    [example] = re.findall(r"```python\n(.*?)```", (MANUAL / "testing.md").read_text(), re.DOTALL)
    (project / "test_manual.py").write_text(example)
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=project, capture_output=True, text=True
    )
    assert " 3 passed" in done.stdout, done.stdout


async def test_a_faked_stack_reaches_nothing_real(reach_stack):
    async def look(sku):
        raise KeyError(sku)

    config = {
        "users": {"alice": {"tools": ["*"], "channels": ["*"]}},
        "tools": {
            name: {"http": {"method": "POST", "url": "${UNSET}"}} for name in ("pay", "查/看")
        },
        "channels": {"ops": {"slack": {"url": "${UNSET}"}}},
        "servers": {"redis": "${UNSET}"},
    }
    stack = reach_stack(config, tools={"查/看": look})
    async with stack.connect("alice") as alice:
        with pytest.raises(ReachError, match="no fake for the tool pay"):
            await alice.call("pay", {})
        with pytest.raises(ReachError):
            await alice.call("查/看", {"sku": "A001"})
        await alice.notify("ops", "hello")
    assert "KeyError: 'A001'" in stack.logs()
    assert [sent["data"]["text"] for sent in stack.notifications("ops")] == ["hello"]


@pytest.mark.parametrize(
    ("config", "env", "expected"),
    [
        ({"users": {"a": {"sned": []}}}, {}, "did you mean `send`"),
        ({"agents": {"a": {"env": {"K": "${UNSET_ONE}"}}}}, {}, "UNSET_ONE is not set"),
        ({"servers": {"redis": "localhost"}}, {}, "begins with redis://"),
        ({}, {"PATH": "/nowhere"}, "redis-server is not installed"),
    ],
)
def test_reach_up_names_what_keeps_it_from_starting(config, env, expected):
    with pytest.raises(AssertionError, match=expected), Stack(config, env=env):
        pass
