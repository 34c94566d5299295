"""The places that a data set is copied from: a site, or the user's files at the gateway."""

import os
from collections.abc import Awaitable, Callable, Generator
from contextlib import aclosing
from typing import Protocol

from broker.model.errors import InvalidError
from broker.model.records import Copy
from broker.model.spec import Input, JobSpec
from broker.remote.shell import Sink
from broker.staging import tar
from broker.staging.data_sets import commands
from broker.staging.data_sets.cksum import Cksum
from broker.staging.data_sets.pieces import Item, Piece
from broker.staging.data_sets.site import SiteData, follow_option
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.staging.inputs.paths import unreadable
from broker.staging.servers.site import SiteServer
from broker.staging.servers.url_copy import ServerConnections
from broker.staging.store.digests import open_file, read_range
from broker.staging.store.manifest import Kind
from broker.staging.threads import in_thread
from broker.staging.user_tasks import reporting


class Source(Protocol):
    title: str
    site: SiteData | None

    async def items(self) -> list[Item]: ...

    async def send(self, piece: Piece, sink: Sink) -> str:
        """Return the checksum of the piece's contents."""


class SiteSource:
    def __init__(self, site: SiteData, copy: Copy) -> None:
        self.title, self._site, self._copy = site.title, site, copy
        self.site: SiteData | None = site

    async def items(self) -> list[Item]:
        return await self._site.items(self._copy.path, follow_option(self._copy))

    async def send(self, piece: Piece, sink: Sink) -> str:
        script = commands.send(self._copy.path, piece, follows_links=self._copy.is_adopted)
        reply = self._site.checked(await self._site.login.download(script, sink))
        return " ".join(reply.stderr.split()[-2:])


class GatewaySource:
    title = "the gateway"
    site: SiteData | None = None

    def __init__(self, executor: UserExecutor, path: str) -> None:
        self._executor, self._path = executor, path

    async def items(self) -> list[Item]:
        return await self._executor.run(_list, self._path)

    async def send(self, piece: Piece, sink: Sink) -> str:
        return await self._executor.run(_send, piece, sink)


async def with_download(
    executor: LocalExecutor,
    url: str,
    on_fetched: Callable[[int], Awaitable[None]],
    use: Callable[[str], Awaitable[None]],
) -> None:
    """Download a URL, and call `use` with its path. After a passing fault, a repeat goes on from there."""
    async with executor.url_buffer.downloads.of(url) as download:
        async with (
            reporting(on_fetched) as count,
            aclosing(ServerConnections(lambda: SiteServer(executor.login_of), count)) as servers,
        ):
            await servers.fetch(download)
        await use(download.path)


async def _list(executor: LocalExecutor, path: str) -> list[Item]:
    def scan() -> list[Item]:
        entries = executor.store.scanner().scan(JobSpec((), os.path.dirname(path)), Input(path))
        return [
            Item(
                os.fsencode(each.name),
                each.kind,
                each.mode,
                each.size,
                each.mtime_ns,
                os.fsencode(each.target if each.kind is Kind.LINK else each.path),
            )
            for each in sorted(entries, key=lambda each: os.fsencode(each.name))
        ]

    return await in_thread(scan)


async def _send(executor: LocalExecutor, piece: Piece, sink: Sink) -> str:
    chunks = _chunks(piece, checksum := Cksum())

    def read() -> bytes:
        data = bytearray()
        while len(data) < tar.CHUNK and (chunk := next(chunks, None)) is not None:
            data += chunk
        return bytes(data)

    try:
        while data := await in_thread(read):
            await sink(data)
    finally:
        await in_thread(chunks.close)
    return str(checksum)


def _chunks(piece: Piece, checksum: Cksum) -> Generator[bytes, None, None]:
    if piece.offset is not None:
        yield from _contents(piece.items[0], piece.offset, piece.size, checksum)
        return
    for item in piece.items:
        name = f"./{os.fsdecode(item.name)}"
        if item.kind is Kind.LINK:
            yield tar.header(name, tar.LINK, item.mode, 0, item.mtime_ns, os.fsdecode(item.origin))
        else:
            yield tar.header(name, tar.FILE, item.mode | 0o400, item.size, item.mtime_ns)
            yield from _contents(item, 0, item.size, checksum)
            yield tar.padding(item.size)
    yield bytes(2 * tar.BLOCK)


def _contents(item: Item, offset: int, size: int, checksum: Cksum) -> Generator[bytes, None, None]:
    path = os.fsdecode(item.origin)
    try:
        with open_file(path) as descriptor:
            for data in read_range(descriptor, offset, size):
                checksum.update(data)
                size -= len(data)
                yield data
    except OSError as error:
        raise unreadable(path, error) from None
    if size:
        raise InvalidError(f"{path} changed while it was being copied; add the data set once it is complete")
