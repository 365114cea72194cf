"""SQLite and PostgreSQL behind one small interface.

Statements are written once, in SQLite's words with `$1` parameters, and reworded for PostgreSQL.
"""

import asyncio
import contextlib
import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

Statement = tuple[str, Sequence[Any]]
_T = TypeVar("_T")

_POSTGRES_WORDS = {
    "BLOB": "BYTEA",
    "INTEGER": "BIGINT",
    " WITHOUT ROWID": "",
    "instr(": "pg_catalog.position(",
    "json_each(": "json_array_elements_text(",
}
_SEALER_LOCK = int.from_bytes(b"reachaud")


class ArchiveError(Exception):
    """The archive cannot be used as it is. The message says why."""


class Database(Protocol):
    postgres: bool

    async def read(self, sql: str, *params: Any) -> list[Any]: ...

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run all or none, and return once they are on disk."""

    async def try_lock(self) -> bool:
        """Become the only writer, for as long as this stays open."""

    async def has_table(self, name: str) -> bool: ...

    async def aclose(self) -> None: ...


class _Sqlite:
    postgres = False

    def __init__(self, path: Path, writable: bool) -> None:
        self._path = path
        self._lock: int | None = None
        if writable:
            path.touch(0o600)
        elif not path.exists():
            raise ArchiveError(f"There is no archive at {path}.")
        # A connection and a thread each, so that a long search never delays a commit.
        self._reading, self._writing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._reader, self._writer = (
            sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            for _ in range(2)
        )

    async def _run(self, thread: ThreadPoolExecutor, job: Callable[[], _T]) -> _T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, job)
        except sqlite3.Error as error:
            raise ArchiveError(f"The archive at {self._path} failed: {error}") from error

    async def read(self, sql: str, *params: Any) -> list[Any]:
        return await self._run(
            self._reading, lambda: self._reader.execute(sql.replace("$", "?"), params).fetchall()
        )

    async def write(self, statements: Sequence[Statement]) -> None:
        def commit() -> None:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                for sql, params in statements:
                    self._writer.execute(sql.replace("$", "?"), params)

        await self._run(self._writing, commit)

    async def try_lock(self) -> bool:
        if self._lock is None:
            self._lock = os.open(self._path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        settings = "PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        await self._run(self._writing, lambda: self._writer.executescript(settings))
        return True

    async def has_table(self, name: str) -> bool:
        return bool(await self.read("SELECT 1 FROM sqlite_master WHERE name = $1", name))

    async def aclose(self) -> None:
        for thread, connection in ((self._reading, self._reader), (self._writing, self._writer)):
            await self._run(thread, connection.close)
            thread.shutdown()
        if self._lock is not None:
            os.close(self._lock)


class _Postgres:
    postgres = True

    def __init__(self, url: str) -> None:
        try:
            import asyncpg
        except ImportError:
            raise ArchiveError(
                "A PostgreSQL archive needs the `postgres` extra: install reachbus[postgres]."
            ) from None
        self._driver = asyncpg
        self._url = url
        self._pool: Any = None
        self._writer: Any = None
        self._writing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def _translated(self) -> AsyncIterator[None]:
        driver = self._driver
        try:
            yield
        except (
            driver.PostgresError,
            driver.InterfaceError,
            driver.InternalClientError,
            OSError,
        ) as error:
            raise ArchiveError(f"The PostgreSQL archive failed: {error}") from error

    @staticmethod
    def _reword(sql: str) -> str:
        for ours, theirs in _POSTGRES_WORDS.items():
            sql = sql.replace(ours, theirs)
        return sql

    async def read(self, sql: str, *params: Any) -> list[Any]:
        async with self._translated():
            self._pool = self._pool or await self._driver.create_pool(
                self._url, min_size=0, max_size=4, timeout=10, server_settings={"jit": "off"}
            )
            return list(await self._pool.fetch(self._reword(sql), *params))

    async def write(self, statements: Sequence[Statement]) -> None:
        # On the connection that holds the lock, so that a writer who lost it cannot write.
        async with self._writing, self._translated(), self._writer.transaction():
            for sql, params in statements:
                await self._writer.execute(self._reword(sql), *params)

    async def try_lock(self) -> bool:
        async with self._translated():
            if self._writer is None or self._writer.is_closed():
                self._writer = await self._driver.connect(self._url, timeout=10, command_timeout=60)
                # The server frees the lock of a vanished host only once it notices.
                await self._writer.execute(
                    "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; "
                    "SET tcp_keepalives_count = 3"
                )
            return bool(
                await self._writer.fetchval("SELECT pg_try_advisory_lock($1)", _SEALER_LOCK)
            )

    async def has_table(self, name: str) -> bool:
        return bool(await self.read("SELECT 1 WHERE to_regclass($1) IS NOT NULL", name))

    async def aclose(self) -> None:
        for opened in (self._pool, self._writer):
            if opened:
                opened.terminate()


def open_database(url: str | None, place: Path, *, writable: bool = False) -> Database:
    """Without a URL, `place` is the SQLite file or its folder."""
    if url is None:
        return _Sqlite(place / "archive.db" if place.is_dir() else place, writable)
    if not url.startswith(("postgresql://", "postgres://")):
        raise ArchiveError(
            "servers.archive must start with postgresql://; leave it out for SQLite."
        )
    return _Postgres(url)
