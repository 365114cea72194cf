"""A Compose file for a project: each service and agent in a container, with only its own key."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from reachbus.bus import subjects
from reachbus.bus.credentials import Credentials
from reachbus.config import planner
from reachbus.config.loader import ConfigFile
from reachbus.config.model import Agent
from reachbus.config.problems import Problem
from reachbus.config.site import VARIABLE
from reachbus.infra import installation, launch
from reachbus.infra.project import Project, config_errors, credentials_text, write_private

_CREDENTIALS = "/run/secrets/credentials.json"
_CONSOLE_PORT = 8080
_PRIVATE = (".reach", ".env")
_BROKER: list[tuple[str, ...]] = [("servers", "nats"), ("servers", "ca")]
# Each service's key, the places in reach.yaml whose variables it gets, and its folders in .reach.
_SERVICES: dict[str, tuple[str, list[tuple[str, ...]], list[str]]] = {
    "gateway": (
        subjects.SYSTEM,
        [("servers",), ("tools",), ("channels",), ("console", "url")],
        ["sessions", "mcp"],
    ),
    "arbiter": (subjects.ARBITER, _BROKER, []),
    "audit": (subjects.SYSTEM, [("servers",), ("audit",)], ["audit"]),
    "console": (subjects.SYSTEM, [("servers",), ("console",), ("inbound",)], []),
}
_PROJECT_IMAGE = """\
FROM {image}
USER 0
COPY . /project
RUN test ! -e .reach && test ! -e .env && chmod -R a+rX . \\
    && if [ -f requirements.txt ]; then pip install --no-cache-dir -r requirements.txt; fi
USER 65534:65534
"""


def describe(project: Project, image: str) -> dict[str, Any]:
    """Also writes the credential files that it names, and keeps secrets out of the image."""
    file = project.load(None)
    with config_errors():
        file.refuse(
            Problem(("servers",), f"containers need `{name}: URL` here; see docs/cluster.md")
            for name in ("nats", "redis")
            if not getattr(file.config.servers, name)
        )
    holders = {name: _service(project, file, name) for name in _SERVICES}
    for name, agent in file.config.agents.items():
        if agent.replicas and (command := launch.command_of(agent)):
            holders[f"agent-{name}"] = name, _agent(agent, command)

    seeds = installation.seeds_for(project, file.config)
    site = installation.site_for(project, file, "", broker_only=True)
    (folder := project.state / "compose").mkdir(mode=0o700, exist_ok=True)
    secrets, services = {}, {}
    for name, (principal, service) in holders.items():
        credentials = Credentials(principal, site.nats, seeds[principal], site.ca)
        write_private(folder / f"{principal}.json", credentials_text(credentials))
        secrets[principal] = {"file": f"./.reach/compose/{principal}.json"}
        services[name] = {
            "build": {"context": ".", "dockerfile_inline": _PROJECT_IMAGE.format(image=image)},
            **service,
            "secrets": [{"source": principal, "target": _CREDENTIALS}],
            # Compose mounts a secret with its owner and mode, so only that owner can read it.
            "user": f"{os.getuid()}:{os.getgid()}",
            "init": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges:true"],
            "restart": "unless-stopped",
            "stop_grace_period": "20s",
        }
    for path in folder.glob("*.json"):
        if path.stem not in secrets:
            path.unlink()
    _ignore_private_files(project)
    return {"services": services, "secrets": secrets}


def _service(project: Project, file: ConfigFile, name: str) -> tuple[str, dict[str, Any]]:
    principal, places, folders = _SERVICES[name]
    variables = {
        variable
        for location, variable in file.references()
        if any(location[: len(place)] == place for place in places)
        and location[2:3] not in (("parameters",), ("description",))
    }
    service: dict[str, Any] = {
        "command": ["reach", "serve", name, "--creds", _CREDENTIALS],
        "environment": {variable: _required(variable) for variable in sorted(variables)},
        "tmpfs": [f"/project/.reach:uid={os.getuid()},gid={os.getgid()},mode=700"],
    }
    service["command"] += ["--config", _escaped(project.file.name)]
    for folder in folders:
        (project.state / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        service.setdefault("volumes", []).append(f"./.reach/{folder}:/project/.reach/{folder}")
    if name == "audit":  # without a value, Compose passes one on only if it is set
        service["environment"] |= dict.fromkeys(_audit_variables(project.variables()))
    if name == "console":
        service["command"] += ["--listen", f"0.0.0.0:{_CONSOLE_PORT}"]
        service["ports"] = [f"127.0.0.1:{_CONSOLE_PORT}:{_CONSOLE_PORT}"]
    return principal, service


def _audit_variables(known: Iterable[str]) -> list[str]:
    return ["REACH_AUDIT_KEY", *sorted(name for name in known if name.startswith("OTEL_"))]


def _agent(agent: Agent, command: list[str]) -> dict[str, Any]:
    env = {name: launch.as_text(value) for name, value in agent.env.items()}
    if agent.planner:
        env[planner.VARIABLE] = json.dumps(agent.planner.model_dump())
    env["REACH_CREDS"] = _CREDENTIALS
    return {
        "command": list(map(_escaped, command)),
        "environment": {name: _escaped(value) for name, value in env.items()},
        "deploy": {"replicas": agent.replicas},
    }


def _required(variable: str) -> str:
    return f"${{{variable}:?}}"


def _escaped(text: str) -> str:
    """Compose fills in our `${VARIABLES}`, so no secret is written. Any other `$` stays text."""
    return re.sub(
        rf"{VARIABLE.pattern}|\$", lambda found: _required(found[1]) if found[1] else "$$", text
    )


def _ignore_private_files(project: Project) -> None:
    path = project.folder / ".dockerignore"
    lines = path.read_text("utf-8-sig").splitlines() if path.exists() else [".git", ".venv"]
    if missing := [f"**/{name}" for name in _PRIVATE if f"**/{name}" not in lines]:
        path.write_text("\n".join([*lines, *missing, ""]), "utf-8")
