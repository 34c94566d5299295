"""The client's end of a relay to a running job's node: one command there, and TCP connections."""

import asyncio
import io
import logging
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import NamedTuple

import aiohttp

from broker.client.connection import Connection
from broker.client.frame_streams import Sink, Source, Stream
from broker.client.streams import Streams
from broker.client.wire import Request, refusal
from broker.model.errors import InvalidError, UnavailableError
from broker.model.frames import PROCESS, STDERR, Frame, FrameReader, Kind
from broker.model.units import KIB
from broker.tasks import task_group

log = logging.getLogger(__name__)

PIECE_BYTES = 64 * KIB


class Terminal(NamedTuple):
    kind: str  # This is the value of TERM.
    rows: int
    columns: int


class Relay:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse, on_note: Callable[[str], None]) -> None:
        self.is_ready = asyncio.Event()
        self._socket, self._on_note = socket, on_note
        self._streams: dict[int, Stream] = {}
        self._numbers = count(STDERR + 1)
        self._exit_code = asyncio.Future[int]()

    async def run(
        self, command: Sequence[str], terminal: Terminal | None, stdin: Source, stdout: Sink, stderr: Sink
    ) -> int:
        """Run the command, or a shell if it is empty, and return its exit code. A relay runs only one."""
        if any("\0" in word for word in command):
            raise InvalidError("a command cannot contain a NUL character; remove it")
        process, errors = self._add(PROCESS), self._add(STDERR)
        words = (*(terminal or Terminal("", 0, 0)), *command)
        await self._send(Frame(Kind.START, payload="".join(f"{word}\0" for word in words).encode()))
        async with task_group() as group:
            sending = group.create_task(process.send_from(stdin))
            group.create_task(process.receive_into(stdout))
            if not terminal:
                group.create_task(errors.receive_into(stderr))
            code = await self._exit_code
            sending.cancel()
        return code

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(Frame(Kind.RESIZE, payload=b"%d %d" % (rows, columns)))

    @asynccontextmanager
    async def connect(self, port: int) -> AsyncIterator[Stream]:
        """Connect to a port on the node's loopback."""
        stream = self._add(next(self._numbers))
        try:
            await self._send(Frame(Kind.CONNECT, stream.number, b"%d" % port))
            yield stream
        finally:
            del self._streams[stream.number]
            await self._send(Frame(Kind.CLOSE, stream.number))

    async def listen(self) -> bool:
        """Return True once the command has ended, or False if the daemon has gone. Raise its refusal."""
        frames = FrameReader()
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                raise refusal(0, message.data.encode())
            for frame in frames.feed(message.data if message.type is aiohttp.WSMsgType.BINARY else b""):
                if frame.kind is Kind.EXIT:
                    self._exit_code.set_result(int(frame.payload))
                    return True
                if frame.kind is Kind.READY:
                    self.is_ready.set()
                elif frame.kind is Kind.NOTE:
                    self._on_note(frame.text)
                elif stream := self._streams.get(frame.stream):
                    stream.take(frame)
        return False

    def _add(self, number: int) -> Stream:
        stream = self._streams[number] = Stream(number, self._send)
        return stream

    async def _send(self, frame: Frame) -> None:
        with suppress(ConnectionError):  # `listen` says why the relay has ended.
            await self._socket.send_bytes(frame.encode())


@asynccontextmanager
async def open_relay(
    connection: Connection, job: str, on_note: Callable[[str], None]
) -> AsyncIterator[Relay]:
    """Wait until the job runs and its node answers. The block is ended by an error if the job stops."""

    async def listen() -> None:
        if not await relay.listen():
            raise UnavailableError(f"the daemon has gone, and with it the connection to job {job}; try again")

    # A plain request starts the daemon, and shows refusals that a WebSocket's handshake would hide.
    job = (await asyncio.to_thread(connection.json, Request("GET", "jobs", job)))["id"]
    request = Request("GET", "jobs", job, "relay")
    async with aclosing(Streams(connection)) as streams, await streams.websocket(request) as socket:
        relay = Relay(socket, on_note)
        async with task_group() as group:
            listening = group.create_task(listen())
            await relay.is_ready.wait()
            yield relay
            listening.cancel()


async def run_captured(
    connection: Connection, job: str, command: Sequence[str], input: bytes
) -> subprocess.CompletedProcess[bytes]:
    stdin, stdout, stderr = io.BytesIO(input), bytearray(), bytearray()

    async def read() -> bytes:
        return stdin.read(PIECE_BYTES)

    async def keep(kept: bytearray, data: bytes) -> None:
        kept += data

    async with open_relay(connection, job, log.warning) as relay:
        code = await relay.run(command, None, read, partial(keep, stdout), partial(keep, stderr))
    return subprocess.CompletedProcess(command, code, bytes(stdout), bytes(stderr))
