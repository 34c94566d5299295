"""Build the requests that carry job descriptions to the daemon."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import msgspec
from msgspec.structs import replace

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.config.paths import absolute
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec
from broker.model.views import SubmitRequest


def with_files(
    connection: Connection,
    specs: Iterable[JobSpec],
    *,
    key: str | None = None,
    keep: bool = True,
    on_progress: Callable[[dict[str, object]], None] = lambda _: None,
) -> AbstractContextManager[list[JobSpec]]:
    """Give the block the jobs to submit. A remote daemon is first sent their files."""
    if not connection.gateway:
        return nullcontext(list(specs))
    import subprocess

    from broker.client.uploads import uploaded

    # A remote daemon cannot see the umask, and `os.umask` would change it for the program's other threads.
    umask = int(subprocess.check_output(["/bin/sh", "-c", "umask"]), 8)
    specs = [replace(spec, umask=umask) if spec.umask is None else spec for spec in specs]
    return uploaded(connection, specs, key=key, keep=keep, on_progress=on_progress)


def submit_request(specs: Iterable[JobSpec], key: str | None = None) -> Request:
    """The key makes the request safe to repeat: the daemon answers a repeat with the first one's ids."""
    return Request("POST", "jobs", body=_encode(specs, key or os.urandom(16).hex()), repeatable=True)


def plan_request(specs: Iterable[JobSpec]) -> Request:
    return Request("POST", "plans", body=_encode(specs, None), repeatable=True)


def _encode(specs: Iterable[JobSpec], key: str | None) -> bytes:
    jobs = [replace(spec, directory=absolute(spec.directory)) for spec in specs]
    try:
        return msgspec.json.encode(SubmitRequest(jobs, key))
    except UnicodeEncodeError as error:
        raise InvalidError(
            f"{os.fsencode(error.object)!r} is not UTF-8 text; rename or re-encode it"
        ) from None
