import asyncio
import sys

import pytest

from reachbus.adapters.faults import Refused, Uncertain
from reachbus.bus.errors import ReachError
from support.tools import echo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")


async def shell(bench, script, timeout=60, **settings):
    command = {"run": ["bash", "-c", script], **settings}
    return await bench.call(await bench.tool(command=command, timeout=timeout))


async def test_arguments_stay_text(bench):
    tool = await bench.tool(command={"run": ["printf", "%s|", "{a}", "x={a}", "{rest}", "{{a}}"]})
    result = await bench.call(tool, {"a": "$(id); 中", "rest": ["b c", 2]})
    assert result["stdout"] == "$(id); 中|x=$(id); 中|b c|2|{a}|"
    for args in (
        {"a": "--help", "rest": []},
        {"a": "a", "rest": ["-x"]},
        {"a": "\0", "rest": []},
        {},
    ):
        with pytest.raises(ReachError, match="invalid"):
            tool.prepare(args)


async def test_files_and_standard_input_go_in_and_new_files_come_out(bench):
    script = 'sort "$0" - > sorted.txt; ln -s "$1" link; mkfifo pipe; echo 3'
    (outside := bench.folder / "outside.txt").write_text("no")
    command = {"run": ["sh", "-c", script, "{f}", str(outside)], "files": ["f"], "stdin": "{more}"}
    tool = await bench.tool(command=command | {"output": "json"})
    result = await bench.call(tool, {"f": await bench.files.put("../-in", b"c\na\n"), "more": "b"})
    (made,) = result["files"]
    assert (result["stdout"], made["name"]) == (3, "sorted.txt")
    assert bench.files.files[made["file"]].data == b"a\nb\nc\n"


async def test_the_sandbox_sees_only_what_is_listed(bench, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "other")
    (bench.folder / "data.txt").write_text("listed")
    script = f"""cat data.txt; echo " $OWN $OTHER_TOKEN"; ls {bench.folder}
        for f in data.txt /a /dev/a; do touch $f && echo wrote $f; done; true"""
    result = await shell(bench, script, read=["data.txt"], env={"OWN": "own"})
    assert (result["stdout"], result["files"]) == ("listed own \n", [])
    with pytest.raises(ReachError, match=r"would show \.env"):
        await shell(bench, "true", read=["."])


async def test_there_is_no_network_unless_asked_for(bench):
    script = f"exec 3<>/dev/tcp/127.0.0.1/{(await bench.serve(echo)).rpartition(':')[2]}"
    with pytest.raises(Refused, match="status 1"):
        await shell(bench, script)
    assert (await shell(bench, script, network=True))["status"] == 0
    with pytest.raises(Uncertain):
        await shell(bench, "exit 3", network=True)


@pytest.mark.parametrize(
    ("script", "limits", "said"),
    [
        ("sleep 60 & sleep 60", {"timeout": 0.3}, "longer than 0.3 s"),
        ("head -c 5000000 /dev/zero", {}, "bytes of output"),
        ("head -c 200000000 /dev/zero | tail -c 150000000", {"memory": "32MiB"}, "memory"),
        (
            "for i in 1 2 3 4; do (head -c 20000000 /dev/zero; sleep 50) | tail & done; wait",
            {"memory": "64MiB"},
            "bytes of memory",
        ),
        ("head -c 2000000 /dev/zero > big", {"disk": "1MiB"}, "No space left"),
        ("for i in $(seq 12); do sleep 50 & done; wait", {"processes": 8}, "8 processes"),
    ],
)
async def test_limits_stop_a_command(bench, script, limits, said):
    with pytest.raises(Refused, match=said):
        await shell(bench, script, **limits)


async def test_without_a_working_sandbox_nothing_runs(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.folder))
    with pytest.raises(ReachError, match=r"unavailable: .*install bubblewrap"):
        await shell(bench, "true")
    (broken := bench.folder / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    broken.chmod(0o755)
    with pytest.raises(Refused, match="nothing ran: no namespaces"):
        await shell(bench, "true")


async def test_only_so_many_sandboxes_run_at_once(bench):
    script = "date +%s%N; sleep 0.1; date +%s%N"
    tool = await bench.tool(command={"run": ["sh", "-c", script], "workers": 1})
    runs = await asyncio.gather(*(bench.call(tool) for _ in range(3)))
    times = [time for pair in sorted(run["stdout"].split() for run in runs) for time in pair]
    assert times == sorted(times)
