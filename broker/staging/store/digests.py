"""Hashes files at the gateway. A file whose size, times and inode are unchanged is not read again."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from blake3 import blake3

from broker.staging.store.database import Database
from broker.staging.store.manifest import Entry, identity_of
from broker.staging.tar import CHUNK

KEEP_S = 90 * 86400


def seconds_until_settled(identity: bytes) -> float:
    """Two writes within one tick of the clock leave the same times, so an identity counts only after it."""
    ctime_ns = int(identity.rpartition(b":")[2])
    tick = 0.02 if ctime_ns % 10**9 else 2  # A file system with whole seconds may count them in twos.
    return min(max(ctime_ns / 1e9 + tick - time.time(), 0), tick)


@contextmanager
def open_file(path: str) -> Iterator[int]:
    """Open a descriptor for reading. It does not block, in case a named pipe has taken the file's place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_range(descriptor: int, start: int, size: int) -> Iterator[bytes]:
    """The result is shorter if the file ends before the range does."""
    end = start + size
    while start < end and (data := os.pread(descriptor, min(end - start, CHUNK), start)):
        start += len(data)
        yield data


def digest_of(chunks: Iterable[bytes]) -> bytes:
    hasher = blake3()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.digest()


def digest_at(path: str) -> bytes:
    """Hash a temporary file, whose digest is not worth remembering."""
    with open(path, "rb") as file:
        return digest_of(iter(lambda: file.read(CHUNK), b""))


class Digests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def fill(self, entries: Sequence[Entry]) -> None:
        """Fill in the digests that are already known."""
        paths = [os.fsencode(each.path) for each in entries]
        query = "SELECT path, identity, digest FROM digests WHERE path IN (...)"
        rows = self._database.rows_among(query, paths)
        known = {(path, identity): digest for path, identity, digest in rows}
        for path, each in zip(paths, entries, strict=True):
            each.digest = each.digest or known.get((path, each.identity), b"")

    def remember(self, entries: Iterable[Entry]) -> None:
        """Store the digests. Each file must have been read after its identity had settled."""
        now = int(time.time())
        rows = ((os.fsencode(each.path), each.identity, each.digest, now) for each in entries)
        self._database.execute_many("INSERT OR REPLACE INTO digests VALUES (?, ?, ?, ?)", rows)

    def read(self, path: str) -> Entry:
        """Describe the file as it is now, with its digest. Raise OSError if it cannot be read."""
        with open_file(path) as descriptor:
            entry = Entry.of("", path, os.fstat(descriptor))
            if not entry.identity:
                return entry
            self.fill([entry])
            if not entry.digest:
                has_settled = not seconds_until_settled(entry.identity)
                entry.digest = digest_of(read_range(descriptor, 0, entry.size))
                if has_settled and identity_of(os.fstat(descriptor)) == entry.identity:
                    self.remember([entry])
            return entry

    def prune(self) -> None:
        self._database.execute("DELETE FROM digests WHERE read_at < ?", time.time() - KEEP_S)
