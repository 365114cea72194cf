"""A nats-server and a redis-server started by hand, as a user with `servers:` would."""

import signal
import subprocess

from reachbus.infra.servers import find_program, free_port
from support.stack import wait_until


class _Server:
    def __init__(self, log, argv, ready):
        self.log, self._argv, self._ready = log, argv, ready
        log.touch()

    def __enter__(self):
        seen = self._count(self._ready)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._argv, stdout=log, stderr=log)
        wait_until(lambda: self._count(self._ready) > seen or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _count(self, words):
        return self.log.read_text().count(words)


class OwnBroker(_Server):
    """Includes `accounts.conf` from its folder."""

    def __init__(self, folder, name="nats", port=None, settings=""):
        self.port = port or free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        (file := folder / f"{name}.conf").write_text(
            f'server_name: {name}\nlisten: "127.0.0.1:{self.port}"\n'
            f'jetstream {{store_dir: "{folder / name}"}}\n{settings}\ninclude accounts.conf\n'
        )
        argv = [find_program("nats-server"), "-c", file]
        super().__init__(folder / f"{name}.log", argv, "Server is ready")

    def reload_twice(self):
        for done in (count := self._count("Reloaded server"), count + 1):
            self.process.send_signal(signal.SIGHUP)
            wait_until(lambda done=done: self._count("Reloaded server") > done)


class OwnRedis(_Server):
    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://:own-password@127.0.0.1:{port}"
        argv = [find_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
        argv += ["--requirepass", "own-password", "--dir", folder]
        argv += ["--appendonly", "yes", "--appendfsync", "always"]
        super().__init__(folder / "redis.log", argv, "Ready to accept")
