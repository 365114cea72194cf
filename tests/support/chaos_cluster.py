"""Three NATS nodes, three Redis nodes and three Sentinels, all with TLS, on loopback.

What the nodes say to each other passes through proxies of ours, which can hold it back.
"""

import asyncio
import contextlib
import itertools
import json
import resource
import signal
import subprocess
import threading
import urllib.request

import redis
import trustme

from reachbus.infra.servers import find_program, free_port
from support.stack import wait_until

PASSWORD, SENTINEL_PASSWORD = "ledger-password", "sentinel-password"
_PEERS = "127.0.0.2"  # Redis nodes and Sentinels connect from here, so proxies know them
_NODES = range(3)


class Proxy:
    """While it is not `open`, bytes wait, as they do in a network that drops packets."""

    def __init__(self, loop, port, to, only_from=None):
        self.port, self._to, self._only_from = port, to, only_from
        self._loop, self._open = loop, asyncio.Event()
        self._open.set()
        serving = asyncio.start_server(self._serve, "127.0.0.1", port)
        self.server = asyncio.run_coroutine_threadsafe(serving, loop).result()

    def open(self, on):
        self._loop.call_soon_threadsafe(self._open.set if on else self._open.clear)

    async def _serve(self, reader, writer):
        affected = self._only_from in (None, writer.get_extra_info("peername")[0])

        async def pump(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    if affected:
                        await self._open.wait()
                    sink.write(data)
                    await sink.drain()

        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._to)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))


class Node:
    def __init__(self, argv, log, ready):
        self._argv, self._log, self._ready, self.process = argv, log, ready, None

    def start(self):
        with self._log.open("ab") as log:
            begins = log.tell()
            # SIGXFSZ stays ignored, so that a write past the limit fails as on a full disk.
            self.process = subprocess.Popen(
                self._argv, stdout=log, stderr=log, restore_signals=False
            )
        wait_until(lambda: self._ready in self._log.read_bytes()[begins:] or self.process.poll())
        assert self.process.poll() is None, self._log.read_text()[-2000:]

    def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)

    def fill_disk(self):
        """Until it is started again, every write to a file fails."""
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, 0))


