"""The staging tasks that touch a user's files or URLs. A `UserExecutor` runs them as that user."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, closing, suppress
from functools import partial
from typing import NamedTuple

from broker.model.actions import AttemptSpec, ResultRequest
from broker.model.errors import UnavailableError
from broker.model.events import Delivery
from broker.model.evidence import Place
from broker.model.spec import JobSpec, Output
from broker.model.views import Holding, SnapshotProgress
from broker.remote.shell import Sink
from broker.staging.executor import LocalExecutor
from broker.staging.results.deliver import deliver
from broker.staging.results.unpack import Unpacker
from broker.staging.servers import downloads
from broker.staging.servers.site import SiteServer
from broker.staging.servers.url_copy import ServerConnections
from broker.staging.snapshot.copying import CopyLimits
from broker.staging.snapshot.retry import RetryRequest, RetrySnapshot, snapshot_for_retry
from broker.staging.snapshot.site_sizes import with_site_sizes
from broker.staging.snapshot.submit import CheckedInputs, check_and_snapshot
from broker.staging.store.snapshots import Review
from broker.staging.tar import CHUNK, DamagedArchiveError
from broker.staging.threads import in_thread
from broker.staging.upload.pack import CacheNeeds, CacheView, Packer, UploadPlan
from broker.tasks import task_group

PROGRESS_S = 0.25

Begin = Callable[[CacheView], Awaitable[UploadPlan]]
# This reads the next bytes of a pack that is sent ahead, or with None, of the upload. It ends with b"".
Read = Callable[[str | None], Awaitable[bytes]]


class UploadRequest(NamedTuple):
    token: str
    attempts: list[AttemptSpec]
    scripts: dict[str, str]
    clock_offset_s: float  # the site's clock minus the gateway's


async def take_snapshot(
    executor: LocalExecutor, specs: Sequence[JobSpec], sites: list[str], limits: CopyLimits | None, key: str
) -> CheckedInputs:
    progress = executor.submits[key] = SnapshotProgress()
    try:
        checked = await in_thread(check_and_snapshot, executor.store, specs, sites, limits, progress)
        return checked._replace(freight=await with_site_sizes(specs, checked.freight, executor.login_of))
    finally:
        executor.submits.pop(key, None)


async def snapshot_progress(executor: LocalExecutor, key: str) -> SnapshotProgress | None:
    return executor.submits.get(key)


async def take_retry_snapshot(
    executor: LocalExecutor, request: RetryRequest, sites: list[str], limits: CopyLimits
) -> RetrySnapshot:
    return await in_thread(snapshot_for_retry, executor.store, request, sites, limits)


async def accept_changes(executor: LocalExecutor, number: int) -> None:
    await in_thread(executor.store.changes.accept, number)


async def review_snapshots(executor: LocalExecutor, review: Review, prunes: bool) -> bool:
    """Return whether something is left to free, because a transfer or a submit was using it."""
    store = executor.store
    await in_thread(store.snapshots.review, review)
    await in_thread(store.changes.forget, [each.number for each in review.ended if each.how != "retried"])
    if prunes:
        await in_thread(store.prune, review.keep_failed_s)
        await executor.url_buffer.downloads.clean(frees=True, idle_s=downloads.KEEP_S)
    return store.snapshots.has_more_to_free


async def clean_snapshots(executor: LocalExecutor, frees: bool) -> list[Holding]:
    holdings = await in_thread(executor.store.snapshots.holdings)
    if frees:
        await in_thread(executor.store.snapshots.drop_unneeded)
    if sizes := await executor.url_buffer.downloads.clean(frees=frees):
        holdings.append(Holding(None, "partial-downloads", len(sizes), sum(sizes), removable=True))
    return holdings


@asynccontextmanager
async def reporting(on_total: Callable[[int], Awaitable[None]]) -> AsyncIterator[Callable[[int], None]]:
    """Yield a function that counts bytes, and report their total a few times each second."""
    total = 0

    def count(size: int) -> None:
        nonlocal total
        total += size

    async def report() -> None:
        while True:
            await asyncio.sleep(PROGRESS_S)
            await on_total(total)

    async with task_group() as group:
        reports = group.create_task(report())
        yield count
        reports.cancel()


async def pack(
    executor: LocalExecutor,
    request: UploadRequest,
    on_fetched: Callable[[int], Awaitable[None]],
    send: Callable[[CacheNeeds, Begin, Read], Awaitable[None]],
) -> None:
    streams: dict[str | None, Generator[bytes, None, None]] = {}

    async def begin(cache: CacheView) -> UploadPlan:
        return await in_thread(packer.plan, cache)

    async def read(pack: str | None) -> bytes:
        if pack not in streams:
            streams[pack] = files.enter_context(closing(packer.chunks(pack)))
        return await in_thread(next, streams[pack], b"")

    files = ExitStack()
    try:
        async with (
            reporting(on_fetched) as count,
            aclosing(ServerConnections(lambda: SiteServer(executor.login_of), count)) as servers,
        ):
            attempts = await executor.url_buffer.fetch(request.token, request.attempts, servers)
        packer = Packer(executor.store, attempts, request.scripts, request.clock_offset_s)
        files.callback(packer.close)
        await send(await in_thread(packer.resolve_inputs), begin, read)
    finally:
        await in_thread(files.close)  # Closing waits for the store's lock.
        await executor.url_buffer.forget([request.token])


async def unpack(
    executor: LocalExecutor,
    site: str,
    requests: list[ResultRequest],
    send: Callable[[Sink], Awaitable[list[Place]]],
) -> list[Delivery]:
    """Deliver the results once the whole stream has arrived. `send` returns the incomplete attempts."""
    unpacker = Unpacker(requests, executor.url_buffer.note_temporary)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * CHUNK)

    def read() -> None:
        with theirs, open(theirs.fileno(), "rb", CHUNK // 4, closefd=False) as stream:
            unpacker.read(stream)

    async def sink(data: bytes) -> None:
        with suppress(ConnectionError):  # The reader has failed, and its own error is raised below.
            await asyncio.get_running_loop().sock_sendall(ours, data)

    reading = asyncio.ensure_future(in_thread(read))
    try:
        with ours:
            lagging = await send(sink)
        await reading
    except BaseException as error:
        await asyncio.gather(reading, return_exceptions=True)
        await in_thread(unpacker.discard)
        if isinstance(error, DamagedArchiveError):
            raise UnavailableError(f"the archive from {site} is damaged ({error})") from None
        raise
    results = list(unpacker.results.values())
    return await in_thread(deliver, results, executor.store, executor.url_buffer.offset_file, lagging)


async def forward(
    executor: LocalExecutor, arrived: list[tuple[ResultRequest, Delivery]]
) -> list[tuple[Delivery, list[Output]]]:
    async with aclosing(ServerConnections(lambda: SiteServer(executor.login_of), lambda _: None)) as servers:
        return [await executor.url_buffer.forward(request, each, servers) for request, each in arrived]


async def forget(executor: LocalExecutor, paths: list[str]) -> None:
    await executor.url_buffer.forget(paths)


async def forget_upload(executor: LocalExecutor, token: str, has_kept: bool) -> None:
    await executor.url_buffer.forget([token])
    await in_thread(partial(executor.store.bases.forget, token, has_kept=has_kept))
