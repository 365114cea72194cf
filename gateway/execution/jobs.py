"""Follows a long job at its target until it is done, called off or overdue."""

import time
from typing import Any

from reachbus.adapters.tools.toolbox import BoundTool
from reachbus.config.expressions import holds
from reachbus.gateway import values
from reachbus.gateway.core import Core
from reachbus.gateway.execution.lookups import LOOKUP_ERRORS, call_other, variables
from reachbus.gateway.execution.retries import Report, give_up
from reachbus.ledger.records import Action


async def follow(core: Core, action: Action, tool: BoundTool, args: dict[str, Any]) -> Report:
    job = tool.spec.job
    if job is None:
        return give_up("failed", f"{action.target} is no longer declared as a job.")
    known, trouble = variables(action, args), ""
    if job.poll and not action.stopping:
        try:
            result = await call_other(core, action, job.poll, known)
            if holds(job.poll.failed, known | {"result": result}):
                return failed(result)
            if holds(job.poll.done, known | {"result": result}):
                return {"state": "succeeded", "result": values.text(result)}
        except LOOKUP_ERRORS as error:
            trouble = f" The last poll failed: {error}"

    left = (action.job_deadline or 0) - time.time()
    if left > 0 and not action.stopping:
        wait = min(job.poll.every, left) if job.poll else left
        return {"state": "running", "wait": wait, "message": trouble.strip() or None}

    code, message = "expired", f"The job was not done by its deadline.{trouble}"
    if action.stopping:
        code, message = action.stopping.code, action.stopping.message
    if job.cancel is None:
        message += " The tool has no `cancel`, so the job may go on at its target."
    else:
        try:
            await call_other(core, action, job.cancel, known)
        except LOOKUP_ERRORS as error:
            message += f" It may go on at its target, as {job.cancel.tool} failed: {error}"
    return {"state": code, "code": code, "message": message}


def failed(result: Any) -> Report:
    message = f"The job failed: {values.text(result)[:1000]}"
    return {"state": "failed", "code": "failed", "message": message}
