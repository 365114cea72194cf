"""`reach compose`. No container is started: its commands run as plain processes instead."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reachbus.agents import connect
from support.own_servers import OwnBroker, OwnRedis
from support.stack import Stack, free_port

CONFIG = {
    "users": {"alice": {"send": ["ping"]}},
    "agents": {
        "gateway": {
            "run": "python pong.py '$5 ${WORD}'",
            "subscribes": ["ping"],
            "replicas": 2,
            "env": {"OWN": "${AGENT_SECRET}", "DEBUG": True},
        },
        "elsewhere": {},
    },
    "tools": {
        "erp": {"http": {"url": "https://erp.invalid", "headers": {"Key": "${TOOL_SECRET}"}}}
    },
    "servers": {"nats": "${NATS_URL}", "redis": "${REDIS_URL}"},
}
PONG = """
import os, sys
from reachbus.agents import Agent

agent = Agent()

@agent.on("ping")
async def pong(ctx, body):
    return [sys.argv[1], os.environ["OWN"], os.environ["DEBUG"]]

agent.run()
"""
VARIABLES = {"WORD": "each", "AGENT_SECRET": "agent-secret", "TOOL_SECRET": "tool-secret"}


@pytest.fixture
def project(tmp_path):
    stack = Stack(CONFIG, files={"pong.py": PONG}, env=VARIABLES)
    (tmp_path / "accounts.conf").write_text(stack.cli("broker-config").stdout)
    with OwnBroker(tmp_path) as broker, OwnRedis(tmp_path) as redis:
        stack.env |= {"NATS_URL": broker.url, "REDIS_URL": redis.url}
        stack.cli("compose")
        yield stack, yaml.safe_load((stack.folder / "compose.yaml").read_text())
    shutil.rmtree(stack.folder)


def test_each_container_gets_only_its_own_secrets(project):
    stack, compose = project
    given = {}
    for name, service in compose["services"].items():
        [secret] = service["secrets"]
        holder = json.loads(
            (stack.folder / compose["secrets"][secret["source"]]["file"]).read_text()
        )
        given[name] = holder["name"], set(re.findall(r"\$\{(\w+)", json.dumps(service)))
    assert given == {
        "gateway": ("reach", {"NATS_URL", "REDIS_URL", "TOOL_SECRET"}),
        "arbiter": ("reach-arbiter", {"NATS_URL"}),
        "audit": ("reach", {"NATS_URL", "REDIS_URL"}),
        "console": ("reach", {"NATS_URL", "REDIS_URL"}),
        "agent-gateway": ("gateway", {"WORD", "AGENT_SECRET"}),
    }
    assert "volumes" not in compose["services"]["agent-gateway"]
    secrets = [
        "agent-secret",
        "tool-secret",
        "own-password",
        *stack.project.recall()["keys"].values(),
    ]
    assert not [each for each in secrets if each in json.dumps(compose)]
    assert {"**/.reach", "**/.env"} <= set((stack.folder / ".dockerignore").read_text().split())


async def test_the_commands_work_with_no_more_than_they_are_given(project, tmp_path):
    stack, compose = project
    stack.cli("apply")
    processes = []
    try:
        for name, service in compose["services"].items():
            folder = tmp_path / name
            shutil.copytree(stack.folder, folder, ignore=shutil.ignore_patterns(".reach", ".env"))
            secret = stack.folder / compose["secrets"][service["secrets"][0]["source"]]["file"]

            def filled(text, secret=secret):
                text = re.sub(
                    r"\$\$|\$\{(\w+):\?\}", lambda m: stack.env[m[1]] if m[1] else "$", text
                )
                text = text.replace("0.0.0.0:8080", f"127.0.0.1:{free_port()}")
                return text.replace("/run/secrets/credentials.json", str(secret))

            env = {key: filled(value) for key, value in service["environment"].items() if value}
            env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
            command = list(map(filled, service["command"]))
            processes.append(subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE))
            if not name.startswith("agent-"):
                assert processes[-1].stdout.readline().decode() == f"ready: {name}\n"
        async with connect(stack.creds("alice")) as alice:
            assert await alice.ask("ping", timeout=120) == ["$5 each", "agent-secret", "true"]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose_itself_accepts_the_file(project):
    stack, _ = project
    command = ["docker-compose", "config", "--format", "json"]
    read = json.loads(subprocess.check_output(command, cwd=stack.folder, env=stack.env))
    assert read["services"]["agent-gateway"]["environment"]["OWN"] == "agent-secret"


def test_it_needs_servers_and_keeps_a_file_of_the_users(project):
    stack, _ = project
    stack.cli("compose")
    stack.write(CONFIG | {"servers": {}})
    assert "containers need `nats: URL`" in stack.cli("compose", check=False).stderr
    stack.write({name: section for name, section in CONFIG.items() if name != "servers"})
    assert ":1: servers: containers need `nats: URL`" in stack.cli("compose", check=False).stderr
    (stack.folder / "compose.yaml").write_text("services: {}\n")
    assert "Move it aside" in stack.cli("compose", check=False).stderr
