"""What no single section can know: whether the names in reach.yaml fit together."""

import re
import shlex
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from reachbus.config.document import Location
from reachbus.config.model import Agent, Config, Contest, Schedule, User
from reachbus.config.problems import Problem, suggest
from reachbus.config.tools import OtherTool, Tool

Problems = Iterator[Problem]

_NAME = re.compile(r"\w[\w.:/-]{0,255}")
_GLOB = re.compile(r"[*?\[]")
_SHELL_WORD = re.compile(r"&&?|\|\|?|;|[12]?>.*|<")
_POLICY_NEEDS = {"priority": "priority", "rule": "rule", "judge": "judge", "person": "deciders"}


def crosscheck(config: Config, reserved: Collection[str]) -> Problems:
    for section in ("users", "agents"):
        for name, principal in getattr(config, section).items():
            if name in reserved:
                yield Problem((section, name), "Agent-Reach uses this name itself; choose another")
            yield from _principal(config, (section, name), principal)
    for name in config.agents.keys() & config.users.keys():
        yield Problem(("agents", name), "a user has this name too; rename one of them")
    for section in ("tools", "channels", "contests", "inbound", "schedules"):
        for name in getattr(config, section):
            yield from _sane((section, name), name)
    for name, tool in config.tools.items():
        yield from _tool(config, ("tools", name), tool)
    yield from _declared(("alerts",), config.alerts, config.channels, "channels")
    yield from _contests(config)
    for name, inbound in config.inbound.items():
        yield from _declared(("inbound", name, "user"), inbound.user, config.users, "users")
        yield from _sane(("inbound", name, "topic"), inbound.topic)
    for name, schedule in config.schedules.items():
        yield from _schedule(config, ("schedules", name), schedule)


def _sane(at: Location, name: str) -> Problems:
    if not _NAME.fullmatch(name):
        yield Problem(at, "a name has up to 256 letters, digits and `_ . : / -`, and no spaces")


def _declared(
    at: Location, names: str | list[str] | None, known: Collection[str], section: str
) -> Problems:
    if isinstance(names, list):
        for index, name in enumerate(names):
            yield from _declared((*at, index), name, known, section)
    elif names is not None and names not in known:
        fix = suggest(names, known, "declare it there")
        yield Problem(at, f"`{names}` is not among the {section}{fix}")


def _globs(at: Location, globs: list[str], known: Collection[str], section: str) -> Problems:
    """A glob may match nothing yet, but a plain name that matches nothing is a mistake."""
    for index, glob in enumerate(globs):
        if not _GLOB.search(glob):
            yield from _declared((*at, index), glob, known, section)


def _principal(config: Config, at: Location, principal: User | Agent) -> Problems:
    for kind in ("tools", "channels"):
        known = getattr(config, kind)
        yield from _globs((*at, kind), getattr(principal, kind), known, kind)
        if isinstance(principal, User):
            delegated = getattr(principal.delegates, kind)
            yield from _globs((*at, "delegates", kind), delegated, known, kind)
    for field in ("send", "subscribes"):
        for index, topic in enumerate(getattr(principal, field, ())):
            if topic.endswith(">"):
                yield Problem((*at, field, index), "topics take globs; write `*` in place of `>`")
            elif not _GLOB.search(topic):
                yield from _sane((*at, field, index), topic)
    if isinstance(principal, User):
        for channel in principal.accounts:
            yield from _declared((*at, "accounts", channel), channel, config.channels, "channels")
    elif principal.run is not None:
        yield from _command((*at, "run"), principal.run)
    if isinstance(principal, Agent) and principal.planner:
        approvers = principal.planner.approvers
        yield from _declared((*at, "planner", "approvers"), approvers, config.users, "users")


