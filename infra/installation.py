"""A project's addresses and keys, and putting its configuration in force."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import AsyncIterator, Collection
from typing import TypedDict

from reachbus.bus import subjects
from reachbus.bus.connection import Connection, connect
from reachbus.bus.credentials import Credentials
from reachbus.bus.errors import ReachError
from reachbus.config.loader import ConfigFile
from reachbus.config.model import Config
from reachbus.config.problems import Problem, suggest
from reachbus.config.site import Site, resolve
from reachbus.identity import keys, streams
from reachbus.infra.project import Project, config_errors

_GATEWAY_PATIENCE = 30
_SCHEMES = {
    "nats": ("nats://", "tls://", "ws://", "wss://"),
    "redis": ("redis", "unix://"),
}


class Applied(TypedDict):
    version: int
    broker_is_behind: bool  # the user runs the broker, and must give it the new accounts


def seeds_for(project: Project, config: Config, rotate: Collection[str] = ()) -> dict[str, str]:
    """Everyone's key. Those that are missing, or named in `rotate`, are made now."""
    names = [keys.HUB, *keys.principals(config)]
    for name in set(rotate) - set(names):
        raise no_such_principal(name, names)
    with project.remembering() as kept:
        for name in names:
            if name in rotate or name not in kept["keys"]:
                kept["keys"][name] = keys.new_seed()
        return {name: kept["keys"][name] for name in names}


def no_such_principal(name: str, names: Collection[str]) -> ReachError:
    fix = suggest(name, names, "declare it in reach.yaml and run `reach apply`")
    return ReachError("not_found", f"There is no user or agent named {name}{fix}")


def site_for(project: Project, file: ConfigFile, seed: str, *, broker_only: bool = False) -> Site:
    """The servers that reach.yaml names, or else those that `reach up` starts."""
    kept, variables = project.recall(), project.variables()
    ports, servers = kept["ports"], file.config.servers
    fields = ("nats", "ca") if broker_only else ("nats", "ca", "redis", "archive")
    needed = [("servers", field) for field in fields]
    with config_errors():
        file.refuse(problem for problem in file.unset(variables) if problem.location in needed)
        named = {field: resolve(getattr(servers, field), variables) for field in fields}
        file.refuse(
            Problem(("servers", field), f"write a URL that begins with {field}://")
            for field, schemes in _SCHEMES.items()
            if named.get(field) is not None and not named[field].startswith(schemes)
        )
        try:
            ca = (project.folder / named["ca"]).read_text("utf-8-sig") if named["ca"] else None
        except (OSError, ValueError) as error:
            file.refuse([Problem(("servers", "ca"), f"cannot read this PEM file: {error}")])
    local = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    for field in _SCHEMES.keys() & named.keys():
        if not named[field] and field not in local:
            message = f"Start `reach up` first, or give the address in servers.{field}."
            raise ReachError("unavailable", message)
    redis = named.get("redis") or f"redis://:{kept.get('redis_password')}@{local.get('redis')}/0"
    return Site(
        folder=project.folder,
        nats=[url.strip() for url in (named["nats"] or f"nats://{local['nats']}").split(",")],
        seed=seed,
        redis="" if broker_only else redis,
        archive=named.get("archive"),
        console_url=f"http://{local['console']}" if "console" in local else None,
        ca=ca,
    )


@contextlib.asynccontextmanager
async def hub_of(site: Site) -> AsyncIterator[Connection]:
    try:
        hub = await connect(site.nats, site.seed, name="reach", ca=site.ca)
    except ReachError as error:
        message = {
            "denied": "The broker does not know this installation's key. "
            "Give it the output of `reach broker-config`.",
            "unavailable": "The broker does not answer. Check servers.nats and servers.ca.",
        }
        raise ReachError(error.code, message.get(error.code, error.message)) from error
    try:
        yield hub
    finally:
        await hub.close()


async def put_in_force(project: Project, file: ConfigFile, site: Site) -> Applied:
    """Returns once every live gateway works by this configuration."""
    from reachbus.ledger.client import Ledger
    from reachbus.ledger.tokens import Tokens

    async with hub_of(site) as hub, Ledger(site.redis) as ledger:
        await streams.create_streams(hub, file.config)
        changed = _hand_out_keys(project, file.config, site)
        version = await ledger.store_config(file.raw)
        if project.restored.exists():
            await ledger.halt()
            project.restored.unlink()
        await Tokens(ledger).keep_only(keys.principals(file.config))
        await streams.delete_other_streams(hub, file.config)
        deadline = asyncio.get_running_loop().time() + _GATEWAY_PATIENCE
        while behind := [id for id, at in (await ledger.gateways()).items() if at < version]:
            if asyncio.get_running_loop().time() > deadline:
                raise ReachError(
                    "timeout",
                    f"Version {version} is stored, but these gateways have not loaded it and "
                    f"admit nothing until they do; see their logs: {', '.join(behind)}",
                )
            await asyncio.sleep(0.02)
    return Applied(version=version, broker_is_behind=changed and bool(file.config.servers.nats))


async def prepare(project: Project, site: Site) -> None:
    """For a service that starts by itself: repair the streams, or apply a first configuration."""
    from reachbus.ledger.client import Ledger

    async with Ledger(site.redis) as ledger, hub_of(site) as hub:
        if stored := await ledger.load_config():
            await streams.create_streams(hub, stored[1])
            await streams.purge_acknowledged(hub)
            return
    await put_in_force(project, project.load(None), site)


def _hand_out_keys(project: Project, config: Config, site: Site) -> bool:
    """Write the credential files, and forget the keys of removed principals for good.

    Returns whether the keys differ from those that `reach broker-config` last printed.
    """
    names = keys.principals(config).keys()
    with project.remembering() as kept:
        seeds = kept["keys"] = {
            n: s for n, s in kept["keys"].items() if n in names or n == keys.HUB
        }
    for name in (names & seeds.keys()) - {subjects.ARBITER}:
        project.write_credentials(Credentials(name, site.nats, seeds[name], site.ca))
    for path in (project.state / "creds").glob("*.json"):
        if path.stem not in names:
            path.unlink()
    return bool(kept.get("printed") != fingerprint(config, seeds))


def fingerprint(config: Config, seeds: dict[str, str]) -> str:
    """Of all that the broker's accounts are made from."""
    accounts = json.dumps([keys.principals(config), seeds], sort_keys=True)
    return hashlib.sha256(accounts.encode()).hexdigest()
