"""Send a submit's local files to a remote daemon, and bring its results back."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from broker.client.connection import Connection
from broker.client.mirroring import local_files, mirrored
from broker.client.results import put_results
from broker.client.submission import absolute
from broker.client.wire import Request
from broker.files.inputs import Source, walk
from broker.model.errors import BrokerError, InvalidError, NotFoundError
from broker.model.luggage import PIECE, SHELF
from broker.model.spec import JobSpec

_NAME = re.compile(rf"/{re.escape(SHELF)}/([0-9a-f]{{32}})/files")


@contextmanager
def sent(
    connection: Connection, specs: Iterable[JobSpec], *, key: str | None = None, keep: bool = True
) -> Iterator[list[JobSpec]]:
    """The jobs as the gateway is to see them. Unless the block submits them, their files are taken back."""
    specs = list(specs)
    if not specs:
        yield specs
        return
    directories = [absolute(spec.directory) for spec in specs]
    top = os.path.commonpath(directories)
    paths = {path for pair in zip(specs, directories, strict=True) for path in local_files(*pair, top)}
    name = hashlib.sha256(key.encode() if key else os.urandom(16)).hexdigest()[:32]
    root = connection.json(_request(name))
    try:
        _note(connection, name).parent.mkdir(0o700, parents=True, exist_ok=True)
        _note(connection, name).write_bytes(os.fsencode(top))
        _upload(connection, name, sorted(paths), directories)
        connection.fetch(_request(name, "unpack", directory=top))
        yield [mirrored(*pair, root) for pair in zip(specs, directories, strict=True)]
    except BaseException:
        keep = False
        raise
    finally:
        if not keep:
            with suppress(BrokerError):  # the daemon keeps what a job needs after all
                _remove(connection, name)


def fetch(
    connection: Connection, ids: Sequence[str], to: str | None = None, *, asked: bool = True
) -> list[str]:
    """Results go where they were submitted from, and then leave the gateway. Returns notes for the user.

    Unless it was `asked` for, nothing is fetched of a submit that came from elsewhere.
    """
    notes, names = [], {}
    for job in dict.fromkeys(each.partition(".")[0] for each in ids):
        view = connection.json(Request("GET", "jobs", job))
        if found := _NAME.search(view["spec"].get("directory", "")):
            names[found[1]] = view["id"]
        elif asked:
            raise NotFoundError(f"job {job} was submitted at the gateway, and its results stay there")
    for name, job in names.items():
        note = _note(connection, name)
        if not (top := to or (note.exists() and os.fsdecode(note.read_bytes()))):
            if asked:
                raise NotFoundError(
                    f"job {job} has been fetched already, or came from another machine; then give --to DIR"
                )
            continue
        size = connection.json(_request(name, "pack"))
        with io.BufferedReader(_Download(connection, name, size)) as stream:
            notes += put_results(stream, top, job)
        _remove(connection, name)
    return notes


def _request(*path: str, **rest: Any) -> Request:
    return Request("POST", "luggage", *path, repeatable=True, **rest)


def _note(connection: Connection, name: str) -> Path:
    """Where results belong is remembered here, so that a gateway cannot choose where they are written."""
    return Path(connection.paths.state).with_name("luggage") / name


def _remove(connection: Connection, name: str) -> None:
    connection.fetch(_request(name, "remove"))
    _note(connection, name).unlink(missing_ok=True)


def _upload(connection: Connection, name: str, paths: list[str], directories: list[str]) -> None:
    with (
        io.BufferedWriter(_Upload(connection, name), PIECE) as stream,
        tarfile.open(fileobj=stream, mode="w|", dereference=True) as archive,
    ):
        found = [source.path for path in paths for source, _ in walk(Source(path, "."))]
        for path in dict.fromkeys((*directories, *found)):
            try:
                archive.add(path, os.path.abspath(path).lstrip("/") or ".", recursive=False)
            except OSError as error:
                raise InvalidError(f"{path} cannot be sent ({error.strerror or error}); check it") from None


class _Upload(io.RawIOBase):
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name, self._offset = connection, name, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(data[:PIECE])
        self._connection.fetch(_request(self._name, "inputs", body=piece, offset=self._offset))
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
            count = self._piece.readinto(buffer)
        self._offset += count
        return count
