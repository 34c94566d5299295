"""The SQLite file in which staging keeps its records for one user, who alone can read it."""

import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from broker.model.errors import UnavailableError
from broker.staging.durable_writes import sync

VERSION = 1
_PARAMETERS = 5000  # in one statement

# Paths are stored as bytes, since a file's name need not be UTF-8. A comment names each table's module.
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS syncs (id INTEGER PRIMARY KEY, count);
-- digests.py
CREATE TABLE IF NOT EXISTS digests (path PRIMARY KEY, identity, digest, read_at) WITHOUT ROWID;
-- manifest.py
CREATE TABLE IF NOT EXISTS chunks (id PRIMARY KEY, data);
CREATE TABLE IF NOT EXISTS trees (
    holder, key, position, chunk, PRIMARY KEY (holder, key, position)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS trees_by_chunk ON trees (chunk);
-- contents.py
CREATE TABLE IF NOT EXISTS packs (name PRIMARY KEY, size, data);
CREATE TABLE IF NOT EXISTS contents (digest PRIMARY KEY, pack, start, size) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS contents_by_pack ON contents (pack);
-- snapshots.py
CREATE TABLE IF NOT EXISTS manifests (name PRIMARY KEY, last_write) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS needs (pack, manifest, size, PRIMARY KEY (pack, manifest)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS needs_by_manifest ON needs (manifest);
CREATE TABLE IF NOT EXISTS failures (
    number, manifest, ended_at, PRIMARY KEY (number, manifest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS changes (number, path, accepted, PRIMARY KEY (number, path)) WITHOUT ROWID;
-- bases.py
CREATE TABLE IF NOT EXISTS bases (token, slot, layers, sent_at, swept_at, PRIMARY KEY (token, slot));
-- site_packs.py
CREATE TABLE IF NOT EXISTS site_packs (name PRIMARY KEY, site, sent_at) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS site_members (key, pack, start, header, size, name, mode, mtime);
CREATE INDEX IF NOT EXISTS site_members_by_key ON site_members (key);
CREATE INDEX IF NOT EXISTS site_members_by_pack ON site_members (pack);
-- write_log.py
CREATE TABLE IF NOT EXISTS writes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, number, member, name, path, renamed, actual,
    kind, mode, size, mtime, digest, outcome, was_there, follows, written_at);
CREATE INDEX IF NOT EXISTS writes_by_path ON writes (path, renamed, number);
CREATE INDEX IF NOT EXISTS writes_by_job ON writes (number, member);
CREATE TABLE IF NOT EXISTS own_files (path PRIMARY KEY, stamp, out_dir) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Database:
    """Threads share one connection. The file is created when something is first written."""

    def __init__(self, directory: str) -> None:
        self.directory, self._path = directory, f"{directory}/index.db"
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._is_durable: bool | None = None

    @property
    def exists(self) -> bool:
        return self._connection is not None or os.path.exists(self._path)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        if not self.exists:
            return []
        with self._connected() as connection:
            return connection.execute(query, parameters).fetchall()

    def rows_among(self, query: str, values: Collection[object], *parameters: object) -> Iterator[Any]:
        """Run a query whose `IN (...)` stands for `values`, and comes before its other parameters."""
        listed = list(values)
        for at in range(0, len(listed), _PARAMETERS):
            some = listed[at : at + _PARAMETERS]
            yield from self.rows(query.replace("(...)", f"({','.join('?' * len(some))})"), *some, *parameters)

    def execute(self, statement: str, *parameters: object) -> None:
        self.execute_many(statement, [parameters])

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        if listed := list(rows):
            with self.transaction(), self._connected() as connection:
                connection.executemany(statement, listed)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Any transaction survives a crash of the daemon, and a `durable` one also a loss of power."""
        with self._connected() as connection:
            if connection.in_transaction:
                yield
                return
            if durable is not self._is_durable:
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._is_durable = durable
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                connection.commit()
            finally:
                connection.rollback()

    def sync(self) -> None:
        """Make all earlier transactions durable."""
        with self.transaction(durable=True):
            self.execute("INSERT INTO syncs VALUES (0, 0) ON CONFLICT (id) DO UPDATE SET count = count + 1")

    def shrink(self) -> None:
        """Give the pages of deleted rows back to the file system."""
        if self.rows("SELECT 1 FROM pragma_freelist_count WHERE freelist_count > 64"):
            with self._connected() as connection:
                connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def close(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = self._is_durable = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self.lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except sqlite3.ProgrammingError:
                raise
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise UnavailableError(
                        f"{self._path} is damaged ({error}); stop the daemon and remove {self.directory}, "
                        "after which jobs with inputs are held until you release them"
                    ) from None
                is_io = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_IOERR
                raise self.unwritable(f"{error}, as when a quota is used up" if is_io else error) from None

    def unwritable(self, cause: object) -> UnavailableError:
        return UnavailableError(
            f"the snapshot store {self.directory} cannot be written ({cause}); "
            "free space there, for example with `broker clean`"
        )

    def _open(self) -> sqlite3.Connection:
        try:
            if not os.path.exists(self._path):
                os.makedirs(self.directory, mode=0o700, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
                for directory in (self.directory, parent := os.path.dirname(self.directory)):
                    sync(directory)
                sync(os.path.dirname(parent))
        except OSError as error:
            raise self.unwritable(error.strerror) from None
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            [version] = connection.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise UnavailableError(f"{self._path} was written by a newer broker; upgrade this one")
            if not version:
                connection.executescript(_SCHEMA)
            connection.execute(f"PRAGMA journal_size_limit = {2**22}")
        except BaseException:
            connection.close()
            raise
        return connection


def range_under(path: str) -> tuple[bytes, bytes]:
    """Return the bounds, for `>=` and `<`, of the paths beneath a directory."""
    directory = os.fsencode(path.rstrip("/"))
    return directory + b"/", directory + b"0"
