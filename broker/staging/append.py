"""Add one file to another exactly once, however often the daemon dies on the way."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import IO

from broker.staging.fsync import sync
from broker.staging.tar import CHUNK


def append(addition: str, path: str, book: str) -> None:
    """Append exactly once, even after a crash. The file `book` records first where the addition begins."""
    with open(addition, "rb") as source, open(path, "a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        begun = _read(book)
        if begun is None or begun > end or not _pass_what_is_there(source, file, begun):
            source.seek(0)
            _write(book, end)
        try:
            with open(os.dup(file.fileno()), "ab") as buffered:
                shutil.copyfileobj(source, buffered, CHUNK)
        except OSError:
            file.truncate(end)
            raise
        os.fsync(file.fileno())


def _pass_what_is_there(source: IO[bytes], file: IO[bytes], begun: int) -> bool:
    """Skip what an earlier try has appended. Return False if other data is in its place."""
    file.seek(begun)
    while wanted := source.read(CHUNK):
        there = file.read(len(wanted))
        if not wanted.startswith(there):
            return False
        if len(there) < len(wanted):
            source.seek(len(there) - len(wanted), os.SEEK_CUR)
            break
    return True


def _read(book: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        if (text := Path(book).read_text()).endswith("\n"):
            return int(text)
    return None


def _write(book: str, offset: int) -> None:
    os.makedirs(directory := os.path.dirname(book), mode=0o700, exist_ok=True)
    Path(book).write_text(f"{offset}\n")
    for each in (book, directory, os.path.dirname(directory)):
        sync(each)
