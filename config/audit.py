"""The `audit:` section."""

from typing import Annotated

from pydantic import Field

from reachbus.config.units import Duration, Section


class Audit(Section):
    retention: Duration | None = 365 * 86400  # null keeps events for ever
    redact: list[Annotated[str, Field(min_length=1)]] = []  # field names, hidden wherever they are
