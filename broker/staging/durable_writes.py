"""Writes that survive a crash: syncing files and directories, and appending exactly once."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO

from broker.staging.tar import CHUNK

MANY = 64  # From this many files on, one flush of the file system is cheaper than one for each.

_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)  # Linux only


def sync(path: str, flush: Callable[[int], None] = os.fsync) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def begin_sync(descriptor: int, start: int, end: int) -> None:
    """Start writing a range to disk while the rest arrives. Linux takes this advice as a cue for that."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)


def sync_all(paths: Collection[str]) -> None:
    if len(paths) < MANY or not _syncfs:
        for path in paths:
            sync(path)
        return
    one_in_each_directory = {path.rpartition("/")[0]: path for path in paths}
    for path in {os.stat(path).st_dev: path for path in one_in_each_directory.values()}.values():
        sync(path, _flush_file_system)


def _flush_file_system(descriptor: int) -> None:
    if _syncfs and _syncfs(descriptor):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def append(addition: str, path: str, offset_file: str) -> None:
    """Append exactly once, even after a crash. `offset_file` records first where the addition begins."""
    with open(addition, "rb") as source, open(path, "a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        begun = _read_offset(offset_file)
        if begun is None or begun > end or not _skip_appended(source, file, begun):
            source.seek(0)
            _write_offset(offset_file, end)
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


def _read_offset(offset_file: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        if (text := Path(offset_file).read_text()).endswith("\n"):
            return int(text)
    return None


def _write_offset(offset_file: str, offset: int) -> None:
    os.makedirs(directory := os.path.dirname(offset_file), mode=0o700, exist_ok=True)
    Path(offset_file).write_text(f"{offset}\n")
    for each in (offset_file, directory, os.path.dirname(directory)):
        sync(each)
