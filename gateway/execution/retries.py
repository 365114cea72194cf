"""What follows an attempt. Nothing here has an effect of its own."""

import random
import time
from dataclasses import dataclass
from typing import Any

from reachbus.adapters.faults import Fault, NotSent, Refused, Throttled, Uncertain
from reachbus.adapters.tools.adapter import KeyInUse
from reachbus.config.tools import Job, Retries
from reachbus.ledger.records import Action

# The arguments of the ledger's `report`.
Report = dict[str, Any]

_LONGEST_THROTTLE = 3600
_MAX_INTERRUPTIONS = 10
_KEY_MARGIN = 0.9  # of the key's window, for clocks that differ and requests that take time


@dataclass(frozen=True, slots=True)
class Traits:
    retries: Retries
    read_only: bool = False
    idempotent: bool = False
    key_window: float = 0  # seconds for which the target drops a repeat of our key

    def may_repeat(self, action: Action, now: float) -> bool:
        """Whether sending again is safe, even if an earlier attempt had its effect."""
        if self.read_only or self.idempotent:
            return True
        return max(now - (action.first_intent or now), 0) < self.key_window * _KEY_MARGIN


def took_effect(job: Job | None, result: str) -> Report:
    """The call is done, or its job has begun."""
    if job is None:
        return {"state": "succeeded", "result": result}
    patch = {"stage": "job", "started": result, "job_deadline": time.time() + job.deadline}
    wait = min(job.poll.every, job.deadline) if job.poll else job.deadline
    return {"state": "running", "wait": wait, "patch": patch | {"doubt": True}}


def give_up(code: str, message: str, **patch: Any) -> Report:
    """The ledger makes this `unknown` if some attempt may have had its effect."""
    return {"code": code, "message": message, "patch": patch}


def look_back(message: str, **patch: Any) -> Report:
    """The effect may have happened, and sending again is not safe."""
    patch |= {"doubt": True, "stage": "read_back"}
    return {"state": "running", "wait": 0, "message": message, "patch": patch}


def again(wait: float, message: str, **patch: Any) -> Report:
    return {"state": "pending", "wait": wait, "message": message, "patch": patch}


def after_lapse(action: Action) -> Report:
    """The gateway's lease may have run out, so it did not make the attempt."""
    return again(0, "The gateway was held up.", doubt=action.doubt, stage="ready")


def after_interruption(action: Action, traits: Traits, now: float) -> Report:
    """Another gateway wrote the intent, and died or stalled before it reported."""
    message = "Its gateway stopped during the attempt."
    if not traits.may_repeat(action, now):
        return look_back(message, noticed=action.intent)
    patch = {"noticed": action.intent, "doubt": not traits.read_only}
    if action.interruptions >= _MAX_INTERRUPTIONS:
        return give_up("failed", message, **patch)
    return again(0, message, interruptions=action.interruptions + 1, **patch)


def after_fault(action: Action, fault: Fault, traits: Traits, now: float) -> Report:
    if action.doubt and isinstance(fault, KeyInUse):
        fault = Throttled(str(fault))  # the earlier attempt is still running there: ask again
    message = f"{action.target}: {fault}"
    uncertain = not isinstance(fault, Refused | NotSent | Throttled)
    doubt = action.doubt or (uncertain and not traits.read_only)
    patch: dict[str, Any] = {"doubt": doubt, "stage": "ready"}
    if fault.progress:
        patch["progress"] = fault.progress

    pause = None
    if isinstance(fault, Throttled):
        patch["throttles"] = action.throttles + 1
        if action.throttles < traits.retries.throttled:
            asked = min(2**action.throttles, 60) if fault.retry_after is None else fault.retry_after
            pause = min(asked, _LONGEST_THROTTLE)
    else:
        patch["attempts"] = action.attempts + 1
        # A breaker lets one request through as its probe, not one and its retries.
        spent = action.attempts >= len(traits.retries.after) or (action.probe and not doubt)
        if not spent and not isinstance(fault, Refused):
            pause = traits.retries.after[action.attempts] * random.uniform(1, 1.25)

    if pause is not None and (not doubt or traits.may_repeat(action, now)):
        report = again(pause, message, **patch) | {"throttled": isinstance(fault, Throttled)}
    elif not doubt:
        report = give_up(
            "unavailable" if isinstance(fault, NotSent) else "failed", message, **patch
        )
    elif traits.idempotent and isinstance(fault, Uncertain) and fault.answered:
        # The caller may simply call again, so nobody has to settle this.
        report = {"state": "failed", "code": "failed", "message": message, "patch": patch}
    else:
        report = look_back(message, **patch)
    if not isinstance(fault, Throttled):
        report["healthy"] = isinstance(fault, Refused)
    return report


def park(action: Action) -> Report:
    advice = f" It may have taken effect; settle it with `reach resolve {action.id}`."
    message = (action.message or "").removesuffix(advice).removesuffix(".") + "." + advice
    return {"state": "unknown", "code": "unknown", "message": message}
