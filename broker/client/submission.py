"""The requests that carry job descriptions."""

import os
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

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


def submit_request(specs: Iterable[JobSpec], key: str | None = None) -> Request:
    """The key makes it safe to repeat: the daemon answers a repeat with the first one's ids."""
    return Request("POST", "jobs", body=_encode(specs, key or os.urandom(16).hex()), repeatable=True)


def plan_request(specs: Iterable[JobSpec]) -> Request:
    return Request("POST", "plans", body=_encode(specs, None), repeatable=True)


def _encode(specs: Iterable[JobSpec], key: str | None) -> bytes:
    jobs = [replace(spec, directory=_absolute(spec.directory)) for spec in specs]
    try:
        return msgspec.json.encode(SubmitRequest(jobs, key))
    except UnicodeEncodeError as error:
        raise InvalidError(
            f"{os.fsencode(error.object)!r} is not UTF-8 text; rename or re-encode it"
        ) from None


def _absolute(directory: str) -> str:
    if os.path.isabs(directory):
        return directory
    return os.path.normpath(os.path.join(current_directory(), directory))
