"""Which hosts a tool may visit when an argument, a page or a redirect chooses the address."""

import re
from collections.abc import Awaitable, Callable, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated

from pydantic import AfterValidator, IPvAnyNetwork
from yarl import URL

from reachbus.adapters.faults import NotSent, Refused

_ENTRY = re.compile(r"(\*|(?:\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Python counts these as global, though they lead to this host's own network or embed an address.
_INDIRECT = [
    ip_network(block)
    for block in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16")
]


def _entry(text: str) -> str:
    if not _ENTRY.fullmatch(text):
        raise ValueError("write a host like example.com, *.example.com or 10.0.0.5:8080")
    return text


Host = Annotated[str, AfterValidator(_entry)]
Network = IPvAnyNetwork
LookUp = Callable[[str, int], Awaitable[list[str]]]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:  # mapped and NAT64 forms too
        return False
    indirect = any(address in block for block in _INDIRECT)
    return address.is_global and not address.is_multicast and not indirect


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


class Hosts:
    """A host must be listed, and its addresses must be public or be listed themselves."""

    def __init__(self, entries: Iterable[str], private: Iterable[Network] = ()) -> None:
        self._entries: list[tuple[str, int | None]] = []
        self._private = list(private)
        for entry in entries:
            match = _ENTRY.fullmatch(entry)
            assert match
            star, name = ("*", match[1][1:]) if match[1][0] == "*" else ("", match[1])
            dot = "." if star and name else ""
            plain = URL(f"http://{name.lstrip('.')}").raw_host if name else ""
            self._entries.append((f"{star}{dot}{plain}", int(match[2]) if match[2] else None))

    def lists(self, url: URL) -> bool:
        if url.scheme not in ("http", "https") or not url.raw_host or url.raw_user is not None:
            return False
        host = url.raw_host.lower().removesuffix(".")
        return any(
            (host.endswith(name[1:]) if name[0] == "*" else host == name)
            and port in (None, url.port)
            for name, port in self._entries
        )

    def _permits(self, address: IPv4Address | IPv6Address, port: int) -> bool:
        return (
            is_public(address)
            or any(address in network for network in self._private)
            or any(
                listed_port in (None, port)
                and (address.is_loopback if name == "localhost" else _address(name) == address)
                for name, listed_port in self._entries
            )
        )

    async def checked(self, url: URL, look_up: LookUp) -> list[str]:
        """The addresses to connect to. Connect to one of these, and never to the name again."""
        if not self.lists(url):
            where = url.host_port_subcomponent or "that address"
            raise Refused(f"{where[:200]} is not among this tool's `hosts`")
        host, port = url.raw_host or "", url.port or 0
        try:
            found = [host] if _address(host) else await look_up(host, port)
        except (OSError, UnicodeError):
            raise NotSent(f"the name {host[:200]} was not found") from None
        if not all(self._permits(ip_address(address), port) for address in found):
            raise Refused(f"{host} leads to a private address that is not listed under `private`")
        return found
