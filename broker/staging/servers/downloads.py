"""Keeps what has arrived of a URL when its download is cut, so that the next try can go on from there."""

import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

from blake3 import blake3

from broker.model.errors import InvalidError
from broker.model.units import DAY
from broker.staging.threads import in_thread
from broker.staging.urls import Address

KEEP_S = 2 * DAY
_PREFIX = "download-"


class Download:
    """The files of one URL, and a log of the version that each of them is the start of."""

    def __init__(self, address: Address, directory: str) -> None:
        self.address, self.path = address, f"{directory}/files"
        self._log = Path(directory, "versions")
        self._versions: dict[bytes, str] = {}
        os.makedirs(directory, mode=0o700, exist_ok=True)
        os.utime(directory)
        with suppress(FileNotFoundError):
            for line in self._log.read_bytes().split(b"\n")[:-1]:
                key, _, version = line.partition(b" ")
                self._versions[key] = os.fsdecode(version)

    def version_of(self, path: str) -> str | None:
        return self._versions.get(_key(path).encode()) or None

    def note_version(self, path: str, version: str | None) -> None:
        """The file must be empty by now."""
        if version or self.version_of(path):
            self._versions[_key(path).encode()] = version or ""
            with self._log.open("ab") as log:
                log.write(os.fsencode(f"\n{_key(path)} {version or ''}\n"))

    @property
    def can_resume(self) -> bool:
        return any(self._versions.values())


class Downloads:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._in_use: set[str] = set()

    @asynccontextmanager
    async def of(self, url: str) -> AsyncIterator[Download]:
        """Lend the files of a URL's last download. They are kept only if the block is cut short."""
        names = (f"{self._directory}/{_PREFIX}{_key(url)}-{number}" for number in count())
        self._in_use.add(directory := next(each for each in names if each not in self._in_use))
        download, is_over = None, False
        try:
            await in_thread(os.makedirs, self._directory, 0o700, True)
            yield (download := await in_thread(Download, Address.parse(url), directory))
            is_over = True
        except InvalidError:
            is_over = True
            raise
        finally:
            if is_over or (download and not download.can_resume):
                await in_thread(shutil.rmtree, directory, True)
            self._in_use.remove(directory)

    async def clean(self, *, frees: bool, idle_s: float = 0) -> list[int]:
        """Return the sizes of the downloads that nothing has used for this long, and remove them if asked."""
        sizes = []
        for directory in await in_thread(self._older_than, time.time() - idle_s):
            if directory in self._in_use:
                continue
            self._in_use.add(directory)
            try:
                sizes.append(await in_thread(_size_of, directory))
                if frees:
                    await in_thread(shutil.rmtree, directory, True)
            finally:
                self._in_use.remove(directory)
        return sizes

    def _older_than(self, cutoff: float) -> list[str]:
        found = []
        for path in Path(self._directory).glob(f"{_PREFIX}*"):
            with suppress(FileNotFoundError):
                found += [f"{self._directory}/{path.name}"] * (path.stat().st_mtime <= cutoff)
        return found


def _key(text: str) -> str:
    return blake3(os.fsencode(text)).hexdigest(16)


def _size_of(directory: str) -> int:
    return sum(each.stat().st_size for each in Path(directory).rglob("*") if each.is_file())
