"""Add one file to another exactly once, however often the daemon dies on the way."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import IO

from broker.staging.fsync import sync
from broker.staging.tar import CHUNK


def append(addition: str, path: str, offset_file: str) -> None:
    """Append exactly once, even after a crash. `offset_file` records first where the addition begins."""
    with open(addition, "rb") as source, open(path, "a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        begun = _read(offset_file)
        if begun is None or begun > end or not _skip_appended(source, file, begun):
            source.seek(0)
            _write(offset_file, end)
        try:
            with open(os.dup(file.fileno()), "ab") as buffered:
                shutil.copyfileobj(source, buffered, CHUNK)
        except OSError:
            file.truncate(end)
            raise
        os.fsync(file.fileno())


def _skip_appended(source: IO[bytes], file: IO[bytes], begun: int) -> bool:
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


def _read(offset_file: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        if (text := Path(offset_file).read_text()).endswith("\n"):
            return int(text)
    return None


def _write(offset_file: str, offset: int) -> None:
    os.makedirs(directory := os.path.dirname(offset_file), mode=0o700, exist_ok=True)
    Path(offset_file).write_text(f"{offset}\n")
    for each in (offset_file, directory, os.path.dirname(directory)):
        sync(each)
