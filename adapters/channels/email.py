"""Email, handed to an SMTP relay."""

import asyncio
import ipaddress
import re
import ssl
from contextlib import suppress
from email.headerregistry import Address
from email.utils import parseaddr
from typing import Any
from urllib.parse import unquote, urlsplit

import aiosmtplib
from pydantic import Field, SecretStr, field_validator

from reachbus.adapters.channels import email_report
from reachbus.adapters.channels.adapter import ChannelAdapter, Secret, Wiring, reveal
from reachbus.adapters.channels.message import Accepted, Item
from reachbus.adapters.faults import Fault, NotSent, Refused, Uncertain
from reachbus.bus.errors import ReachError
from reachbus.config.site import VARIABLE
from reachbus.config.units import Section

PORTS = {"smtp": 587, "smtps": 465}
# Narrower than RFC 5322. A list, a name, a quoted part, `%` or `!` could carry a second address
# past a pattern like `*@example.com`.
_ADDRESS = re.compile(r"(?=[^@]{1,64}@)[\w'+=&#-]+(\.[\w'+=&#-]+)*@[\w-]+(\.[\w-]+)*")


def _is_address(text: str) -> bool:
    return len(text.encode()) <= 254 and _ADDRESS.fullmatch(text) is not None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class EmailSettings(Section):
    url: Secret
    sender: str = Field(alias="from")
    to: list[str] = Field(default_factory=list)  # for a notification that names nobody
    starttls: bool | None = None  # default: required, unless the relay is on this host
    ca: str | None = None

    @field_validator("url")
    @classmethod
    def _is_smtp(cls, secret: SecretStr) -> SecretStr:
        with suppress(ValueError):  # whose text would quote part of a password
            url = urlsplit(reveal(secret))
            if VARIABLE.search(reveal(secret)) or (
                url.scheme in PORTS and url.hostname and url.port != 0
            ):
                return secret
        raise ValueError(
            "write smtp://user:password@host:587 or smtps://..., with the password percent-encoded"
        )

    @field_validator("sender")
    @classmethod
    def _is_sender(cls, text: str) -> str:
        if not (VARIABLE.search(text) or (text.isprintable() and _is_address(parseaddr(text)[1]))):
            raise ValueError("write an address like shop@example.com or Shop <shop@example.com>")
        return text

    @field_validator("to", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("to")
    @classmethod
    def _are_addresses(cls, addresses: list[str]) -> list[str]:
        for text in addresses:
            if not (VARIABLE.search(text) or _is_address(text)):
                raise ValueError(f"{text!r} is not one plain email address")
        return addresses


def _fault(error: aiosmtplib.SMTPResponseException) -> Fault:
    kind = Refused if error.code >= 500 else NotSent
    return kind(f"The mail server answered {error.code}: {error.message}")


class EmailChannel(ChannelAdapter[EmailSettings, list[Item]]):
    Settings = EmailSettings
    timeout = 120
    template_form = "html"
    digest_bytes = 200_000

    def __init__(self, settings: EmailSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        name, address = parseaddr(settings.sender)
        username, _, domain = address.partition("@")
        self._sender = Address(name, username, domain)
        url = urlsplit(reveal(settings.url))
        secure = url.scheme == "smtps"
        starttls = settings.starttls
        if starttls is None:
            starttls = not _is_loopback(url.hostname or "")
        self._relay: dict[str, Any] = {
            "hostname": url.hostname,
            "port": url.port or PORTS[url.scheme],
            "username": unquote(url.username) if url.username else None,
            "password": unquote(url.password or ""),
            "use_tls": secure,
            "start_tls": starttls and not secure,
            "timeout": wiring.timeout,
        }
        if secure or starttls:
            ca = wiring.folder / settings.ca if settings.ca else None
            self._relay["tls_context"] = ssl.create_default_context(cafile=ca)

    def check(self, to: list[str]) -> None:
        if not (to or self.settings.to):
            raise ReachError("invalid", "to: name a recipient; this channel has no default one.")
        for text in to:
            if not _is_address(text):
                raise ReachError("invalid", f"to: {text[:80]!r} is not one plain email address.")

    def render(self, items: list[Item]) -> list[list[Item]]:
        """Composing is left to `post`, in a thread: attachments may be large."""
        return [items]

    async def post(self, part: list[Item], key: str) -> Accepted:
        to = list(dict.fromkeys(part[0].notification.to or self.settings.to))
        message_id = f"<{key}@{self._sender.domain}>"
        smtp = aiosmtplib.SMTP(**self._relay)
        unanswered: type[Fault] = NotSent
        try:
            async with asyncio.timeout(self.wiring.timeout):
                message = await asyncio.to_thread(
                    email_report.compose, part, self._sender, to, message_id, self.wiring.template
                )
                await smtp.connect()
                refused = await self._address(smtp, to, len(message))
                unanswered = Uncertain
                await smtp.data(message)
            with suppress(aiosmtplib.SMTPException, OSError):
                await smtp.quit(timeout=self.wiring.connect_timeout / 2)
        except aiosmtplib.SMTPResponseException as error:
            if 400 <= error.code < 600:
                raise _fault(error) from None
            raise unanswered(f"The mail server's answer makes no sense: {error}") from None
        except OSError as error:  # timeouts and lost connections too
            cause = str(error) or f"no answer within {self.wiring.timeout:g} s"
            raise unanswered(f"The connection to the mail server failed: {cause}") from None
        except aiosmtplib.SMTPException as error:  # it lacks STARTTLS, AUTH or SMTPUTF8
            raise Refused(f"The mail server cannot be used: {error}") from None
        finally:
            smtp.close()
        return Accepted(message_id, detail={"refused": refused} if refused else {})

    async def _address(self, smtp: aiosmtplib.SMTP, to: list[str], size: int) -> dict[str, str]:
        """Write the envelope. Gives the reason for each recipient who was refused for good."""
        if smtp.is_ehlo_or_helo_needed:
            await smtp.ehlo()
        options = [f"SIZE={size}"] if smtp.supports_extension("size") else []
        if not "".join([self._sender.addr_spec, *to]).isascii():
            if not smtp.supports_extension("smtputf8"):
                raise Refused("The mail server takes no addresses outside ASCII (SMTPUTF8).")
            options.append("SMTPUTF8")
        await smtp.mail(self._sender.addr_spec, options=options, encoding="utf-8")
        refused = {}
        for address in to:
            try:
                await smtp.rcpt(address, encoding="utf-8")
            except aiosmtplib.SMTPRecipientRefused as error:
                # After "not now" for one, all wait: a second send would reach the others twice.
                if error.code < 500:
                    raise
                refused[address] = f"{error.code} {error.message}"[:200]
        if len(refused) == len(to):
            raise Refused(f"The mail server refused every recipient: {refused[to[0]]}")
        return refused
