"""The running broker and ledger: their versions, and whether what they are told is kept."""

import asyncio
import ipaddress
import re
from urllib.parse import urlsplit

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.config.loader import ConfigFile
from reachbus.config.site import Site
from reachbus.infra import control
from reachbus.infra.doctor.findings import Finding, Findings
from reachbus.infra.installation import hub_of, site_for
from reachbus.infra.project import Project
from reachbus.ledger.client import Ledger

_PATIENCE = 10
_DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


async def check(project: Project, file: ConfigFile) -> list[Finding]:
    named, seed = file.config.servers, project.recall()["keys"].get(subjects.SYSTEM)
    if not (control.is_up(project.state) or (named.nats and named.redis)):
        message = "Nothing is running, so they were not checked. Start `reach up`."
        return [Finding("warning", "unchecked", "servers", message)]
    try:
        site = site_for(project, file, seed or "")
    except ReachError as error:
        return [Finding("problem", "unusable", "servers", error.message)]
    return [*await _broker(site, is_ours=not named.nats), *await _ledger(site, file)]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or "localhost"
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _broker(site: Site, *, is_ours: bool) -> list[Finding]:
    if not site.seed:
        message = "This folder has no key for it. Run this where `reach broker-config` ran."
        return [Finding("warning", "unchecked", "servers.nats", message)]
    try:
        async with hub_of(site) as hub:
            info = hub.nc._server_info
    except ReachError as error:
        return [Finding("problem", "unusable", "servers.nats", error.message)]
    tls = bool(info.get("tls_required")) or all(u.startswith(("tls", "wss")) for u in site.nats)
    local = all(map(_is_local, site.nats)) and _is_local(f"//{info.get('host')}")
    return list(judge_broker(info["version"], local=local, tls=tls, is_ours=is_ours))


def judge_broker(version: str, *, local: bool, tls: bool, is_ours: bool) -> Findings:
    at, name = "servers.nats", f"nats-server {version}"
    if _numbers(version) < (2, 9, 10):
        yield Finding("problem", "version", at, f"{name} is too old. Use 2.10 or later.")
    elif _numbers(version) < (2, 10):
        message = f"An agent can crash {name}, and a power cut can lose its last minute."
        yield Finding(
            "warning" if local else "problem", "version", at, f"{message} Use 2.10 or later."
        )
    elif is_ours:
        yield Finding("note", "version", at, f"{name} runs with `sync_interval: always`.")
    else:
        message = f"{name} does not tell clients its `sync_interval`. See that it is `always`."
        yield Finding("note", "durability", at, message)
    if not (local or tls):
        yield Finding("warning", "cleartext", at, "It is open to the network, without TLS.")


async def _ledger(site: Site, file: ConfigFile) -> list[Finding]:
    at, found = "servers.redis", []
    ledger = Ledger(site.redis)  # not entered, so it writes nothing and waits out no outage
    try:
        async with asyncio.timeout(_PATIENCE):
            version = str((await ledger.redis.info("server"))["redis_version"])
            if _numbers(version) < (7,):
                found.append(Finding("problem", "version", at, f"Redis {version} is below 7.0."))
            else:
                found.append(Finding("note", "version", at, f"Redis {version}."))
            if (stored := await ledger.load_config()) and stored[1] != file.config:
                message = "The file differs from what is in force. Run `reach apply`."
                found.append(Finding("warning", "not-applied", "reach.yaml", message))
            for name, wanted in _DURABLE.items():
                if (value := (await ledger.redis.config_get(name)).get(name)) != wanted:
                    message = f"`{name}` is {value}, so an effect can be repeated. Set {wanted}."
                    found.append(Finding("problem", "durability", at, message))
    except Exception as error:  # only the ledger knows its driver's errors
        if found:  # hosted services often refuse CONFIG
            message = f"Its settings cannot be read ({error}). It needs {_DURABLE}."
            found.append(Finding("warning", "unchecked", at, message))
        else:
            found.append(Finding("problem", "unusable", at, f"Cannot use Redis: {error}"))
    finally:
        await ledger.redis.aclose()
    if not (_is_local(site.redis) or site.redis.startswith("rediss")):
        found.append(Finding("warning", "cleartext", at, "It is reached without TLS."))
    return found
