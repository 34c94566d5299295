"""Read the daemon's streams from asyncio code."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import aiohttp

from broker.client.connection import RETRY_S, Connection
from broker.client.wire import Request, refusal
from broker.config.paths import SocketAddress
from broker.model.errors import UnavailableError


class Streams:
    """Streams are read without a thread, so that they can be cancelled and any number can be open."""

    def __init__(self, blocking: Connection) -> None:
        self.blocking = blocking
        self._session: aiohttp.ClientSession | None = None
        self._opened = AsyncExitStack()

    async def aclose(self) -> None:
        self._session = None
        await self._opened.aclose()

    async def await_restart(self, seconds: float | None = None) -> None:
        began, pause = time.monotonic(), RETRY_S
        while pause:
            await asyncio.sleep(pause)
            waited_s = time.monotonic() - began
            pause = await asyncio.to_thread(self.blocking.pause_before_retry, waited_s, seconds)

    async def reply(self, request: Request) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(request)])

    async def chunks(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the reply's body as it comes, without retrying. Raise ConnectionLostError if it is cut."""
        try:
            try:
                reply = await self._send(request)
            except (aiohttp.ClientConnectorError, FileNotFoundError):
                await asyncio.to_thread(self.blocking.ensure_listener)
                reply = await self._send(request)
            async with reply:
                if reply.status >= 400:
                    raise refusal(reply.status, await reply.read())
                async for chunk in reply.content.iter_any():
                    yield chunk
        except aiohttp.ClientError:
            if self.blocking.tls:  # The blocking connection can explain a refused certificate.
                await asyncio.to_thread(b"".join, self.blocking.chunks(Request("GET", "status")))
            raise self.blocking.lost() from None

    async def lines(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the lines of an NDJSON stream, without its keep-alives."""
        rest = b""
        async for chunk in self.chunks(request):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(bytes.strip, lines):
                yield line

    async def websocket(self, request: Request) -> aiohttp.ClientWebSocketResponse:
        self._session = self._session or self._open_session()
        try:
            return await self._session.ws_connect(self._url(request))
        except aiohttp.WSServerHandshakeError as error:
            raise UnavailableError(
                f"the daemon answered with HTTP status {error.status}; try again, or see its log"
            ) from None
        except aiohttp.ClientError:
            raise self.blocking.lost() from None

    async def _send(self, request: Request) -> aiohttp.ClientResponse:
        self._session = self._session or self._open_session()
        return await self._session.request(request.method, self._url(request), data=request.body or None)

    def _url(self, request: Request) -> str:
        return (self.blocking.tls.url if self.blocking.tls else "http://broker") + request.target

    def _open_session(self) -> aiohttp.ClientSession:
        # A connection limit would let open waits block other calls, and a reused one fails after a restart.
        connector: aiohttp.BaseConnector
        if tls := self.blocking.tls:
            connector = aiohttp.TCPConnector(ssl=tls.context, limit=0, force_close=True)
        else:
            address = self._opened.enter_context(SocketAddress(self.blocking.socket))
            connector = aiohttp.UnixConnector(address, limit=0, force_close=True)
        session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            headers={"Content-Type": "application/json"},
        )
        self._opened.push_async_callback(session.close)
        return session
