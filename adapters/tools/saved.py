"""Small files that adapters keep in the state folder between runs."""

import os
import tempfile
from pathlib import Path


def save_privately(path: Path, data: bytes) -> None:
    """Readable by this user only, and never seen half written."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
