"""Pipe a tar stream between the user's files and a spool."""

import asyncio
import socket
import tarfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Literal

from msgspec.structs import replace

from broker.daemon.metrics import Metrics
from broker.daemon.threads import in_thread
from broker.files.delivering import deliver
from broker.files.packing import Packer
from broker.files.unpacking import Unpacker
from broker.model.actions import Collect, Parcel, Upload
from broker.model.errors import UnavailableError
from broker.model.events import Delivery
from broker.model.views import Transfer
from broker.remote.jobscript import job_script
from broker.remote.scheduler import Scheduler
from broker.remote.spool import Spool

# Inputs are dated this far back, so that a job's write shows as a change even if a node's clock lags.
INPUT_AGE_S = 600


class Staging:
    def __init__(self, metrics: Metrics) -> None:
        self.transfers: list[Transfer] = []
        self._metrics = metrics

    async def upload(self, action: Upload, spool: Spool, scheduler: Scheduler, clock_offset_s: float) -> None:
        allocation = action.allocation
        scripts = dict(scheduler.allocation_files(allocation))
        for parcel in action.parcels:
            scripts[f"{parcel.place.slot}/job.sh"] = job_script(parcel, allocation, scheduler.adapter)
        packer = Packer(action.parcels, scripts, int(time.time() + clock_offset_s - INPUT_AGE_S))

        async def archive() -> AsyncIterator[bytes]:
            while chunk := await in_thread(next, chunks, b""):
                transfer.done_bytes += len(chunk)
                transfer.total_bytes = max(packer.total_bytes, transfer.done_bytes)
                yield chunk

        with self._tracked(action.site, "in", action.parcels) as transfer, closing(packer.chunks()) as chunks:
            await spool.receive(allocation.token, allocation.tasks, archive())

    async def collect(self, action: Collect, spool: Spool) -> tuple[Delivery, ...]:
        """Nothing gets its real name unless the whole stream has arrived."""
        unpacker = Unpacker(action.pickups)
        ours, theirs = socket.socketpair()
        ours.setblocking(False)

        def unpack() -> None:
            with theirs, theirs.makefile("rb") as stream:
                unpacker.read(stream)

        async def sink(data: bytes) -> None:
            transfer.done_bytes += len(data)
            with suppress(ConnectionError):  # the reader has given up, and will say why
                await asyncio.get_running_loop().sock_sendall(ours, data)

        reading = asyncio.ensure_future(in_thread(unpack))
        try:
            with ours, self._tracked(action.site, "out", action.pickups) as transfer:
                sent = await spool.send(action.pickups, sink)
            await reading
        except BaseException as error:
            await asyncio.gather(reading, return_exceptions=True)
            await in_thread(unpacker.discard)
            if isinstance(error, tarfile.TarError):
                raise UnavailableError(f"the archive from {action.site} is damaged ({error})") from None
            raise
        deliveries = await in_thread(deliver, list(unpacker.consignments.values()))
        return tuple(
            replace(each, lagging=each.place in sent.lagging, vanished=each.place in sent.vanished)
            for each in deliveries
        )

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
