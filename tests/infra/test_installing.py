"""What a user gets who installs a wheel or a git URL, outside this checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.stack import Stack

ROOT = Path(__file__).parents[2]
ENV = {
    name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")
}


def run(*words, cwd=None, env=ENV):
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *identity, "commit", "-qm", "All", "--no-gpg-sign", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "-q", "--wheel", "--python", sys.executable, "-o", folder, repository)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    run("uv", "venv", "-q", "--python", sys.executable, folder / "env")
    constraints = ROOT / "constraints.txt"
    run("uv", "pip", "install", "-q", "--python", folder / "env", "-c", constraints, requirement)
    return folder / "env" / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_tells_its_story_and_leaves_nothing(source, repository, wheel, tmp_path):
    url = wheel.as_uri() if source == "wheel" else f"git+{repository.as_uri()}"
    programs = install(f"reachbus[server] @ {url}", tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    story = run(programs / "reach", "demo", cwd=tmp_path, env=ENV | {"TMPDIR": str(scratch)})
    for fact in [
        "Stock was 12, against a safety line of 20",
        "| Approval needed: order.create",
        '|   "quantity": 28',
        "bob approves alice -> analyst -> sourcing -> thrifty -> order.create",
        "speedy proposed 8 from southgate with a score of 63.5, and lost",
        "Purchasing was told: Order PO-1: 28 x A001 from northwind",
        "alice → analyst → sourcing → thrifty → purchasing",
        "denied: reporter",
        "suppressed: ",
    ]:
        assert fact in story
    assert list(scratch.iterdir()) == []
    assert str(tmp_path) not in run("ps", "-Aww", "-o", "args=")


def test_an_agent_needs_only_the_base_install_and_its_file(wheel, tmp_path):
    programs = install(wheel, tmp_path)
    assert "demo" in run(programs / "reach", "--help")
    for command in ("up", "demo", "apply --check"):
        done = subprocess.run(
            [programs / "reach", *command.split()], cwd=tmp_path, capture_output=True
        )
        assert done.returncode == 1
        assert b"Install reachbus[server]" in done.stderr
    (tmp_path / "agent.py").write_text(
        "from reachbus.agents import Agent\n"
        "agent = Agent()\n"
        "@agent.on('ping')\n"
        "async def pong(ctx, body): return 'pong'\n"
        "agent.run()\n"
    )
    config = {"users": {"alice": {"send": ["ping"]}}, "agents": {"far": {"subscribes": ["ping"]}}}
    with Stack(config) as stack:
        stack.cli("creds", "far", "-o", tmp_path / "far.json")
        agent = subprocess.Popen(
            [programs / "python", "agent.py"], cwd=tmp_path, env={"REACH_CREDS": "far.json"}
        )
        try:
            asked = [programs / "reach", "ask", "ping", "--timeout", "60"]
            assert run(*asked, "--as", stack.creds("alice"), cwd=tmp_path) == '"pong"\n'
        finally:
            agent.kill()
            agent.wait()
