"""Copy what a running job has written into a new directory, which no delivery of results ever touches."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from typing import Any

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.config.paths import absolute
from broker.model.errors import InvalidError, UnavailableError
from broker.model.frames import FrameReader, Kind
from broker.staging import client_archives
from broker.staging.user_store import UserStore


def fetch_partial(connection: Connection, job: str, to: str | None, on_note: Callable[[str], None]) -> str:
    """Return the new directory, which is in `to` or else in the current one."""
    [job] = connection.resolved([job])
    with io.BufferedReader(_Archive(connection, job, on_note)) as stream:
        stream.peek()  # A refusal comes before anything is made.
        top = _new_directory(absolute(to or "."), job)
        try:
            # The user's own store must not learn of these files, or it would take them for the job's results.
            with tempfile.TemporaryDirectory() as scratch:
                store = UserStore(scratch, "partial")
                with closing(store.database):
                    advice = "make room, or give another --to"
                    notes = client_archives.deliver_results(
                        stream, store, top, job, advice, has_out_dir=False
                    )
        except BaseException:
            with suppress(OSError):
                os.rmdir(top)
            raise
    for note in notes:
        on_note(note)
    return top


def _new_directory(parent: str, job: str) -> str:
    numbers = count(1)
    while True:
        path = os.path.join(parent, f"broker-{job}.partial-{next(numbers)}")
        try:
            os.makedirs(path)
        except OSError as error:
            if not os.path.lexists(path):
                raise InvalidError(f"cannot make {path} ({error.strerror}); give another --to") from None
        else:
            return path


class _Archive(io.RawIOBase):
    def __init__(self, connection: Connection, job: str, on_note: Callable[[str], None]) -> None:
        self._pieces, self._piece = _pieces(connection, job, on_note), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._piece.readinto(buffer)) and (data := next(self._pieces, None)) is not None:
            self._piece = io.BytesIO(data)
        return size


def _pieces(connection: Connection, job: str, on_note: Callable[[str], None]) -> Iterator[bytes]:
    frames = FrameReader()
    for chunk in connection.chunks(Request("GET", "jobs", job, "archive")):
        for frame in frames.feed(chunk):
            if frame.kind is Kind.DATA:
                yield frame.payload
            elif frame.kind is Kind.NOTE:
                on_note(frame.text)
            elif frame.payload:
                raise UnavailableError(frame.text)
