"""Finds the kinds of channel, and builds each configured channel when it is first used."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import ValidationError

from reachbus.adapters.channels.adapter import ChannelAdapter, Wiring
from reachbus.adapters.channels.bound import BoundChannel
from reachbus.adapters.channels.templates import Template
from reachbus.adapters.outbound import Outbound
from reachbus.bus.errors import ReachError
from reachbus.config.model import Config
from reachbus.config.site import Site, resolve
from reachbus.config.tools import Channel
from reachbus.config.units import Section

__all__ = ["BoundChannel", "Switchboard", "check_channel", "kinds"]


@cache
def kinds() -> dict[str, EntryPoint]:
    """Each kind of channel by name. Nothing is imported until its `load()`."""
    return {point.name: point for point in entry_points(group="reachbus.channels")}


def check_channel(name: str, channel: Channel, variables: Mapping[str, str] | None) -> None:
    """Raise `ValidationError` (within the adapter's section) or `ValueError` for a mistake."""
    _read(name, channel, variables)


def _read(
    name: str, channel: Channel, variables: Mapping[str, str] | None
) -> tuple[type[ChannelAdapter[Any, Any]], Section, Template | None]:
    keys = list(channel.model_extra or ())
    for key in keys:
        if key not in kinds():
            close = get_close_matches(key, [*kinds(), *Channel.model_fields], n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(sorted(kinds()))}"
            raise ValueError(f"{key!r} is neither a kind of channel nor a setting; {hint}")
    if len(keys) != 1:
        raise ValueError(
            f"channel {name} needs exactly one of {', '.join(keys or sorted(kinds()))}"
        )
    try:
        kind: type[ChannelAdapter[Any, Any]] = kinds()[channel.kind].load()
    except ImportError as error:
        raise ValueError(f"{channel.kind} channels cannot be loaded: {error}") from None
    section = channel.settings if variables is None else resolve(channel.settings, variables)
    template = Template(channel.template, kind.template_form) if channel.template else None
    return kind, kind.Settings.model_validate(section), template


class Switchboard:
    def __init__(self, site: Site, outbound: Outbound) -> None:
        self._site = site
        self._client = outbound.client()
        self._specs: dict[str, Channel] = {}
        self._bound: dict[str, BoundChannel] = {}

    def configure(self, config: Config) -> None:
        """Sends in flight finish as they began. Later ones read their secrets afresh."""
        self._specs = config.channels
        self._bound = {}

    def get(self, name: str) -> BoundChannel:
        if name not in self._bound:
            self._bound[name] = self._build(name)
        return self._bound[name]

    def _build(self, name: str) -> BoundChannel:
        if (spec := self._specs.get(name)) is None:
            raise ReachError("unavailable", f"There is no channel {name} in the configuration.")
        try:
            kind, settings, template = _read(name, spec, self._site.variables())
            timeout = spec.timeout or kind.timeout
            wiring = Wiring(
                self._client, template, timeout, spec.connect_timeout, self._site.folder
            )
            return BoundChannel(spec, kind(settings, wiring))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, (spec.kind, *first['loc'])))}: {first['msg']}"
        except (ValueError, OSError) as error:
            cause = str(error)
        raise ReachError("unavailable", f"Channel {name} cannot be used: {cause}")

    async def close(self) -> None:
        await self._client.aclose()
