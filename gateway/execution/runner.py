"""Takes an action that the ledger has handed to this gateway, and moves it one step on."""

import structlog

from reachbus.bus.errors import ReachError
from reachbus.gateway.core import Core
from reachbus.gateway.execution import approval, channels, tools
from reachbus.gateway.execution.retries import give_up
from reachbus.ledger.records import Action

# Each returns a report for the ledger, "stale", or nothing if it has told the ledger itself.
_STEPS = {"tool": tools.step, "channel": channels.step, "confirm": approval.confirm}
_log = structlog.get_logger()


async def advance(core: Core, action: Action, leased_until: float) -> None:
    # Once an attempt's intent is written, only that attempt can say that it had no effect.
    interrupted = action.unreported and action.intent != action.fence
    try:
        version = core.rules.version
        while (report := await _STEPS[action.kind](core, action, leased_until)) == "stale":
            await core.reload(beyond=version)
            version = core.rules.version
    except ReachError as error:
        report = give_up(error.code, error.message, doubt=action.doubt or interrupted)
    except Exception as error:
        _log.exception("execution.fault", action_id=action.id, trace_id=action.trace)
        message = f"The gateway met a fault of its own ({type(error).__name__}); see its log."
        report = give_up("failed", message, doubt=action.doubt or action.unreported)
    if report:
        await core.ledger.run("report", {"id": action.id, "fence": action.fence, **report})
