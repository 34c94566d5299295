"""Forwards a port on this machine's loopback to a port on the loopback of a job's node."""

import asyncio
import errno
import os
import socket
import struct
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent import futures
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from broker.client.connection import Connection
from broker.client.relay import PIECE_BYTES, Relay, open_relay
from broker.model.errors import InvalidError, UnavailableError
from broker.tasks import SupervisedTasks, task_group

LOOPBACK = "127.0.0.1"
_SOCKET_TABLES = {Path("/proc/net/tcp"): b"", Path("/proc/net/tcp6"): bytes(10) + b"\xff\xff"}
_BACKLOG = 1024


@asynccontextmanager
async def forwarded(
    connection: Connection, job: str, port: int, local_port: int | None, on_note: Callable[[str], None]
) -> AsyncIterator[int]:
    """Yield the local port. Without `local_port` it is the same as `port`, unless that is taken."""
    if not 0 < port < 2**16 or not 0 <= (local_port or 0) < 2**16:
        raise InvalidError("a port is a number from 1 to 65535")
    knows_peers = await asyncio.to_thread(any, map(Path.exists, _SOCKET_TABLES))
    if not knows_peers:
        on_note("this system does not tell who connects, so every user of this machine can reach the port")
    tasks, last_note = SupervisedTasks("a forwarded port"), ""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal last_note
        with closing(writer):
            ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
            if knows_peers and not await asyncio.to_thread(_is_own, *ends):
                note = "refused a connection that is not yours; only your own programs may use the port"
            elif failure := await _carry(relay, port, reader, writer):
                note = (
                    f"nothing answers on port {port} of the job's node ({failure}); "
                    "is its server up yet, and does it listen on localhost?"
                )
            else:
                note = ""
            if note and note != last_note:  # A browser tries many times.
                on_note(note)
            last_note = note

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.start(serve(reader, writer))

    with _listen(port, local_port) as listener:
        async with open_relay(connection, job, on_note) as relay:
            try:
                with closing(await asyncio.start_server(accept, sock=listener, backlog=_BACKLOG)):
                    yield listener.getsockname()[1]
            finally:
                await tasks.stop()


@contextmanager
def forwarded_in_thread(forwarding: AbstractAsyncContextManager[int]) -> Iterator[int]:
    """Keep a forwarded port open for blocking code. What ended it early is raised when the block is left."""
    opened: futures.Future[int] = futures.Future()
    left: futures.Future[None] = futures.Future()

    async def hold() -> None:
        async with forwarding as local_port:
            opened.set_result(local_port)
            await asyncio.Future()

    async def hold_until_left() -> None:
        ends = asyncio.create_task(hold()), asyncio.wrap_future(left)
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        ends[1].cancel()
        if ends[0].done():
            ends[0].result()

    with futures.ThreadPoolExecutor(1) as thread:
        holding = thread.submit(asyncio.run, hold_until_left())
        either: list[futures.Future[Any]] = [opened, holding]
        try:
            futures.wait(either, return_when=futures.FIRST_COMPLETED)
            if not opened.done():
                holding.result()
            yield opened.result()
        finally:
            left.cancel()
    holding.result()


def _listen(port: int, local_port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port if local_port is None else local_port))
    except OSError as error:
        if local_port is None and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return _listen(port, 0)
        raise UnavailableError(
            f"cannot listen on port {local_port} here ({os.strerror(error.errno or 0)}); "
            f"name another before the colon, or only {port}"
        ) from None


async def _carry(relay: Relay, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> str:
    """Return why the node could not make the connection, or nothing."""

    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    with suppress(OSError):  # The local program has gone.
        async with relay.connect(port) as stream, task_group() as group:
            sending = group.create_task(stream.send_from(lambda: reader.read(PIECE_BYTES)))
            await stream.receive_into(write)
            writer.write_eof()
            failure = await stream.closed
            sending.cancel()
            return failure
    return ""


def _is_own(peer: tuple[str, int] | None, local: tuple[str, int]) -> bool:
    """Look up the peer's socket in Linux's tables. One that is closed already has no inode, and no owner."""
    for table, prefix in _SOCKET_TABLES.items() if peer else ():
        ends = [_as_listed(prefix, each) for each in (peer, local) if each]
        with suppress(FileNotFoundError), table.open() as rows:
            for fields in map(str.split, rows):
                if fields[1:3] == ends and fields[9] != "0":
                    return int(fields[7]) == os.geteuid()
    return False


def _as_listed(prefix: bytes, address: tuple[str, int]) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"
