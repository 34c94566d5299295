"""Writes that survive a crash: syncing files and directories, and appending exactly once."""

import ctypes
import os
from collections.abc import Callable, Collection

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
