"""Send a submit's local files to a remote daemon, and bring its results back."""

import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from broker.client.connection import Connection
from broker.client.remote_paths import local_files, mirrored
from broker.client.wire import Request
from broker.config.paths import absolute
from broker.model.errors import BrokerError, NotFoundError
from broker.model.spec import JobSpec
from broker.model.views import CHUNK_BYTES, REMOTE_DIRECTORY
from broker.staging import client_archives
from broker.staging.user_store import UserStore

_NAME = re.compile(rf"/{re.escape(REMOTE_DIRECTORY)}/([0-9a-f]{{32}})/files")


@contextmanager
def uploaded(
    connection: Connection,
    specs: Iterable[JobSpec],
    *,
    key: str | None,
    keep: bool,
    on_progress: Callable[[dict[str, object]], None],
) -> Iterator[list[JobSpec]]:
    """Upload the jobs' files, and yield the jobs with the gateway's paths.

    The upload is removed again if the block fails, or if `keep` is false.
    """
    specs = list(specs)
    if not specs:
        yield specs
        return
    directories = [absolute(spec.directory) for spec in specs]
    top = os.path.commonpath(directories)
    with _own_store(connection) as store:
        scanner = store.scanner(
            lambda count: on_progress({"files": count, "done_bytes": 0, "total_bytes": None}),
            keeps_links=False,
        )
        files = dict(
            each for pair in zip(specs, directories, strict=True) for each in local_files(*pair, top, scanner)
        )
    name = hashlib.sha256(key.encode() if key else os.urandom(16)).hexdigest()[:32]
    root = connection.json(_request(name))
    try:
        _destination_file(connection, name).parent.mkdir(0o700, parents=True, exist_ok=True)
        _destination_file(connection, name).write_bytes(os.fsencode(top))
        total, done = sum(each.size for each in files.values()), 0
        with io.BufferedWriter(_Upload(connection, name), CHUNK_BYTES) as stream:
            for chunk in client_archives.archive_inputs(directories, files):
                done += stream.write(chunk)
                on_progress({"done_bytes": min(done, total), "total_bytes": total})
        connection.fetch(_request(name, "unpack", directory=top))
        yield [mirrored(*pair, root) for pair in zip(specs, directories, strict=True)]
    except BaseException:
        keep = False
        raise
    finally:
        if not keep:
            with suppress(BrokerError):  # The daemon refuses if a job needs the files after all.
                connection.fetch(_request(name, "remove"))
                _destination_file(connection, name).unlink(missing_ok=True)


def fetch(
    connection: Connection, ids: Sequence[str], to: str | None = None, *, asked: bool = True
) -> list[str]:
    """Move results from the gateway to the directory of their submit, and return notes for the user.

    Unless the user `asked`, jobs that were submitted from elsewhere are skipped.
    """
    notes, jobs = [], dict[str, list[Any]]()
    for job in dict.fromkeys(each.partition(".")[0] for each in ids):
        view = connection.json(Request("GET", "jobs", job))
        if found := _NAME.search(view["spec"].get("directory", "")):
            jobs.setdefault(found[1], []).append(view)
        elif asked:
            raise NotFoundError(f"job {job} was submitted at the gateway, and its results stay there")
    for name, views in jobs.items():
        if not (top := to or _destination(connection, name)):
            if asked:
                raise NotFoundError(
                    f"job {views[-1]['id']} has been fetched already, or came from another machine; "
                    "then give --to DIR"
                )
            continue
        try:
            notes += _download(connection, name, top, views[-1])
        except NotFoundError:
            if asked:
                raise
        if all(each["state"] == "done" for each in views):  # Otherwise `fetch_all` may need the path.
            _destination_file(connection, name).unlink(missing_ok=True)
    return notes


def fetch_all(connection: Connection, ids: Sequence[str], to: str | None = None) -> list[str]:
    """Bring what failed jobs have left at their sites. A remote client gets it through the gateway."""
    if not connection.gateway:
        return _bring_kept(connection, ids, to and absolute(to))
    notes = []
    for job in ids:
        view = connection.json(Request("GET", "jobs", job))
        found = _NAME.search(directory := view["spec"].get("directory", ""))
        if not found:
            notes += _bring_kept(connection, [job], None)
            continue
        if not (top := to or _destination(connection, found[1])):
            raise NotFoundError(f"job {job} came from another machine; give --to DIR")
        with suppress(NotFoundError):  # The ordinary results may have been fetched already.
            notes += _download(connection, found[1], top, view)
        # The job's directory at the gateway is recreated empty, to receive the files like ordinary results.
        connection.fetch(_request(found[1]))
        with io.BufferedWriter(_Upload(connection, found[1])) as stream:
            stream.writelines(client_archives.archive_inputs([here := directory[found.end() :]], {}))
        connection.fetch(_request(found[1], "unpack", directory=here if to else top))
        try:
            notes += _bring_kept(connection, [job], None)
        finally:
            notes += _download(connection, found[1], top, view)
    return notes


def _bring_kept(connection: Connection, ids: Sequence[str], to: str | None) -> list[str]:
    notes: list[str] = connection.json(
        Request("POST", "fetches", body=json.dumps({"ids": ids, "to": to}).encode())
    )
    return notes


def _download(connection: Connection, name: str, top: str, view: Any) -> list[str]:
    size = connection.json(_request(name, "pack"))
    with io.BufferedReader(_Download(connection, name, size)) as stream, _own_store(connection) as store:
        has_out_dir = "out_dir" in view["spec"]
        advice = f"they stay at the gateway for `broker fetch {view['id']} --to DIR`"
        notes = client_archives.deliver_results(
            stream, store, absolute(top), view["id"], advice, has_out_dir=has_out_dir
        )
    connection.fetch(_request(name, "remove"))
    return notes


def _request(*path: str, **rest: Any) -> Request:
    return Request("POST", "luggage", *path, repeatable=True, **rest)


def _destination_file(connection: Connection, name: str) -> Path:
    """This local file records where results belong, so that a gateway cannot choose where they go."""
    return Path(connection.paths.state).with_name("luggage") / name


def _destination(connection: Connection, name: str) -> str | None:
    file = _destination_file(connection, name)
    return os.fsdecode(file.read_bytes()) if file.exists() else None


@contextmanager
def _own_store(connection: Connection) -> Iterator[UserStore]:
    """Open the client's store, which records the local files that are renamed copies or jobs' results."""
    assert connection.gateway
    gateway = hashlib.sha256(connection.gateway.url.encode()).hexdigest()[:12]
    store = UserStore(str(_destination_file(connection, gateway).parent), gateway)
    with closing(store.database):
        yield store


class _Upload(io.RawIOBase):
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name, self._offset = connection, name, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(data[:CHUNK_BYTES])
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
