"""Pipe a tar stream between the user's files and a spool. Files of URLs pass through the depot."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager, suppress
from typing import Literal, TypeVar

from msgspec.structs import replace

from broker.daemon.cache import Cache, exchange
from broker.daemon.depot import Depot, outbox
from broker.daemon.metrics import Metrics
from broker.daemon.servers import Servers
from broker.daemon.site_server import SiteServer
from broker.daemon.threads import in_thread
from broker.files.delivering import deliver
from broker.files.packing import Packer
from broker.files.tar import CHUNK, DamagedArchiveError
from broker.files.unpacking import Unpacker
from broker.files.urls import urls_of, with_paths
from broker.model.actions import Collect, Parcel, Pickup, Upload
from broker.model.errors import UnavailableError
from broker.model.events import Delivery
from broker.model.spec import IfExists
from broker.model.views import Transfer
from broker.remote.jobscript import job_script
from broker.remote.login import Login, LoginError
from broker.remote.scheduler import Scheduler
from broker.remote.spool import DiskFullError, Spool

# Inputs are dated this far back, so that a job's write shows as a change even if a node's clock lags.
INPUT_AGE_S = 600

AnyParcel = TypeVar("AnyParcel", bound=Parcel)


class Staging:
    def __init__(self, metrics: Metrics, state_dir: str, login_of: Callable[[str], Login]) -> None:
        self.transfers: list[Transfer] = []
        self.depot = Depot(f"{state_dir}/depot")
        self._metrics, self._login_of = metrics, login_of

    async def upload(
        self, action: Upload, spool: Spool, cache: Cache, scheduler: Scheduler, clock_offset_s: float
    ) -> None:
        allocation, token = action.allocation, action.allocation.token
        scripts = dict(scheduler.allocation_files(allocation))
        for parcel in action.parcels:
            scripts[f"{parcel.place.slot}/job.sh"] = job_script(parcel, allocation, scheduler.adapter)

        async def archive() -> AsyncIterator[bytes]:
            while chunk := await in_thread(next, chunks, b""):
                transfer.done_bytes += len(chunk)
                transfer.total_bytes = max(transfer.total_bytes or 0, transfer.done_bytes)
                yield chunk

        try:
            with self._tracked(action.site, "in", action.parcels) as transfer:
                async with aclosing(self._servers(transfer)) as servers:
                    parcels, origins = await self.depot.fetch(token, _with_paths(action.parcels), servers)
                packer = Packer(parcels, scripts, int(time.time() + clock_offset_s - INPUT_AGE_S))
                transfer.done_bytes = 0
                large = await in_thread(packer.survey, cache.size(), origins)
                async with cache.using(large.values()) as cached:
                    transfer.total_bytes = packer.total_bytes(cached)
                    with closing(packer.chunks(cached)) as chunks:
                        await spool.receive(allocation, archive(), exchange(token, large, cached))
        except DiskFullError:
            await cache.review(empty=True)
            raise
        finally:
            await self.depot.forget([token])

    async def collect(self, action: Collect, spool: Spool) -> tuple[Delivery, ...]:
        pickups = _with_paths(action.pickups)
        try:
            deliveries = await self._bring_home(action.site, list(map(self.depot.redirected, pickups)), spool)
            async with aclosing(self._servers(None)) as servers:
                pairs = zip(pickups, deliveries, strict=True)
                return tuple([await self._forward(action.site, *pair, spool, servers) for pair in pairs])
        finally:
            await self.depot.forget(outbox(pickup) for pickup in pickups if urls_of(pickup.spec))

    async def _bring_home(self, site: str, pickups: list[Pickup], spool: Spool) -> list[Delivery]:
        """An output that the site cannot give must not keep the logs back. Batches that fail get split."""
        try:
            return await self._receive(site, pickups, spool)
        except UnavailableError as error:
            if isinstance(error, LoginError) or len(pickups) > 1:
                raise
            logs_only = replace(pickups[0], spec=replace(pickups[0].spec, outputs=()))
            return [
                replace(each, problem=str(error)) for each in await self._receive(site, [logs_only], spool)
            ]

    async def _forward(
        self, site: str, pickup: Pickup, delivery: Delivery, spool: Spool, servers: Servers
    ) -> Delivery:
        """An output that a server refuses comes home instead."""
        if delivery.problem or pickup.superseded or not urls_of(pickup.spec):
            return delivery
        delivery, refused = await self.depot.forward(pickup, delivery, servers)
        if not refused:
            return delivery
        outputs = tuple(replace(each, target=None, if_exists=IfExists.KEEP_BOTH) for each in refused)
        homeward = self.depot.redirected(replace(pickup, spec=replace(pickup.spec, outputs=outputs)))
        [second] = await self._receive(site, [homeward], spool)
        return replace(delivery, problem=second.problem, notes=delivery.notes + second.notes)

    async def _receive(self, site: str, pickups: Sequence[Pickup], spool: Spool) -> list[Delivery]:
        """Nothing gets its real name unless the whole stream has arrived."""
        unpacker = Unpacker(pickups)
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * CHUNK)

        def unpack() -> None:
            with theirs, open(theirs.fileno(), "rb", CHUNK // 4, closefd=False) as stream:
                unpacker.read(stream)

        async def sink(data: bytes) -> None:
            transfer.done_bytes += len(data)
            with suppress(ConnectionError):  # the reader has given up, and will say why
                await asyncio.get_running_loop().sock_sendall(ours, data)

        reading = asyncio.ensure_future(in_thread(unpack))
        try:
            with ours, self._tracked(site, "out", pickups) as transfer:
                sent = await spool.send(pickups, sink)
            await reading
        except BaseException as error:
            await asyncio.gather(reading, return_exceptions=True)
            await in_thread(unpacker.discard)
            if isinstance(error, DamagedArchiveError):
                raise UnavailableError(f"the archive from {site} is damaged ({error})") from None
            raise
        deliveries = await in_thread(deliver, list(unpacker.consignments.values()), self.depot.book)
        return [
            replace(each, lagging=each.place in sent.lagging, vanished=each.place in sent.vanished)
            for each in deliveries
        ]

    def _servers(self, transfer: Transfer | None) -> Servers:
        def count(size: int) -> None:
            if transfer:
                transfer.done_bytes += size

        return Servers(lambda: SiteServer(self._login_of), count)

    @contextmanager
    def _tracked(
        self, site: str, direction: Literal["in", "out"], parcels: Sequence[Parcel]
    ) -> Iterator[Transfer]:
        transfer = Transfer(site, direction, [str(parcel.job) for parcel in parcels], 0, None)
        self.transfers.append(transfer)
        try:
            yield transfer
        finally:
            self.transfers = [each for each in self.transfers if each is not transfer]
            self._metrics.staged_bytes.labels(site, direction).inc(transfer.done_bytes)


def _with_paths(parcels: Sequence[AnyParcel]) -> list[AnyParcel]:
    return [replace(parcel, spec=with_paths(parcel.spec)) for parcel in parcels]
