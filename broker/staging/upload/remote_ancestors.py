"""Finds what ancestors wrote in a remote client's other uploads, since each submit has its own mirror."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from broker.staging.client_files import FETCHED, ORIGIN, upload_in
from broker.staging.store.manifest import Kind
from broker.staging.store.write_log import Write


def mirror_of(directory: str) -> str | None:
    """Return the real path of the mirror that a job's directory lies in, if it came from a remote client."""
    return os.path.realpath(directory[: found.end()]) if (found := upload_in(directory)) else None


def shelf_of(mirror: str) -> str:
    return os.path.dirname(os.path.dirname(mirror))


def in_mirror(writes: Iterable[Write], mirror: str) -> Iterator[Write]:
    """Make each write under the shelf belong in this mirror. Its file stays where it is."""
    end = len(mirror)  # All mirrors' paths are equally long.
    for each in writes:
        moved = each._replace(path=mirror + each.path[end:])
        if each.path == moved.path or not _client_has_it(moved, os.path.dirname(each.path[:end]), mirror):
            yield moved


def _client_has_it(write: Write, upload: str, mirror: str) -> bool:
    """A result that was fetched before the submit is the user's, unless the name held an older file."""
    with suppress(OSError):
        if os.stat(f"{upload}/{FETCHED}").st_mtime < os.stat(f"{os.path.dirname(mirror)}/{ORIGIN}").st_mtime:
            with suppress(OSError):
                return write.kind is not Kind.FILE or os.stat(write.path).st_mtime_ns >= write.mtime_ns
            return True
    return False
