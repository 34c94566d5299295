"""Copies files and trees between the gateway's disk and URLs, in constant memory."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import IO
from weakref import WeakValueDictionary

from blake3 import blake3

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.spec import IfExists
from broker.staging.durable_writes import append
from broker.staging.results.destinations import tagged
from broker.staging.servers.base import AbsentError, Resumption, Server, classify_connection_error
from broker.staging.servers.downloads import Download
from broker.staging.servers.http import Http
from broker.staging.servers.sftp import Sftp
from broker.staging.store.digests import digest_at
from broker.staging.tar import CHUNK
from broker.staging.threads import in_thread
from broker.staging.urls import Address

MAX_DEPTH = 40  # A link may lead back to its own directory.

# A lock for each URL keeps two transfers from both finding that its name is free.
_url_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class ServerConnections:
    """The connections of one batch. A server that has failed is not asked again for each of its jobs."""

    def __init__(self, site_server: Callable[[], Server], on_progress: Callable[[int], None]) -> None:
        self._site_server, self._on_progress = site_server, on_progress
        self._open: dict[tuple[str, str], Server] = {}
        self._failed: dict[tuple[str, str], BrokerError] = {}

    async def aclose(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()

    async def fetch(self, download: Download) -> None:
        """Download a file or a tree, or what is missing of it."""
        await self._fetch(download, download.address, download.path, 0)

    async def _fetch(self, download: Download, address: Address, path: str, depth: int) -> None:
        async with self._server(address) as server:
            names = await server.listing(address)
        if depth > MAX_DEPTH or any(name in ("", ".", "..") or "/" in name for name in names or ()):
            raise InvalidError(f"{address} leads out of itself or round in a circle; name its files")
        await _write_locally(partial(_make_room, path, names), path)
        if names is None:
            await self._download(address, path, download)
        for name in sorted(names or ()):
            await self._fetch(download, address.below(name), f"{path}/{name}", depth + 1)

    async def put(
        self, path: str, address: Address, if_exists: IfExists, job: str, offset_file: str
    ) -> str | None:
        """Upload a file, which is safe to repeat. Return a note if it had to take another name."""
        async with _url_locks.setdefault(str(address), asyncio.Lock()):
            if if_exists is IfExists.APPEND:
                await self._append(path, address, offset_file)
            elif if_exists is IfExists.OVERWRITE:
                await self._upload(path, address)
            elif (other := await self._upload_beside(path, address, job)) != address:
                return f"{address} was taken, so this job's is {os.path.basename(other.path)}"
        return None

    async def _upload_beside(self, path: str, address: Address, job: str) -> Address:
        other = address
        for tries in count(1):
            try:
                theirs = await self._download(other, os.devnull)
            except AbsentError:
                await self._upload(path, other)
                break
            if theirs == await in_thread(digest_at, path):
                break
            if tries > 20:
                raise InvalidError(f"{address}: the server has a file under every name; check the URL")
            other = address.at(tagged(address.path, job, tries))
        return other

    async def _append(self, path: str, address: Address, offset_file: str) -> None:
        """Replace the whole file, so that a lost connection cannot leave half of the addition."""
        whole = f"{offset_file}.whole"
        with suppress(AbsentError):
            await self._download(address, whole)
        await in_thread(append, path, whole, offset_file)
        await self._upload(whole, address)

    async def _download(self, address: Address, path: str, download: Download | None = None) -> bytes:
        """Return the digest of what has arrived. With `download`, the file may have been begun earlier."""
        digest, pending = blake3(), bytearray()

        def flush() -> None:
            digest.update(pending)
            file.write(pending)
            pending.clear()

        async def sink(data: bytes) -> None:
            pending.extend(data)
            self._on_progress(len(data))
            if len(pending) >= CHUNK:
                await _write_locally(flush, path)

        def empty(version: str | None) -> None:
            if download:
                file.truncate(0)
                download.note_version(path, version)

        async def restart(version: str | None) -> None:
            self._on_progress(-offset)
            await _write_locally(partial(empty, version), path)

        async with _opened(path, "ab" if download else "wb") as file:
            self._on_progress(offset := file.tell())
            resumption = Resumption(download.version_of(path) if download else None, offset, restart)
            async with self._server(address) as server:
                await server.read(address, sink, resumption)
            await _write_locally(flush, path)
        return digest.digest()

    async def _upload(self, path: str, address: Address) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await in_thread(file.read, CHUNK):
                self._on_progress(len(chunk))
                yield chunk

        size = await in_thread(os.path.getsize, path)
        async with _opened(path, "rb") as file, self._server(address) as server:
            await server.write(address, chunks(), size)

    @asynccontextmanager
    async def _server(self, address: Address) -> AsyncIterator[Server]:
        key = address.scheme, address.authority
        if earlier := self._failed.get(key):
            raise type(earlier)(f"{address}: {earlier}")
        if not (is_open := key in self._open):
            self._open[key] = await in_thread(self._new, address.scheme)  # It may import a module.
        server = self._open[key]
        try:
            if not is_open:
                await server.open(address)
                is_open = True
            yield server
        except Exception as error:
            known = error if isinstance(error, BrokerError) else server.classify(error)
            if not (known := known or classify_connection_error(error)):
                raise
            kind = type(known) if isinstance(known, InvalidError) else UnavailableError
            if not is_open or (kind is UnavailableError and not isinstance(error, BrokerError)):
                self._failed[key] = kind(str(known))
            if kind is not AbsentError:
                await self._open.pop(key).close()
            raise kind(f"{address}: {known}") from None

    def _new(self, scheme: str) -> Server:
        if scheme == "site":
            return self._site_server()
        if scheme == "ftp":
            from broker.staging.servers.ftp import Ftp  # Few jobs need it, and its import is slow.

            return Ftp()
        return Sftp() if scheme == "sftp" else Http()


def _make_room(path: str, names: list[str] | None) -> None:
    """Remove what an earlier try has left here and the server no longer has. A file has no `names`."""
    if names is None:
        shutil.rmtree(path, ignore_errors=True)
        return
    if os.path.isfile(path):
        os.unlink(path)
    os.makedirs(path, exist_ok=True)
    for name in set(os.listdir(path)).difference(names):
        (shutil.rmtree if os.path.isdir(gone := f"{path}/{name}") else os.unlink)(gone)


@asynccontextmanager
async def _opened(path: str, mode: str) -> AsyncIterator[IO[bytes]]:
    file: IO[bytes] = await in_thread(open, path, mode)
    try:
        yield file
    finally:
        await in_thread(file.close)


async def _write_locally(work: Callable[[], None], path: str) -> None:
    """Run local file work, and keep its errors from being taken for the server's."""
    try:
        await in_thread(work)
    except OSError as error:
        raise UnavailableError(f"{path} cannot be written ({error.strerror}); free space there") from None
