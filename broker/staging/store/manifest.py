"""Describes a tree of files as a list of entries, and stores such lists in chunks."""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Self

from blake3 import blake3
from msgspec import Struct, msgpack

from broker.staging.store.database import Database

EMPTY_DIGEST = blake3().digest()
ENTRIES_PER_CHUNK = 256  # on average


class Kind(IntEnum):
    FILE = 0
    DIRECTORY = 1
    LINK = 2


class Entry(Struct, gc=False):
    name: str  # under the top of its tree, which itself has the name ""
    kind: Kind
    mode: int
    size: int
    mtime_ns: int
    path: str = ""  # where it is at the gateway, with links resolved
    identity: bytes = b""
    digest: bytes = b""  # of a file's contents; empty until they have been read
    target: str = ""  # a link's target; a file or directory has one if a link to it was followed

    @classmethod
    def of(cls, name: str, path: str, status: os.stat_result, target: str = "") -> Self:
        mode, mtime_ns = status.st_mode, min(max(status.st_mtime_ns, 0), 2**62)
        if not stat.S_ISREG(mode):
            kind = Kind.DIRECTORY if stat.S_ISDIR(mode) else Kind.LINK
            return cls(name, kind, mode & 0o777, 0, mtime_ns, path, target=target)
        identity, digest = identity_of(status), b"" if status.st_size else EMPTY_DIGEST
        return cls(name, Kind.FILE, mode & 0o777, status.st_size, mtime_ns, path, identity, digest, target)


def identity_of(status: os.stat_result) -> bytes:
    """No program can change a file and keep its ctime. The device is left out, since a reboot changes it."""
    return b"%d:%d:%d:%d" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def below(top: str, name: str) -> str:
    """Join the path of a tree's top and an entry's name."""
    if top in ("", "."):
        return name or "."
    return f"{top}/{name}" if name else top


class Chunk(Struct, frozen=True, gc=False):
    id: bytes
    data: bytes


_Row = tuple[bytes, Kind, int, int, int, bytes, bytes, bytes, bytes]
_DECODER = msgpack.Decoder(list[_Row])


def chunks_of(entries: Iterable[Entry]) -> list[Chunk]:
    """The names decide where a chunk ends, so two versions of a tree share most of their chunks."""
    runs: list[list[_Row]] = [[]]
    encode = os.fsencode
    for each in entries:
        name, path, target = encode(each.name), encode(each.path), encode(each.target) if each.target else b""
        row = (name, each.kind, each.mode, each.size, each.mtime_ns, path, each.identity, each.digest, target)
        runs[-1].append(row)
        if name and not zlib.crc32(name) % ENTRIES_PER_CHUNK:
            runs.append([])
    return [Chunk(blake3(data).digest(16), data) for data in map(msgpack.encode, runs)]


def _entries(data: bytes) -> Iterator[Entry]:
    decode = os.fsdecode
    for name, kind, mode, size, mtime_ns, path, identity, digest, target in _DECODER.decode(data):
        link = decode(target) if target else ""
        yield Entry(decode(name), kind, mode, size, mtime_ns, decode(path), identity, digest, link)


class Trees:
    """Stores lists of entries by key. Each belongs to a holder, which is a manifest or an upload."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, holder: str, trees: Iterable[tuple[bytes, Sequence[Chunk]]]) -> None:
        chunks, rows = dict[bytes, bytes](), []
        for key, its in trees:
            chunks |= {each.id: each.data for each in its if each.id not in chunks}
            rows += [(holder, key, at, each.id) for at, each in enumerate(its)]
        with self._database.transaction():
            self._database.execute_many("INSERT OR IGNORE INTO chunks VALUES (?, ?)", chunks.items())
            self._database.execute_many("INSERT OR REPLACE INTO trees VALUES (?, ?, ?, ?)", rows)

    def entries_of_all(self, holders: Sequence[str]) -> Iterator[Entry]:
        """Yield the holders' entries. A chunk that several of them share is read once."""
        rows = self._database.rows_among("SELECT chunk FROM trees WHERE holder IN (...)", holders)
        ids = {id for (id,) in rows}
        for (data,) in self._database.rows_among("SELECT data FROM chunks WHERE id IN (...)", ids):
            yield from _entries(data)

    def drop(self, holder: str) -> None:
        with self._database.transaction():
            ids = self._database.rows("SELECT DISTINCT chunk FROM trees WHERE holder = ?", holder)
            self._database.execute("DELETE FROM trees WHERE holder = ?", holder)
            self._database.execute_many(
                "DELETE FROM chunks WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM trees WHERE chunk = ?1)", ids
            )


class TreeReader:
    """Decodes each chunk once and returns equal trees as one list, so that jobs can share their work."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._chunks: dict[bytes, list[Entry]] = {}
        self._by_ids: dict[tuple[bytes, ...], list[Entry]] = {}
        self._by_key: dict[tuple[str, bytes], list[Entry] | None] = {}

    def get(self, holder: str, key: bytes) -> list[Entry] | None:
        if (holder, key) not in self._by_key:
            with self._database.lock:
                query = "SELECT chunk FROM trees WHERE holder = ? AND key = ? ORDER BY position"
                ids = tuple(id for (id,) in self._database.rows(query, holder, key))
                query = "SELECT id, data FROM chunks WHERE id IN (...)"
                rows = list(self._database.rows_among(query, [id for id in ids if id not in self._chunks]))
            self._chunks |= {id: list(_entries(data)) for id, data in rows}
            if ids and ids not in self._by_ids:
                self._by_ids[ids] = [entry for id in ids for entry in self._chunks[id]]
            self._by_key[holder, key] = self._by_ids.get(ids)
        return self._by_key[holder, key]
