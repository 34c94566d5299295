"""Read the files of a job at its site."""

import binascii
from collections.abc import Callable, Iterator

from broker.client.connection import Connection
from broker.client.wire import Request


def piece_request(job: str, path: str, offset: int, attempt: int, *, follow: bool) -> Request:
    return Request("GET", "jobs", job, "file", path=path, offset=offset, attempt=attempt, follow=follow)


def read_file(
    connection: Connection,
    job: str,
    path: str,
    *,
    follow: bool,
    on_restart: Callable[[], None] = lambda: None,
) -> Iterator[bytes]:
    """Yield each byte once, across restarts of the daemon. A file that is begun anew is read again."""
    [job] = connection.resolved([job])
    offset, attempt, has_more = 0, 0, True
    while has_more:
        piece = connection.json(piece_request(job, path, offset, attempt, follow=follow))
        if piece["offset"] != offset:
            on_restart()
        if data := binascii.a2b_base64(piece["data"]):
            yield data
        offset, attempt, has_more = piece["offset"] + len(data), piece["attempt"], piece["has_more"]
