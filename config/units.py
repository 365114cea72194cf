"""Durations, rates and expressions, as people write them in reach.yaml."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from reachbus.config.expressions import check_expression

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)? ?(ms|s|min|m|h|d)")


class Section(BaseModel):
    """A part of reach.yaml. A field that it does not know is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := _DURATION.fullmatch(value.strip())):
        raise ValueError(f"{value!r} is not a duration; write it like 500ms, 10s, 5min, 1h or 7d")
    return float(match[1] or 1) * _SECONDS[match[2]]


Pause = Annotated[float, BeforeValidator(_seconds), Field(ge=0, allow_inf_nan=False)]
Duration = Annotated[Pause, Field(gt=0)]
Expression = Annotated[str, AfterValidator(check_expression)]


class Rate(Section):
    """`5/s`, or `{limit: 5/s, even: true, jitter: 200ms}`."""

    count: int = Field(ge=1, le=1_000_000)
    per: Duration
    even: bool = False  # space the calls out instead of allowing a burst
    jitter: Pause = 0

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        fields = dict(value) if isinstance(value, dict) else {"limit": value}
        if "limit" in fields:
            count, slash, per = str(fields.pop("limit")).partition("/")
            if not slash or not count.strip().isdecimal():
                raise ValueError("write a rate like 5/s, 20/min or 100/10s")
            fields |= {"count": int(count), "per": per}
        return fields
