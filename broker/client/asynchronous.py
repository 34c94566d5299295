"""`AsyncClient` calls the daemon's API from asyncio code."""

import asyncio
import logging
import subprocess
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from functools import update_wrapper
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import msgspec

from broker.client.blocking import Client
from broker.client.forwarding import forwarded
from broker.client.job_files import piece_request
from broker.client.relay import run_captured
from broker.client.streams import Streams
from broker.client.wire import ConnectionLostError, Request, jobs_request
from broker.config.paths import Paths
from broker.model import views
from broker.model.job_files import FilePiece

log = logging.getLogger(__name__)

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
        self._streams = Streams(self._client.connection)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._streams.aclose()

    status = _in_thread(Client.status)
    submit = _in_thread(Client.submit)
    submit_all = _in_thread(Client.submit_all)
    plan = _in_thread(Client.plan)
    fetch = _in_thread(Client.fetch)
    fetch_partial = _in_thread(Client.fetch_partial)
    ls = _in_thread(Client.ls)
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

    async def cat(self, id: str, path: str, *, follow: bool = False) -> AsyncIterator[bytes]:
        [id] = await self._resolved([id])
        piece = FilePiece(b"", 0, 0, has_more=True)
        while piece.has_more:
            request = piece_request(id, path, piece.offset + len(piece.data), piece.attempt, follow=follow)
            try:
                reply = await self._streams.reply(request)
            except ConnectionLostError:
                await self._streams.await_restart()
                continue
            if (piece := msgspec.json.decode(reply, type=FilePiece)).data:
                yield piece.data

    async def shell(self, id: str, *command: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return await run_captured(self._client.connection, id, command, input)

    def forward(self, id: str, port: int, local_port: int | None = None) -> AbstractAsyncContextManager[int]:
        """Forward a local port to the job, and give its number. The job's end raises WrongStateError."""
        return forwarded(self._client.connection, id, port, local_port, log.warning)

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
