"""What a remote client keeps of its uploads, and the streams in which their files travel."""

import fcntl
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import UnavailableError
from broker.model.views import CHUNK_BYTES
from broker.staging.durable_writes import sync
from broker.staging.user_store import UserStore


class Luggage:
    """This is one submit's directory at the gateway."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name
        # A local file records where the results belong, so that a gateway cannot choose where they go.
        self._record = _own_directory(connection) / name

    def post(self, *path: str, **query: Any) -> Any:
        return self._connection.json(Request("POST", "luggage", self.name, *path, repeatable=True, **query))

    def writer(self, part: str) -> IO[bytes]:
        return io.BufferedWriter(_Upload(self, part), CHUNK_BYTES)

    def reader(self, size: int) -> IO[bytes]:
        return io.BufferedReader(_Download(self._connection, self.name, size))

    def record(self, top: str, submissions: int) -> None:
        self._record.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._record.write_bytes(os.fsencode(f"{top}\0{submissions}"))
        sync(str(self._record))

    def recorded(self) -> tuple[str | None, int]:
        """Return the directory that the results belong in, and how many submissions share the upload."""
        try:
            top, _, submissions = os.fsdecode(self._record.read_bytes()).partition("\0")
        except FileNotFoundError:
            return None, 0
        return top, int(submissions or 1)

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)


@contextmanager
def own_store(connection: Connection) -> Iterator[UserStore]:
    """Open the client's store, which has the digests of local files, and knows which are renamed copies."""
    assert connection.gateway
    gateway = hashlib.sha256(connection.gateway.url.encode()).hexdigest()[:12]
    store = UserStore(str(_own_directory(connection)), gateway)
    with closing(store.database):
        yield store


@contextmanager
def fetching(connection: Connection) -> Iterator[None]:
    """Let one command fetch at a time, because an upload has only one archive of results."""
    (directory := _own_directory(connection)).mkdir(0o700, parents=True, exist_ok=True)
    with open(directory / "fetch.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _own_directory(connection: Connection) -> Path:
    return Path(connection.paths.state).with_name("luggage")


class _Upload(io.RawIOBase):
    def __init__(self, luggage: Luggage, part: str) -> None:
        self._luggage, self._part, self._offset = luggage, part, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(data[:CHUNK_BYTES])
        self._luggage.post(self._part, body=piece, offset=self._offset)
        self._offset += len(piece)
        return len(piece)


class _Download(io.RawIOBase):
    def __init__(self, connection: Connection, name: str, size: int) -> None:
        self._connection, self._name, self._size = connection, name, size
        self._offset, self._piece = 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._piece.readinto(buffer)) and self._offset < self._size:
            request = Request("GET", "luggage", self._name, "results", offset=self._offset)
            self._piece = io.BytesIO(self._connection.fetch(request))
            if not (count := self._piece.readinto(buffer)):
                raise UnavailableError("the results changed while they were on their way; fetch them again")
        self._offset += count
        return count
