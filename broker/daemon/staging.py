"""Pipe a tar stream between a user's deputy and a spool. Files of URLs pass through the user's depot."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

from msgspec.structs import replace

from broker.daemon import porter
from broker.daemon.cache import Cache, exchange
from broker.daemon.depot import outbox
from broker.daemon.desk import Deputy
from broker.daemon.metrics import Metrics
from broker.daemon.shared.peer import PeerLostError
from broker.files.large import Version
from broker.files.packing import ParcelError
from broker.files.urls import urls_of, with_paths
from broker.model.actions import Collect, Parcel, Pickup, Upload
from broker.model.errors import BrokerError, UnavailableError
from broker.model.events import Delivery
from broker.model.sites import title_of
from broker.model.spec import IfExists
from broker.model.validation import leaves_directory
from broker.model.views import Transfer
from broker.remote.jobscript import job_script
from broker.remote.login import LoginError
from broker.remote.scheduler import Scheduler
from broker.remote.shell import Sink
from broker.remote.spool import DiskFullError, Sent, Spool

# Inputs are dated this far back, so that a job's write shows as a change even if a node's clock lags.
INPUT_AGE_S = 600

AnyParcel = TypeVar("AnyParcel", bound=Parcel)


class Staging:
    def __init__(self, metrics: Metrics, deputy_of: Callable[[str], Deputy]) -> None:
        self.transfers: list[Transfer] = []
        self._metrics, self.deputy_of = metrics, deputy_of

    async def upload(
        self, action: Upload, spool: Spool, cache: Cache, scheduler: Scheduler, clock_offset_s: float
    ) -> None:
        allocation, token = action.allocation, action.allocation.token
        scripts = dict(scheduler.allocation_files(allocation))
        for parcel in action.parcels:
            scripts[f"{parcel.place.slot}/job.sh"] = job_script(parcel, allocation, scheduler.adapter)
        stamp = int(time.time() + clock_offset_s - INPUT_AGE_S)
        order = porter.Order(token, _with_paths(action.parcels), scripts, stamp, cache.size())

        async def on_fetched(size: int) -> None:
            if transfer.total_bytes is None:
                transfer.done_bytes = size

        async def archive(read: porter.Read) -> AsyncIterator[bytes]:
            while chunk := await read():
                transfer.done_bytes += len(chunk)
                transfer.total_bytes = max(transfer.total_bytes or 0, transfer.done_bytes)
                yield chunk

        async def ship(found: porter.Large, begin: porter.Begin, read: porter.Read) -> None:
            large = _sound(found) if order.cache_size else {}
            async with cache.using(large.values()) as cached:
                transfer.done_bytes, transfer.total_bytes = 0, await begin(cached)
                await spool.receive(allocation, archive(read), exchange(token, large, cached))

        try:
            with self._tracked(action.site, "in", action.parcels) as transfer:
                await self.deputy_of(allocation.shape.owner).run(porter.pack, order, on_fetched, ship)
        except PeerLostError as error:  # the site is not to blame
            slots = frozenset(parcel.place.slot for parcel in action.parcels)
            raise ParcelError(dict.fromkeys(slots, str(error)), slots) if slots else error from None
        except DiskFullError:
            await cache.review(empty=True)
            raise

    async def collect(
        self, action: Collect, spool: Spool, owner_of: Callable[[str], str]
    ) -> tuple[Delivery, ...]:
        """The engine gives each owner's results an action of their own."""
        deputy = self.deputy_of(owner_of(action.pickups[0].place.token))
        return tuple(await self._collect(deputy, action.site, _with_paths(action.pickups), spool))

    async def forget(self, tokens: Iterable[str], owner_of: Callable[[str], str]) -> None:
        for token in tokens:
            with suppress(BrokerError):  # what is left there is the user's own
                await self.deputy_of(owner_of(token)).run(porter.forget, [token])

    async def _collect(
        self, deputy: Deputy, site: str, pickups: list[Pickup], spool: Spool
    ) -> list[Delivery]:
        try:
            deliveries = await self._bring_home(
                deputy, site, list(map(deputy.depot.redirected, pickups)), spool
            )
            return await self._forward(deputy, site, list(zip(pickups, deliveries, strict=True)), spool)
        finally:
            if outboxes := [outbox(pickup) for pickup in pickups if urls_of(pickup.spec)]:
                await deputy.run(porter.forget, outboxes)

    async def _bring_home(
        self, deputy: Deputy, site: str, pickups: list[Pickup], spool: Spool
    ) -> list[Delivery]:
        """An output that the site cannot give must not keep the logs back. Batches that fail get split."""
        try:
            return await self._receive(deputy, site, pickups, spool)
        except UnavailableError as error:
            if isinstance(error, LoginError) or len(pickups) > 1:
                raise
            logs_only = replace(pickups[0], spec=replace(pickups[0].spec, outputs=()))
            [delivery] = await self._receive(deputy, site, [logs_only], spool)
            return [replace(delivery, problem=str(error))]

    async def _forward(
        self, deputy: Deputy, site: str, arrived: list[tuple[Pickup, Delivery]], spool: Spool
    ) -> list[Delivery]:
        """An output that a server refuses comes home instead."""
        deliveries = {pickup.place: delivery for pickup, delivery in arrived}
        onward = [
            (pickup, delivery)
            for pickup, delivery in arrived
            if not delivery.problem and not pickup.superseded and urls_of(pickup.spec)
        ]
        outcomes = await deputy.run(porter.forward, onward) if onward else []
        for (pickup, _), (delivery, refused) in zip(onward, outcomes, strict=True):
            deliveries[pickup.place] = delivery = replace(delivery, place=pickup.place)
            if named := [each for each in pickup.spec.outputs or () if each in refused]:
                outputs = tuple(replace(each, target=None, if_exists=IfExists.KEEP_BOTH) for each in named)
                homeward = deputy.depot.redirected(
                    replace(pickup, spec=replace(pickup.spec, outputs=outputs))
                )
                [second] = await self._receive(deputy, site, [homeward], spool)
                notes = delivery.notes + second.notes
                deliveries[pickup.place] = replace(delivery, problem=second.problem, notes=notes)
        return list(deliveries.values())

    async def _receive(
        self, deputy: Deputy, site: str, pickups: list[Pickup], spool: Spool
    ) -> list[Delivery]:
        sent = Sent(set(), set())

        async def send(sink: Sink) -> None:
            nonlocal sent

            async def counting(data: bytes) -> None:
                transfer.done_bytes += len(data)
                await sink(data)

            with self._tracked(site, "out", pickups) as transfer:
                sent = await spool.send(pickups, counting)

        deliveries = await deputy.run(porter.unpack, site, pickups, send)
        # The places are ours: a worker must not speak for another's attempts.
        return [
            replace(each, place=place, lagging=place in sent.lagging, vanished=place in sent.vanished)
            for place, each in zip((pickup.place for pickup in pickups), deliveries, strict=True)
        ]

    @contextmanager
    def _tracked(
        self, site: str, direction: Literal["in", "out"], parcels: Sequence[Parcel]
    ) -> Iterator[Transfer]:
        transfer = Transfer(title_of(site), direction, [str(parcel.job) for parcel in parcels], 0, None)
        self.transfers.append(transfer)
        try:
            yield transfer
        finally:
            self.transfers = [each for each in self.transfers if each is not transfer]
            self._metrics.staged_bytes.labels(transfer.site, direction).inc(max(transfer.done_bytes, 0))


def _sound(found: porter.Large) -> dict[str, Version]:
    """These go into a command at the site."""
    large = {os.fsdecode(path): version for path, version in found}
    if any(leaves_directory(path) or Version.parse(str(each)) != each for path, each in large.items()):
        raise UnavailableError("the list of its large inputs makes no sense")
    return large


def _with_paths(parcels: Sequence[AnyParcel]) -> list[AnyParcel]:
    return [replace(parcel, spec=with_paths(parcel.spec)) for parcel in parcels]
