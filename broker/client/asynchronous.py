"""`AsyncClient` calls the daemon's API from asyncio code."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from functools import update_wrapper
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import aiohttp
import msgspec

from broker.client.blocking import Client
from broker.client.connection import RETRY_S, Connection
from broker.client.wire import ConnectionLostError, Request, jobs_request, refusal
from broker.config.paths import Paths, SocketAddress
from broker.model import views

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _in_thread(
    method: Callable[Concatenate[Client, _Arguments], _Result],
) -> Callable[Concatenate["AsyncClient", _Arguments], Coroutine[Any, Any, _Result]]:
    async def call(self: "AsyncClient", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return await asyncio.to_thread(method, self._client, *args, **kwargs)

    update_wrapper(call, method)
    return call


class AsyncClient:
    """This has the calls of `Client`, as coroutines and async iterators. Use `async with`, or `close`."""

    def __init__(self, paths: Paths | None = None, *, autostart: bool = True) -> None:
        self._client = Client(paths, autostart=autostart)
        self._streams = _Streams(self._client.connection)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._streams.close()

    status = _in_thread(Client.status)
    submit = _in_thread(Client.submit)
    submit_all = _in_thread(Client.submit_all)
    plan = _in_thread(Client.plan)
    fetch = _in_thread(Client.fetch)
    jobs = _in_thread(Client.jobs)
    native_jobs = _in_thread(Client.native_jobs)
    job = _in_thread(Client.job)
    why = _in_thread(Client.why)
    control = _in_thread(Client.control)
    update = _in_thread(Client.update)
    retry = _in_thread(Client.retry)
    clean = _in_thread(Client.clean)
    add_data_set = _in_thread(Client.add_data_set)
    data_sets = _in_thread(Client.data_sets)
    remove_data_set = _in_thread(Client.remove_data_set)
    sites = _in_thread(Client.sites)
    queues = _in_thread(Client.queues)
    machines = _in_thread(Client.machines)

    async def logs(
        self,
        id: str,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        follow: bool = False,
        offset: int = 0,
    ) -> AsyncIterator[bytes]:
        [id] = await self._resolved([id])
        while True:
            request = Request("GET", "jobs", id, "logs", stream=stream, offset=offset, follow=follow)
            with suppress(ConnectionLostError):
                async for chunk in self._streams.chunks(request):
                    offset += len(chunk)
                    yield chunk
                return
            await self._streams.await_restart()

    async def progress(self, *ids: str) -> AsyncIterator[views.Progress]:
        request = jobs_request("waits", ids=await self._resolved(ids))
        while True:
            with suppress(ConnectionLostError):
                async for line in self._streams.lines(request):
                    yield (progress := msgspec.json.decode(line, type=views.Progress))
                    if progress.finished:
                        return
            await self._streams.await_restart()

    async def wait(self, *ids: str) -> list[views.JobView]:
        """Return the jobs once all have ended. Cancelling the wait does not cancel the jobs."""
        resolved = await self._resolved(ids)
        async for _ in self.progress(*resolved):
            pass
        return await asyncio.to_thread(self._client._listed, resolved)

    async def events(
        self, *ids: str, after: int | None = None, follow: bool = False
    ) -> AsyncIterator[views.Transition]:
        resolved = await self._resolved(ids)
        while True:
            request = Request("GET", "events", id=resolved, after=after, follow=follow)
            with suppress(ConnectionLostError):
                async for line in self._streams.lines(request):
                    yield (event := msgspec.json.decode(line, type=views.Transition))
                    after = event.seq
                if not follow:
                    return
            await self._streams.await_restart(float("inf") if follow else None)

    async def _resolved(self, ids: Iterable[str]) -> list[str]:
        return [(await self.job(each)).id if each == "last" else each for each in ids]


class _Streams:
    """Streams are read without a thread, so that they can be cancelled and any number can be open."""

    def __init__(self, blocking: Connection) -> None:
        self.blocking = blocking
        self._session: aiohttp.ClientSession | None = None
        self._opened = AsyncExitStack()

    async def close(self) -> None:
        self._session = None
        await self._opened.aclose()

    async def await_restart(self, seconds: float | None = None) -> None:
        deadline = time.monotonic() + (seconds or self.blocking.patience_s)
        await asyncio.sleep(RETRY_S)
        while not await asyncio.to_thread(self.blocking.is_up) and time.monotonic() < deadline:
            await asyncio.sleep(RETRY_S)

    async def chunks(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the reply's body as it comes, without retrying. Raise ConnectionLostError if it is cut."""
        try:
            try:
                reply = await self._send(request)
            except (aiohttp.ClientConnectorError, FileNotFoundError):
                await asyncio.to_thread(self.blocking.ensure_daemon)
                reply = await self._send(request)
            async with reply:
                if reply.status >= 400:
                    raise refusal(reply.status, await reply.read())
                async for chunk in reply.content.iter_any():
                    yield chunk
        except aiohttp.ClientError:
            if self.blocking.gateway:  # The blocking connection can explain a refused certificate.
                await asyncio.to_thread(b"".join, self.blocking.chunks(Request("GET", "status")))
            raise self.blocking.lost() from None

    async def lines(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the lines of an NDJSON stream, without its keep-alives."""
        rest = b""
        async for chunk in self.chunks(request):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(bytes.strip, lines):
                yield line

    async def _send(self, request: Request) -> aiohttp.ClientResponse:
        self._session = self._session or self._open_session()
        base = self.blocking.gateway.url if self.blocking.gateway else "http://broker"
        return await self._session.request(request.method, base + request.target, data=request.body or None)

    def _open_session(self) -> aiohttp.ClientSession:
        # A connection limit would let open waits block other calls, and a reused one fails after a restart.
        connector: aiohttp.BaseConnector
        if gateway := self.blocking.gateway:
            connector = aiohttp.TCPConnector(ssl=gateway.context, limit=0, force_close=True)
        else:
            address = self._opened.enter_context(SocketAddress(self.blocking.paths.socket))
            connector = aiohttp.UnixConnector(address, limit=0, force_close=True)
        session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            headers={"Content-Type": "application/json"},
        )
        self._opened.push_async_callback(session.close)
        return session
