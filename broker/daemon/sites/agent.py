"""One site's login, and the work done over it: actions, inventories, and watching the inbox."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from broker.adapters.registry import adapter_class
from broker.daemon.loop import MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.sites.foreign_jobs import ForeignJobs
from broker.daemon.sites.orphans import OrphanUploads
from broker.model import actions, events
from broker.model.errors import BrokerError, UnavailableError
from broker.model.evidence import Place, Sighting
from broker.model.native import NativeJob
from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.remote.credentials import Copy, name_at_site
from broker.remote.login import Login
from broker.remote.scheduler import Scheduler, detect
from broker.remote.spool import Space, Spool
from broker.staging.credential_sync import CredentialSync
from broker.staging.inputs.paths import InputError
from broker.staging.transfers import Staging
from broker.staging.upload.site_cache import SiteCache

log = logging.getLogger(__name__)

# The inbox is listed every twentieth of the time for which it has been quiet, within these bounds.
QUICKEST_LOOK_S, SLOWEST_LOOK_S = 0.04, 0.7
# Each piece of news costs commits and a transfer, so among many attempts it is left to gather a little.
GATHER_EACH_S, GATHER_MOST_S = 0.002, 0.3


class SiteAgent:
    def __init__(
        self,
        settings: SiteSettings,
        installation: str,
        make_login: Callable[[SiteSettings, Callable[[], None], Callable[[bool], None]], Login],
        loop: MainLoop,
        staging: Staging,
        metrics: Metrics,
    ) -> None:
        self.settings, self.name = settings, settings.name
        self.title = settings.title  # for metrics, which name no user
        self.login = make_login(
            settings,
            self._on_health,
            lambda worked: metrics.connects.labels(self.title, "ok" if worked else "failed").inc(),
        )
        self.spool = Spool(self.login, self.name, settings.spool, installation)
        self.space: Space | None = None  # of the spool's disk, at the last inventory
        self.strays = OrphanUploads(self.spool, self.name, loop)
        metrics.add_site(self.title)
        self.listing = ForeignJobs(self._list_jobs, lambda: loop.world.sites[self.name].allocations)
        self.heard_from = asyncio.Event()  # it has been surveyed, or has failed to answer
        self._loop, self._staging, self._metrics = loop, staging, metrics
        self.cache = SiteCache(
            self.spool,
            self.name,
            lambda: self.settings.cache,
            lambda keys: loop.post(events.Cached(self.name, keys)),
        )
        self._credentials = CredentialSync(
            self.spool, self.name, staging.executor_of, self._tokens, self._credentials_in_use
        )
        self._detected: str | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._uploads: dict[str, asyncio.Task[None]] = {}
        self._surveying = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self._hints_may_be_lost = True

    @property
    def health(self) -> events.HealthChanged:
        return events.HealthChanged(self.name, self.login.health, self.login.reason)

    def start(self, action: actions.Action) -> None:
        if isinstance(action, actions.StopUpload):
            if upload := self._uploads.get(action.token):
                upload.cancel()
            return
        self._spawn(self._answer(action))
        if isinstance(action, actions.Submit | actions.Mark | actions.Choose):
            self._news.set()

    def watch(self) -> None:
        """Look at the inbox for as long as any attempt is at the site."""
        if self.login.health is Health.UP:
            self._credentials.keep(self._spawn)
        if not self._watching or self._watching.done():
            self._watching = self._spawn(self._watch_inbox()) if self._attempts() else None

    async def stop_work(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._hints_may_be_lost = True

    async def scheduler(self) -> Scheduler:
        name = self.settings.scheduler or self._detected or await self._detect()
        adapter = adapter_class(name)(self.settings)
        return Scheduler(adapter, self.login, self.spool, self._count_call)

    @property
    def is_surveying(self) -> bool:
        return self._surveying.locked()

    def refresh(self) -> None:
        if self.login.health is Health.UP:
            self._spawn(self.survey())
        elif self.login.health is not Health.CONNECTING:
            self.heard_from.set()

    async def survey(self) -> None:
        async with self._surveying:
            try:
                await self.cache.review()
                scheduler = await self.scheduler()
                inventory, adapter = await scheduler.survey(), scheduler.adapter
                news: events.Event = events.Surveyed(self.name, adapter.name, adapter.has_queue, inventory)
            except Exception as error:
                news = events.SurveyFailed(self.name, self._failure(error))
            with contextlib.suppress(BrokerError):
                await self._loop.ask(news)
            self.heard_from.set()
            with contextlib.suppress(BrokerError):
                self.space = await self.spool.space()
                await self.strays.disarm()

    async def _detect(self) -> str:
        site = self._loop.world.sites.get(self.name)
        # Jobs that are there already belong to the scheduler that was found then.
        known = site.record.scheduler if site and site.allocations else None
        self._detected = known or await detect(self.login, self._count_call)
        return self._detected

    def _on_health(self) -> None:
        self._loop.post(self.health)
        self._hints_may_be_lost = True
        self.refresh()

    async def _answer(self, action: actions.Action) -> None:
        self._metrics.actions.labels(self.title, type(action).__name__.lower()).inc()
        try:
            event = await self._carry_out(action)
        except Exception as error:
            event = events.ActionFailed(self.name, action, self._failure(error))
        self._loop.post(event)

    async def _carry_out(self, action: actions.Action) -> events.Event:
        match action:
            case actions.Upload():
                return await self._upload(action)
            case actions.Submit(allocation=allocation):
                self.listing.recent_tokens.append(allocation.token)
                outcome = await (await self.scheduler()).submit(allocation)
                return events.SubmitAnswered(self.name, allocation.token, outcome)
            case actions.Poll():
                return await self._poll(action)
            case actions.Recall(names=names):
                return events.Recalled(self.name, await self.spool.recall(names))
            case actions.Choose(places=places):
                await self.spool.choose(places)
                return events.Chosen(self.name, places)
            case actions.Mark(markers=markers):
                placed = tuple((watched.place, marker) for watched, marker in markers)
                await self.spool.mark(placed)
                await (await self.scheduler()).follow_markers(markers)
                return events.Marked(self.name, placed)
            case actions.Collect(requests=requests):
                owner = self._owner_of(requests[0].place.token)  # each owner's results have their own action
                deliveries = await self._staging.collect(self.name, owner, requests, self.spool)
                return events.Collected(self.name, deliveries)
            case actions.Cancel():
                return await self._cancel(action)
            case actions.Sweep():
                return await self._sweep(action)
        raise AssertionError(action)

    async def _upload(self, action: actions.Upload) -> events.Event:
        await self.strays.disarm()
        token = action.allocation.token
        offset = self.login.facts.clock_offset_s if self.login.facts else 0
        sending = self._uploads[token] = self._spawn(
            self._staging.upload(action, self.spool, self.cache, await self.scheduler(), offset)
        )
        try:
            await asyncio.wait([sending])
            if sending.cancelled():
                raise UnavailableError("it was stopped")
            sending.result()
            await self._credentials.stage(action)
        except InputError as error:
            return events.InputsUnreadable(self.name, token, error.reasons, error.passing, error.changed)
        finally:
            del self._uploads[token]
        return events.Uploaded(self.name, token)

    async def _sweep(self, action: actions.Sweep) -> events.Event:
        if action.kept:
            await self.spool.keep(action.kept)
        await self._staging.forget(action.tokens, {place.token for place, _ in action.kept}, self._owner_of)
        left = await self.spool.sweep(action.tokens, action.places)
        return events.Swept(
            self.name, tuple(set(action.tokens) - left), tuple(left.intersection(action.tokens))
        )

    async def _cancel(self, action: actions.Cancel) -> events.Event:
        sightings = (
            await self.spool.recall((place, "pilot") for place in action.pilots) if action.pilots else ()
        )
        at_work = tuple(each for each in sightings if each.claimed_by is not None and not each.over)
        # A listing of the spool can miss a fresh claim, so the scheduler's word counts then.
        unclear = {each.place for each in sightings if each.claimed_by is None and not each.recalled_as}
        places = action.places + action.pilots
        unwanted = set(places) - {each.place for each in at_work}
        spared = await (await self.scheduler()).cancel(list(unwanted), unless_started=unclear)
        at_work += tuple(Sighting(Place(job.name, job.task), job.id) for job in spared)
        return events.Cancelled(self.name, places, at_work)

    async def _poll(self, action: actions.Poll) -> events.Event:
        """The listing comes first: a job that has left it has had its chance to write a record."""
        scheduler = await self.scheduler()
        places = [each.place for each in action.attempts]
        try:
            listed = await self.listing.fetch()
        except BrokerError:
            self._loop.post(events.Sighted(self.name, await self.spool.report(places)))
            raise
        sightings = await self.spool.report(places)
        history = await scheduler.history(action.attempts, listed, sightings, action.age_s)
        return events.Polled(self.name, sightings, tuple(listed), tuple(history))

    def _owner_of(self, token: str) -> str:
        site = self._loop.world.sites.get(self.name)
        if not site or token not in site.allocations:
            raise UnavailableError(f"the upload {token} has been given up")
        return site.allocations[token].shape.owner

    def _tokens(self) -> Collection[str]:
        site = self._loop.world.sites.get(self.name)
        return site.allocations if site else ()

    def _credentials_in_use(self, tokens: set[str]) -> dict[Copy, tuple[str, str]]:
        world, wanted = self._loop.world, {}
        if not (site := world.sites.get(self.name)):
            return {}
        jobs = [(Place(t, slot), job) for t in tokens for slot, job in site.members.get(t, {}).items()]
        for place, job in (*jobs, *site.rivals.items()):
            if not job.attempt.ending and (entry := world.entries.get(job.id.number)):
                for each in entry.submission.spec.credentials:
                    wanted[Copy(place.token, name_at_site(each.path))] = entry.submission.owner, each.path
        return wanted

    async def _list_jobs(self) -> list[NativeJob]:
        return await (await self.scheduler()).listing()

    def _attempts(self) -> int:
        """How many there are to watch."""
        site = self._loop.world.sites.get(self.name)
        if not site or self.login.health is not Health.UP:
            return 0
        return max(site.queued + site.running, site.states.total())

    async def _watch_inbox(self) -> None:
        quiet_since = time.monotonic()
        while True:
            gathering = min(self._attempts() * GATHER_EACH_S, GATHER_MOST_S)
            quiet = min((time.monotonic() - quiet_since) / 20, SLOWEST_LOOK_S)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), max(quiet, gathering, QUICKEST_LOOK_S))
                self._news.clear()
                quiet_since = time.monotonic()
                await asyncio.sleep(QUICKEST_LOOK_S)
            if not self._attempts():
                return
            try:
                if await self._look():
                    quiet_since = time.monotonic()
            except BrokerError:
                self._hints_may_be_lost = True

    async def _look(self) -> bool:
        self._metrics.actions.labels(self.title, "inbox").inc()
        if self._hints_may_be_lost:
            self._hints_may_be_lost = False
            sightings = await self.spool.report(self._loop.world.sites[self.name].places())
        else:
            sightings = await self.spool.inbox()
        if sightings:
            self._loop.post(events.Sighted(self.name, sightings))
        return bool(sightings)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _count_call(self, kind: str) -> None:
        self._metrics.scheduler_calls.labels(self.title, kind).inc()

    def _failure(self, error: Exception) -> str:
        self._metrics.failures.labels(self.title).inc()
        if isinstance(error, BrokerError):
            log.warning("%s: %s", self.name, error)
            return str(error)
        log.error("%s: an unexpected fault", self.name, exc_info=error)
        return f"the daemon met a fault of its own ({error!r}); see its log"
