"""Fires schedules. Every gateway tries, under one key for each due time, so one succeeds."""

import asyncio
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim

from reachbus.bus.requests import Send
from reachbus.config.model import Config, Schedule
from reachbus.config.planner import task_topic
from reachbus.gateway import values
from reachbus.gateway.admission import messages
from reachbus.gateway.core import Core
from reachbus.gateway.rules import Rules

_LONGEST_SLEEP = 10  # so that a clock that was set, or a machine that slept, is soon noticed
_NEW_GRACE = 60  # a set time that passed while the installation started still fires


class Progress(msgspec.Struct):
    """A schedule's record in the ledger."""

    name: str
    timing: str
    since: float  # when these times were first seen
    through: float | None = None  # the times up to here are dealt with
    last: dict[str, Any] | None = None


def times_after(schedule: Schedule, moment: float) -> Iterator[float]:
    zone = ZoneInfo(schedule.timezone)
    if schedule.at:
        times = iter([schedule.at if schedule.at.tzinfo else schedule.at.replace(tzinfo=zone)])
    else:
        times = CronSim(schedule.cron or "", datetime.fromtimestamp(max(moment, 0), zone))
    # In an hour that the clocks repeat, cron may offer its first run, which is past.
    return (time.timestamp() for time in times if time.timestamp() > moment)


def next_time(schedule: Schedule, progress: Progress) -> float | None:
    start = -math.inf if schedule.at else progress.since
    return next(times_after(schedule, progress.through or start), None)


def written(schedule: Schedule, moment: float) -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(schedule.timezone)).isoformat()


async def read_progress(core: Core, rules: Rules) -> tuple[float, list[Progress]] | None:
    """With the ledger's time. Nothing if a newer configuration is in force."""
    timings = {
        name: values.digest(each.cron, each.at, each.timezone)
        for name, each in rules.config.schedules.items()
    }
    found = await core.ledger.run("schedules", {"version": rules.version, "timings": timings})
    if found == "stale":
        return None
    return found["now"], msgspec.convert(found["schedules"], list[Progress])


class Schedules:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._firing: asyncio.Task[None] | None = None

    async def follow_config(self) -> None:
        if self._firing:
            self._firing.cancel()
        self._firing = self._core.spawn(self._keep_firing(self._core.rules))
        self._core.interruptible.add(self._firing)

    async def _keep_firing(self, rules: Rules) -> None:
        """Until the configuration changes, or no time is left."""
        while found := await read_progress(self._core, rules):
            now, records = found
            coming = [
                (time, each)
                for each in records
                if (time := next_time(rules.config.schedules[each.name], each)) is not None
            ]
            if not coming:
                return
            await asyncio.gather(
                *(self._fire(rules, each, time, now) for time, each in coming if time <= now)
            )
            await asyncio.sleep(min(min(time for time, _ in coming) - now, _LONGEST_SLEEP))

    async def _fire(self, rules: Rules, progress: Progress, first: float, now: float) -> None:
        """Of the times from `first` to `now`, only the latest, and only if it is recent."""
        config, schedule = rules.config, rules.config.schedules[progress.name]
        # Once its key is forgotten, a firing could be made a second time.
        oldest = now - min(schedule.catch_up, config.retention.keys)
        oldest = max(oldest, progress.since - _NEW_GRACE, first - 0.5)
        latest = None
        for time in times_after(schedule, oldest):
            if time > now:
                break
            latest = time
        due = latest or first
        key = f"schedule {values.digest(progress.name)} {due}"
        request = _request(config, schedule, key)
        if latest and await messages.send(self._core, schedule.user, request) == "stale":
            return
        await self._core.ledger.run(
            "settle_schedule",
            {
                "name": progress.name,
                "timing": progress.timing,
                "from": progress.through,
                "through": latest or now,
                "due": written(schedule, due),
                "missed": written(schedule, first) if due != first else None,
                "user": schedule.user,
                "request": key,
                "message": messages.message_id(schedule.user, request),
            },
        )


def _request(config: Config, schedule: Schedule, key: str) -> Send:
    if planner := config.planner_of(schedule):
        body = msgspec.Raw(values.text({"request": schedule.task}))
        return Send(id=key, verb="ask", topic=task_topic(planner), to=planner, body=body)
    body = msgspec.Raw(values.text(schedule.body))
    return Send(id=key, verb="publish", topic=schedule.topic or "", body=body)
