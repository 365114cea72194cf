"""Generated requests, valid and not, against every route of the API."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.console import Console, shop
from support.target import Target

# Where there was no uv, ./dev has put one in the checkout.
UV = shutil.which("uv") or Path(__file__).parents[2] / ".uv" / "bin" / "uv"
# In an environment of its own, since it needs an older jsonschema-rs than ours.
SCHEMATHESIS = ["tool", "run", "--python", sys.executable, "--from", "schemathesis==4.32.5", "st"]
QUICK = ["--phases", "fuzzing", "--max-examples", "5"]
FULL = ["--phases", "examples,coverage,fuzzing", "--max-examples", "100"]
HOOKS = """
import itertools
import os
import schemathesis

KNOWN = {"tool": "order.cancel", "topic": "ticket.seen", "channel": "ops", "approvers": ["bob"]}
turns = itertools.cycle([True, False])


@schemathesis.hook
def before_call(context, case, kwargs):
    case.query = {**(case.query or {}), "wait": 0, "duration": 0}
    if next(turns):  # so that requests also get past the grants, and find something
        if isinstance(case.body, dict):
            case.body = {name: KNOWN.get(name, value) for name, value in case.body.items()}
        if "id" in (case.path_parameters or {}):
            case.path_parameters["id"] = os.environ["TRACE" if "traces" in case.path else "ACTION"]
"""


async def test_no_request_causes_a_server_error(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    with Target() as target:
        config = shop(target)
        config["users"]["alice"]["roles"] = ["operator"]
        with Console(config) as stack:
            token = await stack.token("alice")
            waiting = (await stack.api("alice", "POST", "/start", {"tool": "refund.issue"})).json()
            env = {"ACTION": waiting["action_id"], "TRACE": waiting["trace_id"]}
            words = ["run", f"{stack.url}/openapi.json", "-H", f"Authorization: Bearer {token}"]
            words += ["--checks", "not_a_server_error", "--seed", "1", "--max-redirects", "0"]
            done = subprocess.run(
                [UV, *SCHEMATHESIS, *words, *(FULL if os.environ.get("REACH_FUZZ") else QUICK)],
                cwd=tmp_path,
                env=os.environ | env | {"SCHEMATHESIS_HOOKS": "hooks.py", "NO_PROXY": "127.0.0.1"},
                capture_output=True,
                text=True,
            )
            print(done.stdout, done.stderr)
            assert done.returncode == 0
            assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 150
            assert target.args("order.cancel")
            assert "Traceback" not in stack.logs()
