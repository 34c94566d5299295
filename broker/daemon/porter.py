"""The errands of staging: all of it that touches a user's files or URLs."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Generator
from contextlib import ExitStack, aclosing, closing, suppress
from typing import NamedTuple

from broker.daemon.desk import Desk
from broker.daemon.servers import Servers
from broker.daemon.site_server import SiteServer
from broker.daemon.threads import in_thread
from broker.files.delivering import deliver
from broker.files.large import Version
from broker.files.packing import Packer
from broker.files.tar import CHUNK, DamagedArchiveError
from broker.files.unpacking import Unpacker
from broker.model.actions import Parcel, Pickup
from broker.model.errors import UnavailableError
from broker.model.events import Delivery
from broker.model.spec import Output
from broker.remote.shell import Sink

PROGRESS_S = 0.25

Large = list[tuple[bytes, Version]]  # by their paths in the upload
Begin = Callable[[set[Version]], Awaitable[int]]  # given what the site has, returns the archive's size
Read = Callable[[], Awaitable[bytes]]  # nothing at the end


class Order(NamedTuple):
    token: str
    parcels: list[Parcel]
    scripts: dict[str, str]
    stamp: int
    cache_size: int


async def pack(
    desk: Desk,
    order: Order,
    on_fetched: Callable[[int], Awaitable[None]],
    ship: Callable[[Large, Begin, Read], Awaitable[None]],
) -> None:
    fetched = 0
    chunks: Generator[bytes, None, None]

    def count(size: int) -> None:
        nonlocal fetched
        fetched += size

    async def report() -> None:
        while True:
            await asyncio.sleep(PROGRESS_S)
            await on_fetched(fetched)

    async def begin(cached: set[Version]) -> int:
        nonlocal chunks
        chunks = files.enter_context(closing(packer.chunks(cached)))
        return packer.total_bytes(cached)

    async def read() -> bytes:
        return await in_thread(next, chunks, b"")

    try:
        with ExitStack() as files:
            reporting = asyncio.create_task(report())
            try:
                async with aclosing(Servers(lambda: SiteServer(desk.login_of), count)) as servers:
                    parcels, origins = await desk.depot.fetch(order.token, order.parcels, servers)
            finally:
                reporting.cancel()
            packer = Packer(parcels, order.scripts, order.stamp)
            large = await in_thread(packer.survey, order.cache_size, origins)
            await ship([(os.fsencode(path), version) for path, version in large.items()], begin, read)
    finally:
        await desk.depot.forget([order.token])


async def unpack(
    desk: Desk, site: str, pickups: list[Pickup], send: Callable[[Sink], Awaitable[None]]
) -> list[Delivery]:
    """Nothing gets its real name unless the whole stream has arrived."""
    unpacker = Unpacker(pickups, desk.depot.note_temporary)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * CHUNK)

    def read() -> None:
        with theirs, open(theirs.fileno(), "rb", CHUNK // 4, closefd=False) as stream:
            unpacker.read(stream)

    async def sink(data: bytes) -> None:
        with suppress(ConnectionError):  # the reader has given up, and will say why
            await asyncio.get_running_loop().sock_sendall(ours, data)

    reading = asyncio.ensure_future(in_thread(read))
    try:
        with ours:
            await send(sink)
        await reading
    except BaseException as error:
        await asyncio.gather(reading, return_exceptions=True)
        await in_thread(unpacker.discard)
        if isinstance(error, DamagedArchiveError):
            raise UnavailableError(f"the archive from {site} is damaged ({error})") from None
        raise
    return await in_thread(deliver, list(unpacker.consignments.values()), desk.depot.book)


async def forward(desk: Desk, arrived: list[tuple[Pickup, Delivery]]) -> list[tuple[Delivery, list[Output]]]:
    async with aclosing(Servers(lambda: SiteServer(desk.login_of), lambda _: None)) as servers:
        return [await desk.depot.forward(pickup, delivery, servers) for pickup, delivery in arrived]


async def forget(desk: Desk, paths: list[str]) -> None:
    await desk.depot.forget(paths)
