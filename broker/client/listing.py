"""Read a list of jobs while the daemon sends it, so that its length does not matter."""

import json
from collections.abc import Iterator

from broker.client.connection import MAX_REPEATS, Connection
from broker.client.lazy_typing import Any
from broker.client.wire import ConnectionLostError, Request


def job_pages(connection: Connection, request: Request) -> Iterator[list[Any]]:
    """Yield the jobs of `GET /v1/jobs` in parts, each job once, across restarts of the daemon."""
    last: list[int] = []
    for repeats_left in reversed(range(MAX_REPEATS + 1)):
        try:
            for page in _parts(connection, request):
                if _order(page[0]) <= last:
                    page = [job for job in page if _order(job) > last]
                if page:
                    last = _order(page[-1])
                    yield page
            return
        except ConnectionLostError:
            if not repeats_left:
                raise
            connection.await_restart()


def _parts(connection: Connection, request: Request) -> Iterator[list[Any]]:
    """Each line of the array starts with `[` or a comma, and holds whole values."""
    pieces: list[bytes] = []
    for chunk in connection.chunks(request):
        pieces.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(pieces).split(b"\n")
            pieces = [rest]
            yield from (json.loads(b"[" + line[1:] + b"]") for line in lines if line not in (b"[]", b"]"))
    if whole := b"".join(pieces):  # A daemon that was started before an upgrade sends a single line.
        yield from filter(None, [json.loads(whole)])


def _order(job: Any) -> list[int]:
    return [int(part) for part in job["id"].split(".")]
