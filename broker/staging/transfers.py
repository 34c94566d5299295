"""Runs uploads and downloads, by piping a tar stream between a user's executor and a site's spool."""

import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

from msgspec.structs import replace

from broker.model.actions import Ancestors, AttemptSpec, Outcome, ResultRequest, SiteInput, Upload
from broker.model.data_sets import data_outputs
from broker.model.errors import BrokerError, UnavailableError
from broker.model.events import Delivery
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.sites import site_name_of
from broker.model.spec import IfExists, Input
from broker.model.views import Transfer
from broker.remote.jobscript import intercepted, job_script
from broker.remote.login import LoginError
from broker.remote.scheduler import Scheduler
from broker.remote.shell import Sink
from broker.remote.spool import DiskFullError, SendReport, Spool, script
from broker.staging import user_tasks
from broker.staging.executor import PeerLostError, UserExecutor
from broker.staging.inputs.paths import InputError
from broker.staging.servers.url_buffer import outbox
from broker.staging.upload.pack import CacheNeeds
from broker.staging.upload.site_cache import SiteCache
from broker.staging.urls import urls_of, with_paths

AnyAttempt = TypeVar("AnyAttempt", bound=AttemptSpec)


class Staging:
    """`on_bytes` is called with each transfer's site, direction and size."""

    def __init__(
        self,
        executor_of: Callable[[str], UserExecutor],
        ancestors_of: Callable[[Collection[JobId]], Awaitable[dict[JobId, Ancestors]]],
        on_bytes: Callable[[str, str, int], None],
    ) -> None:
        self.transfers: list[Transfer] = []
        self.executor_of, self._ancestors_of, self._on_bytes = executor_of, ancestors_of, on_bytes

    async def upload(
        self,
        action: Upload,
        spool: Spool,
        cache: SiteCache,
        scheduler: Scheduler,
        clock_offset_s: float,
        at_site: Mapping[tuple[int, Input], SiteInput] | None = None,
    ) -> tuple[int, float]:
        """`at_site` has the inputs that need not be sent, with their slots. Return bytes and seconds sent."""
        allocation, owner = action.allocation, action.allocation.shape.owner
        scripts = dict(scheduler.allocation_files(allocation))
        for attempt in action.attempts:
            scripts[f"{attempt.place.slot}/job.sh"] = job_script(attempt, allocation, scheduler.adapter)
            for name in intercepted(attempt.spec, scheduler.adapter.name):
                scripts[f"{attempt.place.slot}/bin/{name}"] = script("intercept.sh")
        if any(map(_has_inputs, action.attempts)):
            scripts["inputs.sh"] = script("inputs.sh")
        attempts = await self._prepared([_with_site_inputs(each, at_site or {}) for each in action.attempts])
        seconds = 0.0
        request = user_tasks.UploadRequest(allocation.token, attempts, scripts, clock_offset_s)

        async def on_fetched(size: int) -> None:
            if transfer.total_bytes is None:
                transfer.done_bytes = size

        async def stream(read: user_tasks.Read, pack: str | None) -> AsyncIterator[bytes]:
            while chunk := await read(pack):
                transfer.done_bytes += len(chunk)
                transfer.total_bytes = max(transfer.total_bytes or 0, transfer.done_bytes)
                yield chunk

        async def send(needs: CacheNeeds, begin: user_tasks.Begin, read: user_tasks.Read) -> None:
            nonlocal seconds
            async with cache.upload(owner, needs) as update:
                plan = await begin(update.view)
                transfer.done_bytes, transfer.total_bytes = 0, plan.total_bytes
                on_arrival = update.command(allocation.token, plan)
                began = time.monotonic()
                await cache.send_ahead(plan.ahead, lambda pack: stream(read, pack))
                await spool.receive(allocation, stream(read, None), on_arrival)
                seconds = time.monotonic() - began

        try:
            with self.tracked(action.site, "in", [each.job for each in action.attempts]) as transfer:
                await self.executor_of(owner).run(user_tasks.pack, request, on_fetched, send)
        except PeerLostError as error:  # The user's worker has failed, not the site.
            slots = frozenset(attempt.place.slot for attempt in action.attempts)
            raise InputError(dict.fromkeys(slots, str(error)), slots) if slots else error from None
        except DiskFullError:
            await cache.review(empty=True)
            raise
        return transfer.done_bytes, seconds

    async def collect(
        self, site: str, owner: str, requests: Sequence[ResultRequest], spool: Spool
    ) -> tuple[Delivery, ...]:
        executor, prepared = self.executor_of(owner), await self._prepared(list(map(_with_staying, requests)))
        try:
            redirected = list(map(executor.url_buffer.redirected, prepared))
            deliveries = await self._download(executor, site, redirected, spool)
            arrived = list(zip(prepared, deliveries, strict=True))
            return tuple(await self._forward(executor, site, arrived, spool))
        finally:
            if outboxes := [outbox(request) for request in prepared if urls_of(request.spec)]:
                await executor.run(user_tasks.forget, outboxes)

    async def forget(
        self, tokens: Iterable[str], kept: Collection[str], owner_of: Callable[[str], str]
    ) -> None:
        """Forget uploads that are about to be removed. Those in `kept` leave directories at the site."""
        for token in tokens:
            with suppress(BrokerError):  # What is left behind is in the user's own directory.
                await self.executor_of(owner_of(token)).run(user_tasks.forget_upload, token, token in kept)

    async def _prepared(self, attempts: Sequence[AnyAttempt]) -> list[AnyAttempt]:
        waiting = [each.job for each in attempts if each.spec.after]
        ancestors = await self._ancestors_of(waiting) if waiting else {}
        return [
            replace(each, spec=with_paths(each.spec), ancestors=ancestors.get(each.job, each.ancestors))
            for each in attempts
        ]

    async def _download(
        self, executor: UserExecutor, site: str, requests: list[ResultRequest], spool: Spool
    ) -> list[Delivery]:
        """If a single attempt's outputs fail, still fetch its logs. The caller splits a failed batch."""
        try:
            return await self._receive(executor, site, requests, spool)
        except UnavailableError as error:
            if isinstance(error, LoginError) or len(requests) > 1:
                raise
            logs_only = replace(requests[0], spec=replace(requests[0].spec, outputs=()), carried=())
            [delivery] = await self._receive(executor, site, [logs_only], spool)
            return [replace(delivery, problem=str(error))]

    async def _forward(
        self, executor: UserExecutor, site: str, arrived: list[tuple[ResultRequest, Delivery]], spool: Spool
    ) -> list[Delivery]:
        """Send outputs on to their URLs. An output that a server refuses is delivered locally instead."""
        deliveries = {request.place: delivery for request, delivery in arrived}
        for_urls = [
            (request, delivery)
            for request, delivery in arrived
            if not delivery.problem and not request.superseded and urls_of(request.spec)
        ]
        outcomes = await executor.run(user_tasks.forward, for_urls) if for_urls else []
        for (request, _), (delivery, refused) in zip(for_urls, outcomes, strict=True):
            deliveries[request.place] = delivery = replace(delivery, place=request.place)
            if named := [each for each in request.spec.outputs or () if each in refused]:
                outputs = tuple(replace(each, target=None, if_exists=IfExists.KEEP_BOTH) for each in named)
                local = replace(request, spec=replace(request.spec, outputs=outputs), outcome=Outcome.FAILED)
                [second] = await self._receive(executor, site, [executor.url_buffer.redirected(local)], spool)
                notes = delivery.notes + second.notes
                deliveries[request.place] = replace(delivery, problem=second.problem, notes=notes)
        return list(deliveries.values())

    async def _receive(
        self, executor: UserExecutor, site: str, requests: list[ResultRequest], spool: Spool
    ) -> list[Delivery]:
        sent = SendReport([], [])

        async def send(sink: Sink) -> list[Place]:
            nonlocal sent

            async def counting(data: bytes) -> None:
                transfer.done_bytes += len(data)
                await sink(data)

            with self.tracked(site, "out", [each.job for each in requests]) as transfer:
                sent = await spool.send(requests, counting)
            return sent.lagging

        deliveries = await executor.run(user_tasks.unpack, site, requests, send)
        # Each place is taken from the request, so that a worker cannot report on another user's attempt.
        return [
            replace(each, place=place, lagging=place in sent.lagging, vanished=place in sent.vanished)
            for place, each in zip((request.place for request in requests), deliveries, strict=True)
        ]

    @contextmanager
    def tracked(
        self, site: str, direction: Literal["in", "out"], jobs: Sequence[JobId], activity: str = ""
    ) -> Iterator[Transfer]:
        transfer = Transfer(site_name_of(site), direction, list(map(str, jobs)), 0, None, activity)
        self.transfers.append(transfer)
        try:
            yield transfer
        finally:
            self.transfers = [each for each in self.transfers if each is not transfer]
            self._on_bytes(transfer.site, direction, max(transfer.done_bytes, 0))


def _with_site_inputs(attempt: AttemptSpec, at_site: Mapping[tuple[int, Input], SiteInput]) -> AttemptSpec:
    slot, spec = attempt.place.slot, attempt.spec
    if not (found := {each: at_site[slot, each] for each in spec.inputs if (slot, each) in at_site}):
        return attempt
    others = tuple(each for each in spec.inputs if each not in found)
    return replace(
        attempt, spec=replace(spec, inputs=others), site_inputs=tuple(dict.fromkeys(found.values()))
    )


def _with_staying(request: ResultRequest) -> ResultRequest:
    if not (staying := tuple(data_outputs(request.spec))):
        return request
    others = tuple(each for each in request.spec.outputs or () if each not in staying)
    return replace(request, spec=replace(request.spec, outputs=others), staying=staying)


def _has_inputs(attempt: AttemptSpec) -> bool:
    return bool(attempt.spec.inputs or attempt.spec.stdin or attempt.manifest or attempt.requeues)
