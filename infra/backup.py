"""A copy of `.reach/`, and starting from one without repeating what happened since."""

import os
import tarfile
import tempfile
import zlib
from pathlib import Path

from reachbus.bus.errors import ReachError
from reachbus.infra.project import Project
from reachbus.infra.up import alone_in


def save(project: Project, archive: Path) -> None:
    """Only while nothing runs, so that streams, ledger and audit trail are of one moment."""
    if not (project.state / "installation.json").exists():
        raise ReachError("not_found", f"There is no installation in {project.state} to back up.")
    if archive.resolve().is_relative_to(project.state.resolve()):
        raise ReachError("invalid", f"Keep the backup outside {project.state}.")
    try:
        with alone_in(project), tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            (partial := Path(folder, "backup")).touch(0o600)
            with partial.open("wb") as file:
                with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar:
                    tar.dereference = True  # a folder may be a link to another disk
                    tar.add(project.state, project.state.name)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(archive)
    except OSError as error:
        raise ReachError("failed", f"Cannot write {archive}: {error}") from error
    except ReachError as error:
        raise ReachError(error.code, f"{error.message} Stop it for the backup.") from None


def restore(project: Project, archive: Path) -> None:
    if project.state.exists():
        raise ReachError("conflict", f"{project.state} exists. Stop everything and move it aside.")
    try:
        with tempfile.TemporaryDirectory(dir=project.folder) as folder:
            with tarfile.open(archive, "r:gz") as tar:
                tar.extractall(folder, filter="data")
                while tar.fileobj.read(1 << 20):  # the checksum comes last
                    pass
            unpacked = Project(Path(folder, project.file.name))
            if not unpacked.recall()["keys"]:
                raise ReachError("invalid", f"{archive} was not written by `reach backup`.")
            # With a Redis of the user's own, the ledger was not in the backup.
            if (unpacked.state / "redis").exists():
                unpacked.restored.touch()
            unpacked.state.chmod(0o700)
            unpacked.state.rename(project.state)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise ReachError("invalid", f"Cannot restore from {archive}: {error}") from error
