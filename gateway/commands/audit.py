"""Passes questions on to the audit service, once it is clear whose traces the asker may see."""

from typing import Any, cast

import msgspec
import nats.errors

from reachbus.bus import subjects
from reachbus.bus.errors import Code, ReachError
from reachbus.bus.events import Answer, Query
from reachbus.gateway.commands.dispatch import Caller, command

_ANSWER_SECONDS = 10
_LONGEST_WAIT = 20  # for new events


async def _ask(caller: Caller, what: str, params: dict[str, Any]) -> msgspec.Raw:
    sees_all = caller.has_role("auditor") or caller.has_role("operator")
    if not sees_all and (what == "events" or caller.name not in caller.core.rules.config.users):
        raise ReachError("denied", f"`{what}` needs the `auditor` role.")
    query = msgspec.json.encode(Query(what, params, None if sees_all else caller.name))
    wait = params.get("wait")
    patience = _ANSWER_SECONDS + (
        min(max(wait, 0), _LONGEST_WAIT) if isinstance(wait, int | float) else 0
    )
    try:
        reply = await caller.core.connection.nc.request(subjects.AUDIT_QUERIES, query, patience)
    except nats.errors.Error as error:
        raise ReachError("unavailable", "The audit service does not answer.") from error
    answer = msgspec.json.decode(reply.data, type=Answer)
    if answer.code:
        raise ReachError(cast(Code, answer.code), answer.message or "")
    return answer.value


def _register(what: str) -> None:
    async def query(caller: Caller, /, **params: Any) -> msgspec.Raw:
        return await _ask(caller, what, params)

    query.__name__ = what
    command()(query)


for _what in ("events", "trace", "search", "traces", "traffic", "task", "tasks"):
    _register(_what)
