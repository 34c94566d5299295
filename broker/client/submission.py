"""The requests that carry job descriptions."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import msgspec
from msgspec.structs import replace

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec
from broker.model.views import SubmitRequest


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise InvalidError(
            "the current directory has been deleted, so results would have nowhere to go; cd to another"
        ) from None


def with_files(
    connection: Connection,
    specs: Iterable[JobSpec],
    *,
    key: str | None = None,
    keep: bool = True,
    on_progress: Callable[[dict[str, object]], None] = lambda _: None,
) -> AbstractContextManager[list[JobSpec]]:
    """The jobs to submit in the block. A remote daemon is sent their files first."""
    if not connection.gateway:
        return nullcontext(list(specs))
    from broker.client.transfers import sent

    return sent(connection, specs, key=key, keep=keep, on_progress=on_progress)


def submit_request(specs: Iterable[JobSpec], key: str | None = None) -> Request:
    """The key makes it safe to repeat: the daemon answers a repeat with the first one's ids."""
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


def absolute(directory: str) -> str:
    if os.path.isabs(directory):
        return directory
    return os.path.normpath(os.path.join(current_directory(), directory))
