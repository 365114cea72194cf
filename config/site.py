"""Where one installation runs, as seen from this host."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


class MissingVariable(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the variable {name} is not set; set it in the environment or in .env")


def resolve(value: Any, variables: Mapping[str, str]) -> Any:
    """Fill in `${NAME}` in every text within `value`."""
    if isinstance(value, dict):
        return {key: resolve(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return VARIABLE.sub(lambda match: variables[match[1]], value)
    except KeyError as error:
        raise MissingVariable(error.args[0]) from None


@dataclass(frozen=True)
class Site:
    """What a service is started with. Each has `async def serve(site, ready)` in `service.py`."""

    folder: Path  # holds reach.yaml
    nats: list[str] = field(repr=False)
    seed: str = field(repr=False)  # the nkey of this service's account
    redis: str = field(repr=False)
    archive: str | None = field(default=None, repr=False)  # None: SQLite in `state`
    console_url: str | None = None
    ca: str | None = None

    @property
    def state(self) -> Path:
        return self.folder / ".reach"

    def variables(self) -> dict[str, str]:
        """The environment over .env, read afresh so that `reach apply` sees a new secret."""
        from dotenv import dotenv_values

        saved = dotenv_values(self.folder / ".env", encoding="utf-8-sig", interpolate=False)
        return {name: value for name, value in saved.items() if value is not None} | {**os.environ}
