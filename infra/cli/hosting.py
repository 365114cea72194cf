"""Containers, backup and restore."""

from pathlib import Path
from typing import Annotated

import typer

from reachbus.bus.errors import ReachError
from reachbus.infra.cli.common import CONFIG, ConfigOption, run

commands = typer.Typer()

_HEADER = "# Written by `reach compose`. Put your own changes in compose.override.yaml.\n"
_HALTED = (
    "Work that is not idempotent is stopped, since it may have been done after the backup. "
    "Look at `reach actions`, then run `reach resume ledger`."
)


@commands.command()
def compose(
    image: Annotated[str, typer.Option(help="The image built from infra/Dockerfile.")] = "reachbus",
    config: ConfigOption = CONFIG,
) -> None:
    """Write compose.yaml: a container for each service and agent."""
    import yaml

    from reachbus.infra.compose import describe
    from reachbus.infra.project import Project

    project = Project(config)
    path = project.folder / "compose.yaml"
    if path.exists() and _HEADER.strip().encode() not in path.read_bytes():
        raise ReachError("conflict", f"{path} was not written by this command. Move it aside.")
    text = yaml.safe_dump(describe(project, image), sort_keys=False, allow_unicode=True, width=1000)
    path.write_text(_HEADER + text, "utf-8")
    print(f"Wrote {path}. Run `reach apply`, then `docker compose up --build`.")


@commands.command()
def backup(file: Path, config: ConfigOption = CONFIG) -> None:
    """Copy a stopped installation's keys, streams, ledger and audit trail to a file."""
    from reachbus.infra.backup import save
    from reachbus.infra.project import Project

    save(Project(config), file)
    print(f"Wrote {file}. It holds every key, so keep it as you keep secrets.")


@commands.command()
def restore(file: Path, config: ConfigOption = CONFIG) -> None:
    """Unpack a backup beside reach.yaml."""
    from reachbus.infra import backup
    from reachbus.infra.project import Project

    backup.restore(project := Project(config), file)
    print(f"Restored. {_HALTED}" if project.restored.exists() else "Restored.")


@commands.command()
def halt(config: ConfigOption = CONFIG) -> None:
    """Tell the ledger that you have restored your own Redis, before a gateway starts."""
    from reachbus.infra import installation
    from reachbus.infra.project import Project
    from reachbus.ledger.client import Ledger

    project = Project(config)
    site = installation.site_for(project, project.read(), "")

    async def tell() -> None:
        async with Ledger(site.redis) as ledger:
            if stored := await ledger.load_config():
                ledger.configure(stored[1])
            await ledger.halt()

    run(tell())
    print(_HALTED)
