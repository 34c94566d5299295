"""Large inputs: which they are, and under what names a site's cache keeps them."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from broker.model.units import MIB

LARGE = 4 * MIB


class Origin(NamedTuple):
    """Of a file that has been fetched."""

    url: str
    digest: str


class Version(NamedTuple):
    """One state of a file or tree. A site can check the counts; it cannot be trusted to keep files."""

    key: str  # of its place
    state: str
    entries: int
    size: int

    def __str__(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def parse(cls, name: str) -> "Version | None":
        match name.split("-"):
            case [key, state, entries, size] if (key + state).isalnum() and (entries + size).isdecimal():
                return cls(key, state, int(entries or 0), int(size or 0))
        return None


def key_of(path: str) -> str:
    return _hash(os.path.realpath(path))


def size_of(statuses: Iterable[os.stat_result]) -> int:
    return sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode))


def fingerprint(status: os.stat_result) -> tuple[int, ...]:
    """No program can change a file and keep its ctime."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version_of(path: str, tree: list[os.stat_result], executable: bool, origin: Origin | None) -> Version:
    if origin:
        return Version(_hash(origin.url), _hash((origin.digest, executable)), len(tree), size_of(tree))
    _let_the_clock_tick(max(status.st_ctime_ns for status in tree))
    return Version(key_of(path), _hash((list(map(fingerprint, tree)), executable)), len(tree), size_of(tree))


def _let_the_clock_tick(ctime_ns: int) -> None:
    """Two writes within one tick leave the same ctime, so read only once that tick is over."""
    tick = 0.02 if ctime_ns % 10**9 else 2
    time.sleep(min(max(ctime_ns / 1e9 + tick - time.time(), 0), tick))


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
