"""Runs the projects in examples/."""

import contextlib
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from reachbus.config.loader import ConfigFile
from support.stack import Stack

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, env):
    """As it stands, except that its schedules are due now."""
    config = ConfigFile(EXAMPLES / name / "reach.yaml").raw
    for schedule in config.get("schedules", {}).values():
        schedule |= {"cron": None, "at": datetime.now(UTC).isoformat()}
    files = {path.name: path for path in (EXAMPLES / name).glob("*.py")}
    return Stack(config, files=files, env=env)


@contextlib.contextmanager
def site(script, env):
    words = [sys.executable, "-u", EXAMPLES / script]
    with subprocess.Popen(words, env=os.environ | env, stdout=subprocess.PIPE) as process:
        try:
            assert b"Running on" in process.stdout.readline()
            yield
        finally:
            process.kill()
