"""Send a remote daemon the manifest of a submit's local files, and then the contents that it lacks."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from broker.client.connection import Connection
from broker.client.luggage import Luggage, own_store
from broker.client.remote_paths import local_files, mirrored
from broker.config.paths import absolute
from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.spec import JobSpec
from broker.model.views import MAX_FILES
from broker.staging import client_archives
from broker.staging.client_contents import RemoteFile
from broker.staging.inputs.paths import unreadable
from broker.staging.store.digests import Digests
from broker.staging.store.manifest import Entry, Kind

OnProgress = Callable[[dict[str, object]], None]


@contextmanager
def uploaded(
    connection: Connection, specs: Iterable[JobSpec], *, key: str | None, keep: bool, on_progress: OnProgress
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
    files = _scan(connection, list(zip(specs, directories, strict=True)), top, on_progress)
    luggage = Luggage(connection, hashlib.sha256(key.encode() if key else os.urandom(16)).hexdigest()[:32])
    root = luggage.post(key=key or "")
    is_new = luggage.recorded()[0] is None
    try:
        luggage.record(top, len(specs))
        _send(luggage, directories, files, on_progress)
        luggage.post("unpack", directory=top)
        yield [mirrored(*pair, root) for pair in zip(specs, directories, strict=True)]
    except BaseException as error:
        # The jobs may have been accepted although no answer came, and then their results need the record.
        keep, is_new = False, is_new and not isinstance(error, UnavailableError | KeyboardInterrupt)
        raise
    finally:
        with suppress(BrokerError):  # The daemon refuses if a job needs the files after all.
            if not keep and connection.is_up():
                luggage.post("remove", unused=True)
                if is_new:
                    luggage.forget()


def _scan(
    connection: Connection, jobs: list[tuple[JobSpec, str]], top: str, on_progress: OnProgress
) -> dict[str, Entry]:
    """List the inputs by their absolute paths, each file with its digest."""

    def on_files(count: int) -> None:
        on_progress({"files": count, "done_bytes": 0, "total_bytes": None})

    # An Executor's own results lie under the second directory.
    tops = top, os.path.join(os.path.dirname(connection.paths.state), "futures")
    with own_store(connection) as store:
        scanner = store.scanner(on_files, keeps_links=False)
        files = dict(each for job in jobs for each in local_files(*job, tops, scanner))
        if len(files) > MAX_FILES:
            raise InvalidError(
                f"a remote client sends at most {MAX_FILES:,} files; --exclude or archive some"
            )
        _add_digests(store.digests, [each for each in files.values() if each.kind is Kind.FILE])
    return files


def _add_digests(digests: Digests, files: list[Entry]) -> None:
    digests.fill(files)
    for each in (each for each in files if not each.digest):
        try:
            each.digest = digests.read(each.path).digest
        except OSError as error:
            raise unreadable(each.path, error) from None
    digests.prune()


def _send(luggage: Luggage, directories: list[str], files: dict[str, Entry], on_progress: OnProgress) -> None:
    manifest = [
        RemoteFile(path.lstrip("/"), each.digest.hex(), each.size, each.mode, each.mtime_ns)
        for path, each in files.items()
        if each.kind is Kind.FILE
    ]
    with luggage.writer("manifest") as stream:
        # Unlike msgspec, `json` can escape a name that is not UTF-8.
        stream.write(json.dumps(list(map(msgspec.structs.astuple, manifest))).encode())
    lacking = set(luggage.post("match"))
    sent = {path: each for path, each in files.items() if each.kind is not Kind.FILE}
    one_of_each = {each.digest.hex(): path for path, each in files.items() if each.kind is Kind.FILE}
    sent |= {path: files[path] for digest, path in one_of_each.items() if digest in lacking}
    total, done = sum(each.size for each in sent.values()), 0
    with luggage.writer("inputs") as stream:
        for chunk in client_archives.archive_inputs(directories, sent):
            done += stream.write(chunk)
            on_progress({"done_bytes": min(done, total), "total_bytes": total})
