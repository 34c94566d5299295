"""Carry any number of socket connections over one pair of pipes, which are those of an SSH session.

SSH's own forwarding of sockets is not used, because many login nodes turn it off.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import IO, Any

from broker.client.frame_streams import Stream
from broker.model.frames import Frame, FrameReader, Kind
from broker.model.units import KIB
from broker.tasks import SupervisedTasks, task_group

GREETING = b"broker bridge 1\n"  # The frames follow this line. Its number changes with their meaning.
START = b"start"  # A CONNECT with this payload has the daemon started if none runs.

_PIECE_BYTES = 256 * KIB


class Multiplexer:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.streams: dict[int, Stream] = {}
        self._incoming, self._outgoing = incoming, outgoing
        self._reading, self._writing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._numbers, self._tasks = count(), SupervisedTasks("the SSH session")

    async def run(self, accept: Callable[[Stream, bytes], Coroutine[Any, Any, None]] | None = None) -> None:
        """Return when the session ends. `accept` serves each stream that the other end opens."""
        frames, read = FrameReader(), partial(os.read, self._incoming.fileno(), _PIECE_BYTES)
        while data := await asyncio.get_running_loop().run_in_executor(self._reading, read):
            for frame in frames.feed(data):
                if frame.kind is Kind.CONNECT and accept:
                    self._tasks.start(accept(self._add(frame.stream), frame.payload))
                elif stream := self.streams.get(frame.stream):
                    stream.take(frame)

    async def open(self, payload: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream = self._add(next(self._numbers))
        await self._send(Frame(Kind.CONNECT, stream.number, payload))
        await self.carry(stream, reader, writer)

    async def carry(self, stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Copy in both directions until either end closes. HTTP has no use for a half-closed connection."""

        async def write(data: bytes) -> None:
            writer.write(data)
            await writer.drain()

        with closing(writer), suppress(OSError):
            async with task_group() as group:
                sending = group.create_task(stream.send_from(partial(reader.read, _PIECE_BYTES)))
                await stream.receive_into(write)
                sending.cancel()
        await self._close(stream)

    async def refuse(self, stream: Stream, reply: bytes) -> None:
        async def ignore(_: bytes) -> None:
            pass

        await self._send(Frame(Kind.DATA, stream.number, reply))
        await stream.receive_into(ignore)  # The client reads the reply only after it has sent its request.
        await self._close(stream)

    def _add(self, number: int) -> Stream:
        stream = self.streams[number] = Stream(number, self._send)
        return stream

    async def _close(self, stream: Stream) -> None:
        del self.streams[stream.number]
        await self._send(Frame(Kind.CLOSE, stream.number))

    async def _send(self, frame: Frame) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writing, self._write, frame.encode())

    def _write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # `run` sees the end of the session.
            self._outgoing.write(data)
            self._outgoing.flush()
