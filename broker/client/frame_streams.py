"""One of the streams of bytes that frames carry, with its flow control."""

import asyncio
from collections.abc import Awaitable, Callable

from broker.model.frames import WINDOW, Frame, Kind

Source = Callable[[], Awaitable[bytes]]  # It returns no bytes at the end.
Sink = Callable[[bytes], Awaitable[None]]


class Stream:
    """Each direction has its own window, so that a slow reader holds up no other stream."""

    def __init__(self, number: int, send: Callable[[Frame], Awaitable[None]]) -> None:
        self.number, self._send = number, send
        self.closed = asyncio.Future[str]()  # The result says why the stream has failed, if it has.
        self._arrived: asyncio.Queue[bytes] = asyncio.Queue()
        self._credit, self._has_credit = WINDOW, asyncio.Event()

    async def send_from(self, source: Source) -> None:
        while not self.closed.done() and (data := await source()):
            self._credit -= len(data)
            await self._send(Frame(Kind.DATA, self.number, data))
            while self._credit <= 0 and not self.closed.done():
                self._has_credit.clear()
                await self._has_credit.wait()
        await self._send(Frame(Kind.EOF, self.number))

    async def receive_into(self, sink: Sink) -> None:
        while data := await self._arrived.get():
            await sink(data)
            await self._send(Frame(Kind.ACK, self.number, b"%d" % len(data)))

    def take(self, frame: Frame) -> None:
        if frame.kind is Kind.ACK:
            self._credit += int(frame.payload)
        else:
            self._arrived.put_nowait(frame.payload if frame.kind is Kind.DATA else b"")
        if frame.kind is Kind.CLOSE:
            self.closed.set_result(frame.text)
        self._has_credit.set()
