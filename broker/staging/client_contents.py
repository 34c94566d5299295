"""Finds contents among a user's earlier uploads, so that a remote client need not send them again."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Annotated

from blake3 import blake3
from msgspec import Meta, Struct

from broker.staging.tar import CHUNK


class RemoteFile(Struct, array_like=True):
    """This is one line of a remote client's manifest."""

    path: str  # The path is the client's, without its first slash.
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    size: Annotated[int, Meta(ge=0)]
    mode: int
    mtime_ns: Annotated[int, Meta(ge=0, le=2**62)]


class ContentIndex:
    """The index only gives hints. A job may have changed a file, so each copy is checked by its hash."""

    def __init__(self, shelf: Path) -> None:
        self._shelf, self._path = shelf, shelf / "contents.db"

    def find(self, digests: Iterable[str]) -> dict[str, Path]:
        found = {}
        with self._connected() as index:
            for digest in digests:
                for upload, path in index.execute(
                    "SELECT upload, path FROM files WHERE digest = ?", [digest]
                ):
                    found[digest] = self._shelf / upload / "files" / os.fsdecode(path)
        return found

    def add(self, upload: str, paths: Mapping[str, str]) -> None:
        """The newest upload is named for each digest, because it will be the last to go."""
        rows = ((digest, upload, os.fsencode(path)) for digest, path in paths.items())
        with self._connected() as index:
            index.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)

    def forget(self, upload: str) -> None:
        with self._connected() as index:
            index.execute("DELETE FROM files WHERE upload = ?", [upload])

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with closing(self._open()) as index, suppress(sqlite3.DatabaseError), index:
            yield index

    def _open(self) -> sqlite3.Connection:
        """An index that cannot be used is begun anew, which costs only an upload."""
        try:
            index = sqlite3.connect(self._path, timeout=60)
            index.executescript(
                "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;"
                "CREATE TABLE IF NOT EXISTS files (digest TEXT PRIMARY KEY, upload TEXT, path BLOB);"
                "CREATE INDEX IF NOT EXISTS by_upload ON files (upload);"
            )
        except sqlite3.DatabaseError:
            self._path.unlink(missing_ok=True)
            return sqlite3.connect(":memory:")
        return index


def copy_if_intact(source: Path, file: RemoteFile, path: Path) -> bool:
    """Make the file from `source`, and return False if that does not have its contents any more."""
    if not os.path.isfile(source):
        return False
    try:
        content = source.open("rb")
    except OSError:
        return False
    with content:
        if os.fstat(content.fileno()).st_size != file.size:
            return False
        if write_file(content, path, file.mode, file.mtime_ns) == file.digest:
            return True
    path.unlink()
    return False


def write_file(content: IO[bytes], path: Path, mode: int, mtime_ns: int) -> str:
    """Return the digest. The file is never a hard link, because a change of links counts as a change."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # An earlier try may have left it read-only.
    hasher = blake3()
    with path.open("wb") as file:
        for chunk in iter(partial(content.read, CHUNK), b""):
            hasher.update(chunk)
            file.write(chunk)
    path.chmod(mode & 0o777 | 0o400)
    with suppress(OverflowError):
        os.utime(path, ns=(time.time_ns(), mtime_ns))
    return hasher.hexdigest()
