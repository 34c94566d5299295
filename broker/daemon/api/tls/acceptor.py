"""Accept TLS connections, and bound the number and the age of those that have made no request."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from broker.tasks import SupervisedTasks

MOST_IDLE = 256
IDLE_S = 30  # A client has this long for its handshake and the head of its request.


class Acceptor:
    """A connection carries one request. It is idle until `admit` is told that its caller is known."""

    def __init__(
        self, factory: Callable[[], asyncio.Protocol], context: Callable[[], Awaitable[ssl.SSLContext]]
    ) -> None:
        self._factory, self._context = factory, context
        self._tasks = SupervisedTasks("the port for remote clients")
        self._idle: dict[asyncio.Task[None], str] = {}  # These have their addresses, with the oldest first.
        self._admissions: dict[asyncio.BaseProtocol, asyncio.Event] = {}

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._tasks.keep_running(self._accept, listener)

    def admit(self, protocol: asyncio.BaseProtocol) -> None:
        if admission := self._admissions.get(protocol):
            admission.set()

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(ConnectionError):
                peer, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
                if len(self._idle) >= MOST_IDLE:
                    self._drop_one()
                self._idle[task := self._tasks.start(self._serve(peer))] = address
                task.add_done_callback(lambda done: self._idle.pop(done, None))
            await asyncio.sleep(0)  # The task must have begun before it can be dropped.

    def _drop_one(self) -> None:
        """The address with the most idle connections loses its oldest, so it cannot lock the others out."""
        [(busiest, _)] = Counter(self._idle.values()).most_common(1)
        oldest = next(task for task, address in self._idle.items() if address == busiest)
        del self._idle[oldest]
        oldest.cancel()

    async def _serve(self, peer: socket.socket) -> None:
        protocol, is_handed_over = self._factory(), False
        admission = self._admissions[protocol] = asyncio.Event()
        try:
            with suppress(OSError):  # The handshake has failed, or the time is over.
                async with asyncio.timeout(IDLE_S):
                    context, is_handed_over = await self._context(), True
                    await asyncio.get_running_loop().connect_accepted_socket(
                        lambda: protocol, peer, ssl=context
                    )
                    await admission.wait()
        finally:
            del self._admissions[protocol]
            if not is_handed_over:
                peer.close()
            elif not admission.is_set():
                with suppress(OSError):  # The transport closes the socket, and may have done so already.
                    peer.shutdown(socket.SHUT_RDWR)
