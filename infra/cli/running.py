"""Running an installation, here or on servers of your own."""

import dataclasses
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from reachbus.bus import subjects
from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import CONFIG, ConfigOption, JsonOption, print_json, print_rows, run

commands = typer.Typer()

_RELOAD = (
    "The accounts have changed. Give your broker the output of `reach broker-config`, "
    "and reload each node twice."
)


class Service(StrEnum):
    gateway = "gateway"
    arbiter = "arbiter"
    audit = "audit"
    console = "console"


@commands.command()
def up(config: ConfigOption = CONFIG) -> None:
    """Run the servers, services and agents in the foreground."""
    import asyncio

    import dotenv  # noqa: F401  (without the server extra, say so before anything starts)

    from reachbus.infra.project import Project
    from reachbus.infra.services import run_until_signal
    from reachbus.infra.up import running

    async def stay_up() -> None:
        async with running(Project(config)) as started:
            print(f"ready: the console is at {started.console_url()}", flush=True)
            await asyncio.Future()

    run_until_signal(stay_up())


@commands.command()
def apply(
    check: Annotated[bool, typer.Option("--check", help="Only check the file.")] = False,
    config: ConfigOption = CONFIG,
    json: JsonOption = False,
) -> None:
    """Put an edited reach.yaml in force, with no restart."""
    from reachbus.infra import control
    from reachbus.infra.project import Project

    project = Project(config)
    if check:
        project.load(None)
        print('{"valid": true}' if json else f"{config} is valid.")
        return
    if control.is_up(project.state):
        applied = control.request(project.state, "apply", path=str(project.file))
    else:
        from reachbus.infra import installation

        file = project.load(None)
        if not (file.config.servers.nats and file.config.servers.redis):
            raise control.not_up(project.folder)
        seed = installation.seeds_for(project, file.config)[subjects.SYSTEM]
        site = installation.site_for(project, file, seed)
        applied = run(installation.put_in_force(project, file, site))
    if json:
        print_json(applied)
    else:
        print(f"Version {applied['version']} is in force.")
    if applied["broker_is_behind"]:
        print(_RELOAD, file=sys.stderr)


@commands.command()
def status(config: ConfigOption = CONFIG, json: JsonOption = False) -> None:
    """List the processes of `reach up`."""
    from reachbus.infra import control
    from reachbus.infra.project import Project

    state = control.request(Project(config).state, "status")
    if json:
        print_json(state)
        return
    waiting = [{"name": name, "pid": "restarting"} for name in state["restarting"]]
    print_rows(state["processes"] + waiting, ["name", "pid", "restarts"], as_json=False)
    if state["console_url"]:
        print(f"\nconsole: {state['console_url']}")


@commands.command()
def serve(
    service: Service,
    creds: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Its key, on a host that has no .reach folder."),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The console's address.")
    ] = None,
    config: ConfigOption = CONFIG,
) -> None:
    """Run one service, against `servers:` or beside `reach up`."""
    from reachbus.bus.credentials import read_credentials
    from reachbus.config.site import Site
    from reachbus.infra import control, installation, servers
    from reachbus.infra.project import Project
    from reachbus.infra.services import run_service

    project, is_arbiter = Project(config), service == Service.arbiter
    name = subjects.ARBITER if is_arbiter else subjects.SYSTEM

    def find_site() -> Site:
        file, beside_up = project.read(), control.is_up(project.state)
        given = read_credentials(creds) if creds else None
        if given and given.name != name:
            raise ReachError("invalid", f"The {service} needs the file from `reach creds {name}`.")
        if not (seed := given.seed if given else project.recall()["keys"].get(name)):
            raise ReachError(
                "not_found",
                f"{project.state} has no keys. Run `reach broker-config` here, or pass the file "
                f"from `reach creds {name}` with --creds.",
            )
        project.make_state()
        if service == Service.console and not listen:
            servers.keep_ports(project, ["console"])
        site = installation.site_for(project, file, seed, broker_only=is_arbiter)
        if not (is_arbiter or beside_up):
            run(installation.prepare(project, site))
        return dataclasses.replace(site, console_url=f"http://{listen}") if listen else site

    run_service(service, find_site)


@commands.command("broker-config")
def broker_config(config: ConfigOption = CONFIG) -> None:
    """Print the accounts for a nats-server that you run."""
    from reachbus.identity.accounts import broker_settings
    from reachbus.infra import installation
    from reachbus.infra.project import Project
    from reachbus.infra.servers import broker_text

    project = Project(config)
    loaded = project.load(None).config
    seeds = installation.seeds_for(project, loaded)
    print(broker_text(broker_settings(loaded, seeds)), end="")
    with project.remembering() as kept:
        kept["printed"] = installation.fingerprint(loaded, seeds)


@commands.command()
def creds(
    name: str,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the key first.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a file that only you can read.")
    ] = None,
    config: ConfigOption = CONFIG,
    json: JsonOption = False,
) -> None:
    """Print the credential file of a user, agent or service."""
    from reachbus.bus.credentials import Credentials
    from reachbus.infra import control, installation
    from reachbus.infra.project import Project, credentials_text, write_private

    project = Project(config)
    file = project.read()
    site = installation.site_for(project, file, "", broker_only=True)
    if rotate and control.is_up(project.state):
        control.request(project.state, "rotate", name=name)
    else:
        installation.seeds_for(project, file.config, rotate=[name] if rotate else [])
    if name not in (seeds := project.recall()["keys"]):
        raise installation.no_such_principal(name, seeds)
    credentials = Credentials(name, site.nats, seeds[name], site.ca)
    if name not in (subjects.SYSTEM, subjects.ARBITER):
        project.write_credentials(credentials)
    if output:
        try:
            write_private(output, credentials_text(credentials))
        except OSError as error:
            raise ReachError("invalid", f"Cannot write {output}: {error.strerror}") from error
    else:
        print(credentials_text(credentials), end="")
    if rotate and file.config.servers.nats:
        print(f"{_RELOAD} Until then the old key works and the new one does not.", file=sys.stderr)
