"""Fetches an environment for one site, and reads it out as the tar stream that the site unpacks."""

import asyncio
import os
import stat
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from broker.environments import images
from broker.environments.lock import Lock
from broker.environments.platforms import Platform
from broker.environments.prefix import install_packages
from broker.environments.tools import ToolError, error_for, scratch_directory
from broker.model.environments import REGISTRY_SCHEME
from broker.model.spool import CLOSING_MARKER
from broker.staging import tar
from broker.staging.executor import LocalExecutor
from broker.staging.threads import in_thread

# This returns the stream's next bytes, and how many bytes of files they stand for. It ends with b"".
Read = Callable[[], Awaitable[tuple[bytes, int]]]


class Order(NamedTuple):
    lock: str
    platform: Platform
    directory: str  # The site unpacks the stream here.
    compressed: bool


class _Member(NamedTuple):
    name: str
    path: str
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


async def send_environment(
    executor: LocalExecutor, order: Order, send: Callable[[int, Read], Awaitable[None]]
) -> None:
    """This runs as the job's owner. `send` is given the size of all the files."""
    lock = Lock.decode(order.lock)
    try:
        await in_thread(_check_unchanged, executor, lock)
        async with scratch_directory(executor) as scratch:
            name, path = await _fetch(lock, order, scratch)
            members = await in_thread(lambda: list(_members(name, os.path.realpath(path))))
            async with _reading_ahead(_chunks(members, order.compressed)) as read:
                await send(sum(each.size for each in members), read)
    except OSError as error:
        message = f"at the gateway, {error.filename or executor.directory}: {error.strerror}"
        raise error_for(message, str(error.strerror)) from None


@asynccontextmanager
async def _reading_ahead(chunks: Generator[tuple[bytes, int], None, None]) -> AsyncIterator[Read]:
    """The next chunk is compressed while the last one is being sent."""

    def start() -> asyncio.Task[tuple[bytes, int]]:
        return asyncio.create_task(in_thread(next, chunks, (b"", 0)))

    coming = start()

    async def read() -> tuple[bytes, int]:
        nonlocal coming
        chunk, coming = await coming, start()
        return chunk

    try:
        yield read
    finally:
        await asyncio.gather(coming, return_exceptions=True)
        chunks.close()


def _check_unchanged(executor: LocalExecutor, lock: Lock) -> None:
    for path, digest in lock.files.items():
        with suppress(FileNotFoundError):
            if executor.store.digests.read(path).digest.hex() == digest:
                continue
        raise ToolError(f"{path} has changed or gone since the submit; put it back, or submit the job anew")


async def _fetch(lock: Lock, order: Order, scratch: Path) -> tuple[str, Path]:
    """Return the name by which environments.sh knows what it is sent, and the path of that here."""
    if lock.conda:
        await install_packages(lock, order.platform, scratch / "prefix", f"{order.directory}/prefix")
        return "prefix", scratch / "prefix"
    if lock.image.startswith(REGISTRY_SCHEME):
        await images.pull(lock.image, order.platform, scratch / "oci")
        return "oci", scratch / "oci"
    [image] = map(Path, lock.files)
    if lock.image == images.SIF:
        await in_thread(images.check_sif_runs, image, order.platform)
    return lock.image, image


def _members(name: str, path: str) -> Iterator[_Member]:
    yield (member := _Member(name, path, os.lstat(path)))
    for child in sorted(os.listdir(path)) if stat.S_ISDIR(member.status.st_mode) else ():
        yield from _members(f"{name}/{child}", f"{path}/{child}")


def _chunks(members: list[_Member], compressed: bool) -> Generator[tuple[bytes, int], None, None]:
    gzip = zlib.compressobj(1, wbits=zlib.MAX_WBITS + 16)
    pending, done = bytearray(), 0
    for piece, size in _pieces(members):
        pending += gzip.compress(piece) if compressed else piece
        done += size
        if len(pending) >= tar.CHUNK:
            yield bytes(pending), done
            pending, done = bytearray(), 0
    yield bytes(pending) + (gzip.flush() if compressed else b""), done


def _pieces(members: list[_Member]) -> Iterator[tuple[bytes, int]]:
    for each in members:
        # Python compares these times with those in its bytecode files.
        mode, mtime_ns = each.status.st_mode, max(int(each.status.st_mtime), 0) * 10**9
        if stat.S_ISLNK(mode):
            yield tar.header(each.name, tar.LINK, 0o777, 0, mtime_ns, os.readlink(each.path)), 0
        elif stat.S_ISDIR(mode):
            yield tar.header(each.name, tar.DIRECTORY, 0o755, 0, mtime_ns), 0
        else:
            yield tar.header(each.name, tar.FILE, 0o755 if mode & 0o100 else 0o644, each.size, mtime_ns), 0
            yield from ((data, len(data)) for data in _contents(each))
            yield tar.padding(each.size), 0
    yield tar.header(CLOSING_MARKER, tar.FILE, 0o600, 0, 0) + bytes(2 * tar.BLOCK), 0


def _contents(member: _Member) -> Iterator[bytes]:
    with open(member.path, "rb") as file:
        yield from iter(lambda: file.read(tar.CHUNK), b"")
        now = os.fstat(file.fileno())
    if (now.st_size, now.st_mtime_ns) != (member.size, member.status.st_mtime_ns):
        raise ToolError(f"{member.path} changed while it was being sent; submit the job anew")
