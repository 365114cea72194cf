"""A SOCKS5 proxy through which alone the browser reaches the network.

Playwright's request routing does not see redirects, and the browser would resolve names itself.
Here every connection is judged, and made to an address that was checked.
"""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

from yarl import URL

from reachbus.adapters.faults import Fault
from reachbus.adapters.tools.hosts import Hosts

_NO_AUTHENTICATION = b"\x05\x00"
_GRANTED, _NOT_ALLOWED = (b"\x05" + code + b"\x00\x01" + bytes(6) for code in (b"\x00", b"\x02"))


class Gate:
    def __init__(self) -> None:
        self.refusals: dict[tuple[str | None, int | None], str] = {}
        self._own: set[tuple[str | None, int | None]] = set()
        self._hosts = Hosts([])
        self._open: set[asyncio.StreamWriter] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def allow(self, own: list[str], hosts: Hosts) -> None:
        """From now on, only the origins that the tool's author wrote, and `hosts`."""
        self._own = {(URL(origin).raw_host, URL(origin).port) for origin in own}
        self._hosts = hosts
        self.refusals.clear()
        for writer in self._open:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        try:
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(_NO_AUTHENTICATION)
            form = (await reader.readexactly(4))[3]
            size = {1: 4, 4: 16}.get(form) or (await reader.readexactly(1))[0]
            name = await reader.readexactly(size)
            host = name.decode() if form == 3 else str(ip_address(name))
            far = await self._connect(host, int.from_bytes(await reader.readexactly(2)))
            writer.write(_GRANTED if far else _NOT_ALLOWED)
            if far:
                await asyncio.gather(_pump(reader, far[1]), _pump(far[0], writer))
        except (OSError, EOFError, ValueError):
            pass
        finally:
            self._open.discard(writer)
            writer.close()

    async def _connect(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        try:
            url = URL.build(scheme="http", host=host, port=port)
            found = (
                [host] if (host, port) in self._own else await self._hosts.checked(url, _look_up)
            )
        except Fault as fault:
            self.refusals[host, port] = str(fault)
            return None
        for address in found:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), 5)
        return None


async def _look_up(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