class Cluster:
    def __init__(self, folder):
        self.folder, self._ports = folder, {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        authority = trustme.CA()
        self.ca, self._pem = folder / "ca.pem", folder / "node.pem"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self._pem)
        self._routes = {
            (a, b): Proxy(self._loop, self._port("route", a, b), self._port("cluster", b))
            for a, b in itertools.permutations(_NODES, 2)
        }
        self._fronts = [
            Proxy(self._loop, self._port("front", n), self._port("redis", n), _PEERS)
            for n in _NODES
        ]
        self.nats = [self._nats_node(n) for n in _NODES]
        self.redis = [self._redis_node(n) for n in _NODES]
        self.sentinels = [self._sentinel(n) for n in _NODES]
        self.nats_url = ",".join(f"tls://127.0.0.1:{self._port('nats', n)}" for n in _NODES)
        sentinels = ",".join(f"127.0.0.1:{self._port('sentinel', n)}" for n in _NODES)
        self.redis_url = (
            f"rediss+sentinel://:{PASSWORD}@{sentinels}/reach"
            f"?sentinel_password={SENTINEL_PASSWORD}&ssl_ca_certs={self.ca}"
        )

    def _port(self, *name):
        return self._ports.setdefault(name, free_port(self._ports.values()))

    def _nats_node(self, n):
        tls = {"cert_file": str(self._pem), "key_file": str(self._pem), "ca_file": str(self.ca)}
        routes = [f"nats://127.0.0.1:{self._port('route', n, m)}" for m in _NODES if m != n]
        settings = {
            "server_name": f"n{n}",
            "listen": f"127.0.0.1:{self._port('nats', n)}",
            "http": f"127.0.0.1:{self._port('monitor', n)}",
            "tls": tls | {"timeout": 10},
            "jetstream": {"store_dir": str(self.folder / f"nats{n}"), "max_file_store": 1 << 40},
            "cluster": {
                "name": "reach",
                "listen": f"127.0.0.1:{self._port('cluster', n)}",
                # A port of ours that is closed, so that no route forms around the proxies.
                "advertise": f"127.0.0.1:{self._port('closed', n)}",
                "routes": routes,
                "tls": tls | {"timeout": 10},
            },
        }
        lines = [f"{name}: {json.dumps(value)}" for name, value in settings.items()]
        file = self._write(f"nats{n}", [*lines, "include accounts.conf"])
        argv = [find_program("nats-server"), "-c", file]
        return Node(argv, file.with_suffix(".log"), b"Server is ready")

    def _redis_lines(self, name, n):
        (self.folder / f"{name}{n}").mkdir()
        return [
            *("bind 127.0.0.1", f"bind-source-addr {_PEERS}", f"dir {self.folder}/{name}{n}"),
            *("port 0", f"tls-port {self._port(name, n)}", "tls-replication yes"),
            *(f"tls-cert-file {self._pem}", f"tls-key-file {self._pem}"),
            *(f"tls-ca-cert-file {self.ca}", "tls-auth-clients no"),
        ]

    def _redis_node(self, n):
        lines = [
            *self._redis_lines("redis", n),
            *(f"requirepass {PASSWORD}", f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0"),
            *("appendonly yes", "appendfsync always", "maxmemory-policy noeviction", 'save ""'),
            *("replica-announce-ip 127.0.0.1", f"replica-announce-port {self._port('front', n)}"),
            f"replicaof 127.0.0.1 {self._port('front', 0)}" if n else "",
        ]
        file = self._write(f"redis{n}", lines)
        return Node([find_program("redis-server"), file], file.with_suffix(".log"), b"Ready to")

    def _sentinel(self, n):
        lines = [
            *self._redis_lines("sentinel", n),
            *(f"requirepass {SENTINEL_PASSWORD}", "sentinel announce-ip 127.0.0.1"),
            f"sentinel monitor reach 127.0.0.1 {self._port('front', 0)} 2",
            f"sentinel auth-pass reach {PASSWORD}",
            "sentinel down-after-milliseconds reach 2000",
            "sentinel failover-timeout reach 5000",
        ]
        file = self._write(f"sentinel{n}", lines)
        argv = [find_program("redis-server"), file, "--sentinel"]
        return Node(argv, file.with_suffix(".log"), b"+monitor")

    def _write(self, name, lines):
        (file := self.folder / f"{name}.conf").write_text("\n".join(lines) + "\n")
        return file

    def start_redis(self):
        for node in (*self.redis, *self.sentinels):
            node.start()
            if node is self.redis[-1]:  # a Sentinel looks for replicas only every 10 s
                wait_until(lambda: self._ask("redis", 0, "INFO").get("connected_slaves") == 2)
        wait_until(self.redis_is_whole, 120)

    def start_nats(self, accounts):
        (self.folder / "accounts.conf").write_text(accounts)
        for node in self.nats:
            node.start()
        wait_until(self.nats_is_whole, 120)

    def close(self):
        for node in (*self.nats, *self.redis, *self.sentinels):
            node.stop()

        async def end_proxies():
            for proxy in (*self._routes.values(), *self._fronts):
                proxy.server.close()
            for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end_proxies(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _ask(self, kind, n, *command):
        password = PASSWORD if kind == "redis" else SENTINEL_PASSWORD
        options = {"ssl": True, "ssl_ca_certs": self.ca, "protocol": 2, "retry": None}
        with (
            contextlib.suppress(redis.RedisError),
            redis.Redis("127.0.0.1", self._port(kind, n), password=password, **options) as client,
        ):
            return client.execute_command(*command)
        return {}

    def master(self):
        """By the word of most Sentinels."""
        views = [self._ask("sentinel", n, "INFO").get("master0", {}) for n in _NODES]
        named = [view.get("address") for view in views]
        found = [n for n in _NODES if named.count(f"127.0.0.1:{self._port('front', n)}") >= 2]
        return found[0] if found else None

    def redis_is_whole(self):
        master = self.master()
        nodes = [self._ask("redis", n, "INFO") for n in _NODES if n != master]
        views = [self._ask("sentinel", n, "INFO").get("master0", {}) for n in _NODES]
        return (
            master is not None
            and all(node.get("master_link_status") == "up" for node in nodes)
            and all(node["master_port"] == self._port("front", master) for node in nodes)
            and all(
                (v.get("status"), v.get("slaves"), v.get("sentinels")) == ("ok", 2, 3)
                for v in views
            )
        )

    def _monitor(self, n, page):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{self._port('monitor', n)}/{page}"
        with contextlib.suppress(OSError), direct.open(url, timeout=10) as reply:
            return json.load(reply)
        return {}

    def nats_is_whole(self):
        return all(self._monitor(n, "healthz").get("status") == "ok" for n in _NODES)

    def leader(self, stream):
        """The node that leads this stream."""
        for n in _NODES:
            for account in self._monitor(n, "jsz?streams=1&accounts=1").get("account_details", ()):
                for each in account.get("stream_detail", ()):
                    if each["name"] == stream and each["cluster"].get("leader") == f"n{n}":
                        return self.nats[n]
        return None

    def cut_off(self, node, on=True):
        """From the other servers. Its clients still reach it, which is the dangerous kind."""
        if node in self.redis:
            self._fronts[self.redis.index(node)].open(not on)
            return
        for pair, proxy in self._routes.items():
            if self.nats.index(node) in pair:
                proxy.open(not on)