def _command(at: Location, command: str) -> Problems:
    try:
        words = shlex.split(command)
    except ValueError as error:
        yield Problem(at, f"the command cannot be split into words: {str(error).lower()}")
        return
    if not words:
        yield Problem(at, "the command is empty; write one like `python agent.py`")
    elif any(map(_SHELL_WORD.fullmatch, shlex.split(command, posix=False))):
        yield Problem(at, "the command runs without a shell; wrap it in `sh -c '...'`")


def _tool(config: Config, at: Location, tool: Tool) -> Problems:
    if approval := tool.approval:
        here = (*at, "approval")
        yield from _declared((*here, "approvers"), approval.approvers, config.users, "users")
        yield from _declared((*here, "channel"), approval.channel, config.channels, "channels")
        yield from _globs((*here, "agents"), approval.agents or [], config.agents, "agents")
        if approval.required > len(set(approval.approvers)):
            yield Problem((*here, "required"), "this is more than there are approvers")
    helpers: dict[tuple[str, ...], OtherTool | None] = {
        ("check",): tool.check,
        ("read_back",): tool.read_back,
        ("undo",): tool.undo,
        ("job", "poll"): tool.job.poll if tool.job else None,
        ("job", "cancel"): tool.job.cancel if tool.job else None,
    }
    for field, helper in helpers.items():
        if helper:
            yield from _declared((*at, *field, "tool"), helper.tool, config.tools, "tools")


def _contests(config: Config) -> Problems:
    contest_of: dict[str, str] = {}
    for name, contest in config.contests.items():
        yield from _contest(config, ("contests", name), contest)
        for index, tool in enumerate(contest.tools):
            if (other := contest_of.setdefault(tool, name)) != name:
                message = f"`{tool}` is already in the contest `{other}`; a tool can be in only one"
                yield Problem(("contests", name, "tools", index), message)


def _contest(config: Config, at: Location, contest: Contest) -> Problems:
    yield from _declared((*at, "tools"), contest.tools, config.tools, "tools")
    yield from _declared((*at, "judge"), contest.judge, config.agents, "agents")
    yield from _declared((*at, "deciders"), contest.deciders, config.users, "users")
    yield from _declared((*at, "channel"), contest.channel, config.channels, "channels")
    principals, both = config.principals, "agents or users"
    for field in ("expect", "vetoes", "priority"):
        yield from _declared((*at, field), getattr(contest, field), principals, both)
    for name in contest.caps:
        yield from _declared((*at, "caps", name), name, principals, both)
    needed = _POLICY_NEEDS.get(contest.policy)
    if needed and not getattr(contest, needed):
        yield Problem((*at, "policy"), f"this policy needs the field `{needed}`; add it")


def _schedule(config: Config, at: Location, schedule: Schedule) -> Problems:
    from cronsim import CronSim, CronSimError

    yield from _declared((*at, "user"), schedule.user, config.users, "users")
    if schedule.topic is not None:
        yield from _sane((*at, "topic"), schedule.topic)
    if (schedule.topic is None) == (schedule.task is None):
        yield Problem(at, "give either a `topic` to publish to or a `task` for a planner")
    elif schedule.task and schedule.body is not None:
        yield Problem((*at, "body"), "a task has no `body`; say it all in `task`")
    elif schedule.task and not schedule.planner and len(config.planners) != 1:
        yield Problem((*at, "task"), "name an agent with a `planner:` section under `planner`")
    yield from _declared((*at, "planner"), schedule.planner, config.planners, "planners")
    if (schedule.cron is None) == (schedule.at is None):
        yield Problem(at, "give either `cron` or `at`")
    try:
        ZoneInfo(schedule.timezone)
    except (KeyError, ValueError, OSError):
        fix = suggest(schedule.timezone, available_timezones(), "write one like Asia/Shanghai")
        yield Problem((*at, "timezone"), f"there is no such time zone{fix}")
    if schedule.cron is not None:
        try:
            CronSim(schedule.cron, datetime.now(UTC))
        except CronSimError as error:
            fields = "minute, hour, day, month and weekday"
            yield Problem((*at, "cron"), f'{error}; give {fields}, like "0 9 * * 1-5"')
