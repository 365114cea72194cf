"""First steps: a project of one's own, and the demo."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from reachbus.bus.errors import ReachError

commands = typer.Typer()


@commands.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Make a small working project."""
    from reachbus.infra.servers import free_port

    shop_port = str(free_port())
    starter = Path(__file__).parents[1] / "starter"
    files = {folder / file.name: file for file in starter.glob("*.*")}
    if taken := [str(path) for path in files if path.exists()]:
        raise ReachError("conflict", f"Nothing was written; {', '.join(taken)} would be replaced.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in files.items():
            path.write_text(source.read_text("utf-8").replace("SHOP_PORT", shop_port), "utf-8")
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(".env\n.reach/\n")
    except OSError as error:
        raise ReachError("invalid", f"Cannot write in {folder}: {error.strerror}") from error
    enter = "" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"
    print(
        f"Wrote {', '.join(sorted(path.name for path in files))}. Start it with\n"
        f"{enter}  reach up\n"
        "and, in a second terminal in that folder, try\n"
        """  reach ask stock.check '{"sku": "A001"}' --as alice"""
    )


@commands.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Then leave the console open.")] = False,
) -> None:
    """Show the whole story, on throw-away servers."""
    from reachbus.infra.demo.story import tell
    from reachbus.infra.services import run_until_signal

    if not run_until_signal(tell(keep)) and not keep:
        raise typer.Abort
