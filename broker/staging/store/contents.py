"""Stores snapshots' file contents by hash, in packs, so that many files cost one inode and one sync."""

import os
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from broker.model.errors import UnavailableError
from broker.model.units import KIB, MIB
from broker.staging.durable_writes import begin_sync, sync
from broker.staging.store.database import Database
from broker.staging.store.digests import open_file, read_range

IN_DATABASE = 64 * KIB  # A pack up to this size is stored as a row, which saves two of three syncs.
_BUFFER = 2 * MIB


class Location(NamedTuple):
    pack: str
    start: int
    size: int


class ContentStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.pinned: Counter[str] = Counter()  # packs being written or read; guarded by the database lock
        self.known_size: int | None = None  # cached, since the sum reads every pack's row

    def path_of(self, pack: str) -> str:
        return f"{self.database.directory}/{pack}.pack"

    def size(self) -> int:
        with self.database.lock:
            if self.known_size is None:
                rows = self.database.rows("SELECT sum(size) FROM packs")
                self.known_size = sum(size or 0 for (size,) in rows)
            return self.known_size

    def remove(self, pack: str) -> None:
        """Remove the pack's rows. `remove_orphans` removes its file once this has been committed."""
        self.known_size = None
        self.database.execute("DELETE FROM contents WHERE pack = ?", pack)
        self.database.execute("DELETE FROM packs WHERE name = ?", pack)

    def remove_orphans(self) -> None:
        """Remove the files that no row names, such as those of a submit that a crash cut off."""
        with self.database.lock, suppress(OSError):
            known = {name for (name,) in self.database.rows("SELECT name FROM packs WHERE data IS NULL")}
            for name, suffix in map(os.path.splitext, os.listdir(self.database.directory)):
                if suffix == ".pack" and name not in known and not self.pinned[name]:
                    os.unlink(self.path_of(name))


class ContentReader:
    """Reads contents, and pins the packs that it has found until it is closed."""

    def __init__(self, store: ContentStore) -> None:
        self.found: dict[bytes, Location] = {}
        self._store, self._pinned = store, set[str]()
        self._rows: dict[str, bytes | None] = {}  # the packs that have been read; None for a file

    def find(self, digests: Collection[bytes]) -> None:
        query = "SELECT digest, pack, start, size FROM contents WHERE digest IN (...)"
        with self._store.database.lock:
            for digest, pack, start, size in self._store.database.rows_among(query, digests):
                self.found[digest] = Location(pack, start, size)
                self.pin(pack)

    def pin(self, pack: str) -> None:
        if pack not in self._pinned:
            self._pinned.add(pack)
            with self._store.database.lock:
                self._store.pinned[pack] += 1

    def read(self, digest: bytes) -> Iterator[bytes]:
        """Several threads may read at once."""
        pack, start, size = self.found[digest]
        try:
            for data in self._range(pack, start, size):
                size -= len(data)
                yield data
            if size:
                raise OSError(0, "it has been cut short")
        except OSError as error:
            with self._store.database.transaction():
                self._store.remove(pack)  # The next try reads the user's files, if they are unchanged.
            raise UnavailableError(f"{self._store.path_of(pack)} cannot be read ({error.strerror})") from None

    def close(self) -> None:
        with self._store.database.lock:
            self._store.pinned -= Counter(self._pinned)
        self._pinned.clear()

    def _range(self, pack: str, start: int, size: int) -> Iterator[bytes]:
        if pack not in self._rows:
            rows = self._store.database.rows("SELECT data FROM packs WHERE name = ?", pack)
            self._rows[pack] = rows[0][0] if rows else None
        if (data := self._rows[pack]) is not None:
            yield data[start : start + size]
            return
        with open_file(self._store.path_of(pack)) as descriptor:
            yield from read_range(descriptor, start, size)


class PackWriter:
    """Writes one new pack. Call `finish` and then `commit` in a durable transaction, or else `discard`."""

    def __init__(self, store: ContentStore, reader: ContentReader) -> None:
        self.name, self.size = secrets.token_hex(10), 0
        self.contents: dict[bytes, Location] = {}
        self._store, self._path = store, store.path_of(self.name)
        self._pending, self._written = list[bytes](), 0
        self._descriptor: int | None = None
        reader.pin(self.name)

    def write(self, chunks: Iterable[bytes]) -> Location:
        start = self.size
        for chunk in chunks:
            self._pending.append(chunk)
            self.size += len(chunk)
            if self.size - self._written >= _BUFFER:
                self._flush()
        return Location(self.name, start, self.size - start)

    def finish(self) -> None:
        if self.size > IN_DATABASE:
            self._flush(is_last=True)

    def commit(self) -> None:
        database, data = self._store.database, b"".join(self._pending) if self.size <= IN_DATABASE else None
        if self.contents:
            self._store.known_size = self._store.size() + self.size
            database.execute("INSERT INTO packs VALUES (?, ?, ?)", self.name, self.size, data)
            rows = sorted((digest, *location) for digest, location in self.contents.items())
            database.execute_many("INSERT OR REPLACE INTO contents VALUES (?, ?, ?, ?)", rows)

    def discard(self) -> None:
        self._close()
        if self.contents:  # Its commit may have been rolled back.
            self._store.known_size = None
        self.contents.clear()
        with suppress(OSError):
            os.unlink(self._path)

    def _flush(self, *, is_last: bool = False) -> None:
        try:
            if self._descriptor is None:
                os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            start, left = self._written, memoryview(b"".join(self._pending))
            self._pending.clear()
            while left:
                left = left[os.write(self._descriptor, left) :]
            self._written = self.size
            if is_last:
                os.fsync(self._descriptor)
                self._close()
                sync(os.path.dirname(self._path))
            else:
                begin_sync(self._descriptor, start, self._written)
        except OSError as error:
            raise self._store.database.unwritable(error.strerror) from None

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
