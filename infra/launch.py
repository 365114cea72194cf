"""The command and environment of each agent that `reach up` starts."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from reachbus.config import planner
from reachbus.config.loader import ConfigFile
from reachbus.config.model import Agent
from reachbus.config.problems import Problem
from reachbus.config.site import resolve
from reachbus.infra.processes import Spec
from reachbus.infra.project import Project, config_errors

# The audit service reads these, though reach.yaml never names them.
_AUDIT_SECRETS = {
    "REACH_AUDIT_KEY",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
}


def secret_names(project: Project, file: ConfigFile) -> set[str]:
    from dotenv import dotenv_values

    saved = dotenv_values(project.folder / ".env", encoding="utf-8-sig", interpolate=False)
    return {name for _, name in file.references()} | saved.keys() | _AUDIT_SECRETS


def environment_without(secrets: Collection[str]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in secrets}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    return env | {"PYTHONUNBUFFERED": "1"}


def command_of(agent: Agent) -> list[str] | None:
    """None for an agent that someone else starts."""
    if agent.run is not None:
        return shlex.split(agent.run)
    if agent.planner:
        return ["python", "-P", "-m", "reachbus.agents.planner"]
    return None


def agent_specs(project: Project, file: ConfigFile, inherited: Mapping[str, str]) -> list[Spec]:
    """Raises if a program is missing, so that nothing is changed for a file that cannot run."""
    variables, specs, problems = project.variables(), [], []
    for name, agent in file.config.agents.items():
        if not agent.replicas or not (command := command_of(agent)):
            continue
        own = {key: as_text(value) for key, value in resolve(agent.env, variables).items()}
        if agent.planner:
            section = resolve(agent.planner.model_dump(), variables)
            own[planner.VARIABLE] = json.dumps(section)
        env = {**inherited, **own, "REACH_CREDS": str(project.credential_file(name))}
        program, *arguments = resolve(command, variables)
        if program in ("python", "python3"):
            program = sys.executable
        elif os.sep in program:
            program = str(project.folder / program)
        if not (path := shutil.which(program, path=env["PATH"])):
            message = f"the program {command[0]} is not found, or is not executable"
            problems.append(Problem(("agents", name, "run"), message))
        for key, value in own.items():
            if not key or "=" in key or "\0" in key + value:
                problems.append(Problem(("agents", name, "env", key), "this cannot be a variable"))
        specs.append(Spec(name, [path or program, *arguments], env))
    with config_errors():
        file.refuse(problems)
    return specs


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
