"""The real staging code and the real site scripts on this machine, with the test in the engine's place."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager

from msgspec.structs import replace

from broker.adapters.direct import Direct
from broker.model.actions import Ancestors, AttemptSpec, Outcome, ResultRequest, Upload
from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.records import Allocation
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.spool import kept_name
from broker.model.units import GIB
from broker.model.views import SnapshotProgress
from broker.remote.allocation_scripts import RUNNER
from broker.remote.login import Login
from broker.remote.scheduler import Scheduler
from broker.remote.spool import Spool, library
from broker.staging.executor import LocalExecutor
from broker.staging.snapshot.copying import CopyLimits
from broker.staging.snapshot.retry import RetryRequest, snapshot_for_retry
from broker.staging.snapshot.submit import check_and_snapshot
from broker.staging.transfers import Staging
from broker.staging.upload.site_cache import SiteCache


class Rig:
    def __init__(self, root, login, settings):
        self.root, self.home = root, root / "home"
        self.home.mkdir(exist_ok=True)
        self.spool = Spool(login, "here", str(root / "spool"), "rig")
        self.scheduler = Scheduler(Direct(settings), login, self.spool, lambda _: None)
        self.cache_size, self.store_size, self.clock_offset_s = 4 * GIB, 2 * GIB, 0
        self.cache = SiteCache(self.spool, "here", lambda: self.cache_size, lambda _: None)
        self.staging = Staging(lambda _: self.executor, self._ancestors_of, self._count)
        self.bytes, self.ancestors, self.warnings = {"in": 0, "out": 0}, {}, []
        self._tokens = (f"b{number:013}" for number in itertools.count())
        self.executor = None
        self.restart()

    def restart(self):
        """Forget all that is not on disk."""
        if self.executor:
            self.store.database.close()
        self.executor = LocalExecutor(str(self.root / "state"), "rig", None)
        self.store = self.executor.store

    def submit(self, spec):
        """Returns its manifest."""
        limits = CopyLimits(self.store_size, time.monotonic())
        checked = check_and_snapshot(self.store, [spec], [], limits, SnapshotProgress())
        self.warnings = checked.warnings
        return checked.manifests[0]

    def retry(self, spec, job, manifest, same=False, resume=False):
        request = RetryRequest(spec, [(job, manifest)], same, resume)
        retaken = snapshot_for_retry(self.store, request, [], CopyLimits(self.store_size, time.monotonic()))
        self.warnings = retaken.notes
        return retaken.manifests[0][0]

    async def send(self, spec, job, manifest):
        """Returns the request for its results, as if it were to succeed."""
        spec, token = expand(spec, job), next(self._tokens)
        allocation = Allocation(
            token=token,
            site="here",
            queue="q",
            shape=spec.shape("me"),
            layout=Layout(),
            tasks=1,
            created_at=0,
        )
        attempt, sent_at = AttemptSpec(allocation.place(1), job, spec, manifest), time.time()
        self.bytes["in"] = 0
        upload = Upload("here", allocation, (attempt,))
        await self.staging.upload(upload, self.spool, self.cache, self.scheduler, self.clock_offset_s)
        return ResultRequest(attempt.place, job, spec, outcome=Outcome.DONE, sent_at=sent_at, recorded=True)

    async def run(self, request):
        """Returns the request with the outcome that the job had."""
        runner = await asyncio.create_subprocess_exec(
            "sh", f"{self.spool.path}/{request.place.token}/{RUNNER}"
        )
        await runner.wait()
        [sighting] = await self.spool.report([request.place])
        return replace(request, outcome=Outcome.FAILED) if sighting.record.code else request

    async def collect(self, *requests):
        self.bytes["out"] = 0
        deliveries = await self.staging.collect("here", "me", requests, self.spool)
        assert not any(each.problem or each.lagging for each in deliveries), deliveries
        return deliveries

    async def fetch_all(self, request):
        name = kept_name("me", request.job, request.place, 0)
        await self.spool.keep([(request.place, name)])
        everything = {"spec": replace(request.spec, outputs=None), "wants_all": True, "kept_as": name}
        await self.collect(replace(request, outcome=Outcome.FAILED, **everything))

    async def whole_job(self, spec, number=1):
        """Returns what it printed."""
        request = await self.run(await self.send(spec, JobId(number), self.submit(spec)))
        await self.collect(request)
        said = [(self.home / f"broker-{number}.{suffix}").read_text() for suffix in ("out", "err")]
        assert request.outcome is Outcome.DONE, said
        return said[0]

    async def _ancestors_of(self, jobs):
        return {job: Ancestors(frozenset(self.ancestors[job.number])) for job in jobs}

    def _count(self, site, direction, size):
        self.bytes[direction] += size


@asynccontextmanager
async def rig_in(root):
    settings = SiteSettings(name="here", scheduler="direct")
    login = Login(settings, state_dir=str(root), library=library(), on_change=lambda: None, on_connect=bool)
    await login.connect()
    try:
        yield (rig := Rig(root, login, settings))
        rig.store.database.close()
    finally:
        await login.close()
