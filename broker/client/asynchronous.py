"""`AsyncClient` calls the daemon's API from asyncio code."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Literal, Self, TypeVar

import msgspec

from broker.client.async_connection import AsyncConnection
from broker.client.blocking import Client
from broker.client.submission import plan_request, submit_request
from broker.client.wire import ConnectionLostError, Request, jobs_request, listing_requests
from broker.config.paths import Paths
from broker.model import views
from broker.model.spec import JobSpec
from broker.model.states import Control, State

_View = TypeVar("_View")


class AsyncClient:
    """This has the calls of `Client`, as coroutines and async iterators. Use `async with`, or `close`."""

    def __init__(self, paths: Paths | None = None, *, autostart: bool = True) -> None:
        self.connection = AsyncConnection(paths, autostart=autostart)
        # A remote daemon needs file transfers, which a blocking client makes in a thread.
        self._remote = Client() if self.connection.blocking.gateway else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    async def status(self) -> views.DaemonStatus:
        return await self._call(Request("GET", "status"), views.DaemonStatus)

    async def submit(self, spec: JobSpec, *, key: str | None = None) -> str:
        return (await self.submit_all([spec], key=key))[0]

    async def submit_all(self, specs: Iterable[JobSpec], *, key: str | None = None) -> list[str]:
        if self._remote:
            return await asyncio.to_thread(self._remote.submit_all, specs, key=key)
        return (await self._call(submit_request(specs, key), views.Submitted)).ids

    async def plan(self, spec: JobSpec) -> views.Plan:
        if self._remote:
            return await asyncio.to_thread(self._remote.plan, spec)
        return (await self._call(plan_request([spec]), list[views.Plan]))[0]

    async def fetch(self, *ids: str, to: str | None = None, all: bool = False) -> list[str]:
        client = self._remote or Client(self.connection.blocking.paths)
        return await asyncio.to_thread(client.fetch, *ids, to=to, all=all)

    async def jobs(
        self,
        *ids: str,
        all: bool = False,
        state: State | None = None,
        site: str | None = None,
        fold: bool = False,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[views.JobView]:
        request = Request(
            "GET", "jobs", id=ids, all=all, state=state, site=site, fold=fold, limit=limit, before=before
        )
        return await self._call(request, list[views.JobView])

    async def job(self, id: str) -> views.JobView:
        return await self._call(Request("GET", "jobs", id), views.JobView)

    async def why(self, id: str) -> views.Explanation:
        return await self._call(Request("GET", "jobs", id, "why"), views.Explanation)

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
                async for chunk in self.connection.chunks(request):
                    offset += len(chunk)
                    yield chunk
                return
            await self.connection.await_restart()

    async def progress(self, *ids: str) -> AsyncIterator[views.Progress]:
        request = jobs_request("waits", ids=await self._resolved(ids))
        while True:
            with suppress(ConnectionLostError):
                async for line in self.connection.lines(request):
                    yield (progress := msgspec.json.decode(line, type=views.Progress))
                    if progress.finished:
                        return
            await self.connection.await_restart()

    async def wait(self, *ids: str) -> list[views.JobView]:
        """Return the jobs once all have ended. Cancelling the wait does not cancel the jobs."""
        resolved = await self._resolved(ids)
        async for _ in self.progress(*resolved):
            pass
        return [
            job for each in listing_requests(resolved) for job in await self._call(each, list[views.JobView])
        ]

    async def events(
        self, *ids: str, after: int | None = None, follow: bool = False
    ) -> AsyncIterator[views.Transition]:
        resolved = await self._resolved(ids)
        while True:
            request = Request("GET", "events", id=resolved, after=after, follow=follow)
            with suppress(ConnectionLostError):
                async for line in self.connection.lines(request):
                    yield (event := msgspec.json.decode(line, type=views.Transition))
                    after = event.seq
                if not follow:
                    return
            await self.connection.await_restart(float("inf") if follow else None)

    async def control(self, control: Control, *ids: str) -> int:
        return (await self._call(jobs_request("controls", control, ids=ids), views.Controlled)).count

    async def retry(self, *ids: str, same: bool = False, resume: bool = False) -> views.Controlled:
        request = jobs_request("controls", Control.RETRY, ids=ids, same=same, resume=resume)
        return await self._call(request, views.Controlled)

    async def clean(self, site: str | None = None, *, dry_run: bool = False) -> views.Cleaned:
        return await self._call(Request("POST", "cleanups", site=site, dry_run=dry_run), views.Cleaned)

    async def sites(self) -> list[views.SiteView]:
        return await self._call(Request("GET", "sites"), list[views.SiteView])

    async def queues(self, site: str | None = None) -> list[views.QueueView]:
        return await self._call(Request("GET", "queues", site=site), list[views.QueueView])

    async def machines(self, site: str | None = None) -> list[views.MachineView]:
        return await self._call(Request("GET", "machines", site=site), list[views.MachineView])

    async def _resolved(self, ids: Iterable[str]) -> list[str]:
        return [(await self.job(each)).id if each == "last" else each for each in ids]

    async def _call(self, request: Request, view: type[_View]) -> _View:
        return msgspec.json.decode(await self.connection.fetch(request), type=view)
