"""A configured channel as the gateway uses it: what is the same for every kind."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from reachbus.adapters.channels.adapter import ChannelAdapter, is_web_url
from reachbus.adapters.channels.message import Accepted, Card, Item, Reaction
from reachbus.adapters.faults import Fault, Refused, Uncertain
from reachbus.bus.errors import ReachError
from reachbus.bus.notification import Notification
from reachbus.config.tools import Channel
from reachbus.config.units import Section

MAX_RECIPIENTS = 100
MAX_REASON = 500
# The ledger charges all parts to the rate, but lets them start together. Past a short burst we
# keep under the services' limits over all chats, of which Telegram's 30 a second is the lowest.
_BURST, _PACE = 4, 0.04
_URL = re.compile(r"[a-z][a-z0-9+]{1,15}://\S+")


def _secrets(settings: Section) -> list[str]:
    """Each secret of a section, and the pieces of a secret URL that a service may echo."""
    found: set[str] = set()
    values = [value for _, value in settings]
    values += [each for value in values if isinstance(value, dict) for each in value.values()]
    for value in values:
        if isinstance(value, SecretStr):
            text = value.get_secret_value()
            found.add(text)
            found.update(re.findall(r"(?<=[: ])\S{8,}$", text))  # of `Bearer ...` and `123:...`
            if _URL.match(text):
                url = urlsplit(text)
                pieces = re.findall(r"[^/&=]{8,}", f"{url.path}/{url.query}")
                pieces.append(url.password or "")
                found.update(pieces, map(unquote, pieces))
    return sorted(filter(None, found), key=len, reverse=True)


class BoundChannel:
    def __init__(self, spec: Channel, adapter: ChannelAdapter[Any, Any]) -> None:
        self.spec = spec
        self.timeout = adapter.wiring.timeout  # of each request
        self._adapter = adapter
        self._secrets = _secrets(adapter.settings)
        self.rates = [spec.rate] if spec.rate else adapter.rates
        self.key_window = adapter.key_window
        self.keyed = adapter.key_window > 0
        merges = adapter.merges if spec.digest is None else spec.digest
        self.digest_bytes = adapter.digest_bytes if merges else 0

    def check(self, notification: Notification) -> None:
        """Raise `ReachError` for what this channel can never send."""
        if len(notification.to) > MAX_RECIPIENTS:
            raise ReachError("invalid", f"to: name at most {MAX_RECIPIENTS} recipients.")
        self._adapter.check(notification.to)
        for label, url in notification.links.items():
            if not is_web_url(url):
                raise ReachError(
                    "invalid", f"links: {label[:80]!r} must be an http(s) URL with no spaces."
                )
        if table := notification.table:
            for number, row in enumerate(table.rows, 1):
                if len(row) != len(table.columns):
                    raise ReachError(
                        "invalid",
                        f"table: row {number} has {len(row)} cells "
                        f"for {len(table.columns)} columns.",
                    )

    def cost(self, items: list[Item]) -> int:
        """How many requests `send` makes."""
        try:
            return len(self._render(items))
        except Refused:
            return 1

    def _render(self, items: list[Item]) -> list[Any]:
        try:
            self._adapter.check(items[0].notification.to)  # the channel may have changed since
            return self._adapter.render(items)
        except Refused:
            raise
        except Exception as error:
            raise Refused(self._scrub(f"The message cannot be rendered: {error}")) from None

    async def send(self, items: list[Item], key: str, progress: int = 0) -> Accepted:
        """Send one item, or several as a digest, from part `progress` on. Raises only `Fault`."""
        accepted, parts = [], self._render(items)
        for number, part in list(enumerate(parts))[progress:]:
            if self.rates and number - progress >= _BURST:
                await asyncio.sleep(_PACE)
            part_key = hashlib.sha256(f"{key}/{number}".encode()).hexdigest()[:32]
            try:
                async with self._guard():
                    accepted.append(await self._adapter.post(part, part_key))
            except Fault as fault:
                fault.progress = number
                if len(parts) > 1:  # whoever settles it must know what is still owed
                    place = f"part {number + 1} of {len(parts)}; later parts were not sent"
                    fault.args = (f"{fault} (at {place})",)
                raise
        details = [each.detail for each in accepted if each.detail]
        detail = {"parts": details} if len(details) > 1 else next(iter(details), {})
        if items[0].files and not self._adapter.carries_files:
            detail = detail | {"files_not_sent": [file.name for file in items[0].files]}
        return Accepted(
            accepted[0].message_id if accepted else None,
            all(each.verified for each in accepted),
            detail,
        )

    async def settle(self, card: Card, accepted: Accepted, outcome: str) -> None:
        """Show `outcome` on the card in place of its buttons, where the service allows."""
        for detail in filter(None, accepted.detail.get("parts", [accepted.detail])):
            async with self._guard():
                await self._adapter.settle(card, detail, outcome)

    async def react(self, headers: Mapping[str, str], body: bytes) -> Reaction:
        try:
            return await self._adapter.react(headers, body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Reaction(400, b"This is not a callback that the service sends.")

    @asynccontextmanager
    async def _guard(self) -> AsyncIterator[None]:
        """Bound one request in time, and let out only a `Fault` that holds no secret."""
        try:
            # Later than the adapter's own timeouts, which know whether anything was sent.
            async with asyncio.timeout(self.timeout + self.spec.connect_timeout):
                yield
        except Fault as fault:
            fault.args = (self._scrub(str(fault)),)
            raise fault from None
        except TimeoutError:
            raise Uncertain(f"No answer came within {self.timeout:g} s.") from None
        except Exception as error:
            raise Uncertain(self._scrub(f"{type(error).__name__}: {error}")) from None

    def _scrub(self, text: str) -> str:
        text = _URL.sub("[URL]", text)
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return " ".join(text.split())[:MAX_REASON]
