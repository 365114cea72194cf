"""Grants that give nothing or too much, and cycles among topics."""

from collections.abc import Collection

from reachbus.config.model import Agent, Config, User
from reachbus.config.planner import task_topic
from reachbus.identity.grants import matches
from reachbus.infra.doctor.findings import Finding, Findings, Level, some
from reachbus.infra.doctor.reach import KINDS, Network


def check(config: Config, network: Network, risky: Collection[str]) -> Findings:
    topics = {topic for agent in config.agents.values() for topic in agent.subscribes}
    for name, principal in config.principals.items():
        at = f"{'users' if isinstance(principal, User) else 'agents'}.{name}"
        yield from _globs(config, at, principal)
        for glob in principal.send:
            if not any(network.overlap(glob, topic) for topic in topics):
                yield _unused(f"{at}.send", f"No agent subscribes to {glob}.")
        if isinstance(principal, Agent):
            yield from _agent(config, network, name, risky)
        else:
            yield from _delegated(config, network, name)
    yield from _entrances(config)
    for cycle in network.cycles():
        # The loop guard counts within a trace, and `starts` begins a new one.
        if escaping := [name for name in cycle[1:] if config.agents[name].starts]:
            fate = f"{some(escaping)} can begin traces, so a loop may be throttled but not ended."
        else:
            fate = f"The loop guard cuts it after {config.loops.feedback} repeated hops."
        message = f"Messages can go round: {' -> '.join(cycle)}. {fate}"
        yield Finding("warning" if escaping else "note", "cycle", f"agents.{cycle[0]}", message)


def _unused(at: str, message: str) -> Finding:
    return Finding("warning", "unused-grant", at, message)


def _globs(config: Config, at: str, principal: User | Agent) -> Findings:
    sections: dict[str, object] = {at: principal}
    if isinstance(principal, User):
        sections[f"{at}.delegates"] = principal.delegates
    for place, grants in sections.items():
        for kind in KINDS:
            for glob in getattr(grants, kind):
                if not any(matches(name, [glob]) for name in getattr(config, kind)):
                    yield _unused(f"{place}.{kind}", f"{glob} matches nothing.")
    for field in (*KINDS, "send", "subscribes"):
        if "*" in getattr(principal, field, ()):
            message = "`*` also covers whatever is added later. Name what is needed."
            level: Level = "warning" if isinstance(principal, Agent) else "note"
            yield Finding(level, "broad-grant", f"{at}.{field}", message)


def _agent(config: Config, network: Network, name: str, risky: Collection[str]) -> Findings:
    agent, at, originators = config.agents[name], f"agents.{name}", network.originators(name)
    if not originators:
        if agent.subscribes or agent.send or agent.tools or agent.channels:
            yield _unused(at, "Nobody can get a message to it, and it has no `starts`.")
        return
    for kind in KINDS:
        useless = [
            target
            for target, declared in getattr(config, kind).items()
            if declared.enabled and matches(target, getattr(agent, kind))
            if not any(network.allows(each, kind, target) for each in originators)
        ]
        if useless:
            message = f"Nobody whom it works for has or delegates {some(useless)}."
            yield _unused(f"{at}.{kind}", message)
    for glob in agent.tools:
        covered = sorted(tool for tool in risky if tool != glob and matches(tool, [glob]))
        if len(covered) > 1 and glob != "*":
            message = f"{glob} covers tools that change things: {some(covered)}."
            yield Finding("note", "broad-grant", f"{at}.tools", message)


def _delegated(config: Config, network: Network, name: str) -> Findings:
    agents = [config.agents[each] for each in network.downstream[name]]
    for kind in KINDS:
        useless = [
            target
            for target in getattr(config, kind)
            if matches(target, getattr(config.users[name].delegates, kind))
            if not any(matches(target, getattr(agent, kind)) for agent in agents)
        ]
        if useless:
            message = f"No agent that {name} can reach has {some(useless)}."
            yield _unused(f"users.{name}.delegates.{kind}", message)


def _entrances(config: Config) -> Findings:
    entrances = {f"inbound.{n}": (each.user, each.topic) for n, each in config.inbound.items()}
    for name, schedule in config.schedules.items():
        topic = schedule.topic or task_topic(config.planner_of(schedule) or "")
        entrances[f"schedules.{name}"] = schedule.user, topic
    for at, (user, topic) in entrances.items():
        if not matches(topic, config.users[user].send):
            message = f"{user} may not send to {topic}, so it is always refused."
            yield Finding("problem", "no-grant", at, message)
        elif not any(matches(topic, agent.subscribes) for agent in config.agents.values()):
            yield Finding("warning", "unheard", at, f"No agent subscribes to {topic}.")
