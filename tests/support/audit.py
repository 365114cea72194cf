"""The audit service on real servers, fed by the test in the ledger's place."""

import asyncio
import contextlib
import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
import nkeys

from reachbus.audit import chain
from reachbus.audit.archive import Archive
from reachbus.audit.database import open_database
from reachbus.audit.sealer import Sealer
from reachbus.audit.service import serve
from reachbus.bus import subjects
from reachbus.bus.connection import connect
from reachbus.bus.errors import ReachError
from reachbus.bus.events import Answer, Query, Recorded
from reachbus.config.model import Config
from reachbus.config.site import Site
from reachbus.identity.streams import create_streams
from reachbus.ledger.client import Ledger

_numbers = itertools.count(1)


def event(type="note", *, body=None, result=None, **fields):
    """The fields of one event, as the ledger packs them."""
    number = next(_numbers)
    texts = {"body": body, "result": result}
    return {
        "id": f"{number // 8:016x}abcd-{number}",
        "time": time.time(),
        "type": type,
        "trace_id": "t1",
        "user": "alice",
        **{name: json.dumps(v, ensure_ascii=False) for name, v in texts.items() if v is not None},
        **fields,
    }


def recorded(*args, **fields):
    return Recorded(**event(*args, **fields))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _server(command, is_up, **options):
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            while not is_up():
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.02)
            yield
        finally:
            process.send_signal(2)


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def servers(folder):
    """Yields the addresses of NATS and Redis, and the seed of the broker's one user."""
    nats, redis = free_port(), free_port()
    seed = nkeys.encode_seed(secrets.token_bytes(32), nkeys.PREFIX_BYTE_USER)
    public = nkeys.from_seed(bytearray(seed)).public_key.decode()
    (folder / "nats.conf").write_text(
        f'listen: "127.0.0.1:{nats}"\nmax_payload: 8MB\njetstream: {{store_dir: "{folder}"}}\n'
        f"authorization: {{users: [{{nkey: {public}}}]}}\n"
    )
    nats_server = shutil.which("nats-server") or "/usr/sbin/nats-server"
    with (
        _server([nats_server, "-c", folder / "nats.conf"], lambda: _listens(nats)),
        _server(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""],
            lambda: _listens(redis),
            cwd=folder,
        ),
    ):
        yield f"nats://127.0.0.1:{nats}", f"redis://127.0.0.1:{redis}", seed.decode()


@contextlib.contextmanager
def postgres_server():
    """Yields a function that makes an empty archive and returns its URL."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs, port = Path(found).resolve().parent, str(free_port())
    address = ["-h", "127.0.0.1", "-p", port, "-U", "reach", "-d", "postgres", "-q"]
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL will not run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        initdb = [programs / "initdb", "-D", "data", "-U", "reach", "-A", "trust", "-E", "UTF8"]
        subprocess.run([*initdb, "-N", "--no-locale"], check=True, capture_output=True, **options)

        def new_archive():
            name = f"archive{next(_numbers)}"
            psql = [programs / "psql", *address, "-c", f"CREATE SCHEMA {name}"]
            subprocess.run(psql, check=True)
            return f"postgresql://reach@127.0.0.1:{port}/postgres?search_path={name}"

        with _server(
            [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""],
            lambda: subprocess.run([programs / "pg_isready", *address]).returncode == 0,
            **options,
        ):
            yield new_archive


@contextlib.asynccontextmanager
async def open_sealer(url, folder):
    folder.mkdir(parents=True, exist_ok=True)
    db = open_database(url, folder, writable=True)
    try:
        while not await db.try_lock():  # PostgreSQL frees it a moment after its holder has left
            await asyncio.sleep(0.01)
        yield await Sealer.open(Archive(db), folder)
    finally:
        await db.aclose()


class Bench:
    """An empty stream and ledger, and the means to start services on them."""

    def __init__(self, addresses, folder, archive=None):
        nats, redis, seed = addresses
        self.site = Site(folder, [nats], seed, redis, archive)
        self.folder = chain.audit_folder(self.site.state)
        self._services = []

    async def __aenter__(self):
        self.connection = await connect(self.site.nats, self.site.seed, name="test")
        self.ledger = await Ledger(self.site.redis).__aenter__()
        await self.ledger.redis.flushall()
        await create_streams(self.connection, Config())
        return self

    async def __aexit__(self, *_):
        while self._services:
            await self.stop()
        await self.connection.nc.jsm().delete_stream(subjects.AUDIT_STREAM)
        await self.ledger.__aexit__()
        await self.connection.close()

    async def start(self):
        ready = asyncio.get_running_loop().create_future()
        service = asyncio.create_task(serve(self.site, lambda: ready.set_result(None)))
        await asyncio.wait([ready, service], return_when=asyncio.FIRST_COMPLETED)
        if service.done():
            service.result()
        self._services.append(service)
        return service

    async def stop(self):
        """Stop the oldest service."""
        service = self._services.pop(0)
        if service.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                await service

    async def send(self, *events):
        await self.send_bytes(msgspec.msgpack.encode(events))

    async def send_bytes(self, data):
        await self.connection.store(subjects.AUDIT_EVENTS, data)

    async def ask(self, what, only_user=None, **params):
        query = msgspec.json.encode(Query(what, params, only_user))
        reply = await self.connection.nc.request(subjects.AUDIT_QUERIES, query, timeout=30)
        assert len(reply.data) < 4_000_000
        answer = msgspec.json.decode(reply.data, type=Answer)
        if answer.code:
            raise ReachError(answer.code, answer.message)
        return msgspec.json.decode(answer.value)
