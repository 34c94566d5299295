"""One site's agent: it carries out the engine's actions there, and takes the site's inventory."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial

from broker.adapters.registry import adapter_class
from broker.daemon.loop import MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.sites.allocation_labels import allocation_label
from broker.daemon.sites.data_sets import DataSetKeeper
from broker.daemon.sites.foreign_jobs import ForeignJobs
from broker.daemon.sites.inbox import InboxWatcher
from broker.daemon.sites.orphans import OrphanUploads
from broker.environments.site import SiteEnvironments
from broker.model import actions, events
from broker.model.errors import BrokerError, UnavailableError
from broker.model.evidence import AttemptStatus, Place
from broker.model.native import NativeJob
from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.remote.jobscript import name_at_site
from broker.remote.login import Login
from broker.remote.modules import MAX_AGE_S
from broker.remote.scheduler import Scheduler, detect
from broker.remote.spool import CredentialCopy, DiskSpace, Spool
from broker.staging.credential_sync import CredentialSync
from broker.staging.data_sets.nearby_inputs import NearbyInputs
from broker.staging.data_sets.publishing import collect_and_publish
from broker.staging.data_sets.site import SiteData
from broker.staging.inputs.paths import InputError
from broker.staging.site_access import SiteAccess, SiteUnsuitableError
from broker.staging.transfers import Staging
from broker.staging.upload.site_cache import SiteCache
from broker.tasks import SupervisedTasks, describe_failure, log_failure

# A delivery can outlive the engine and the agent that began it, so this table belongs to the process.
_deliveries: dict[Place, asyncio.Event] = {}


class SiteAgent:
    def __init__(
        self,
        settings: SiteSettings,
        installation: str,
        make_login: Callable[[SiteSettings, Callable[[], None], Callable[[bool], None]], Login],
        loop: MainLoop,
        staging: Staging,
        data_sets: DataSetKeeper,
        metrics: Metrics,
    ) -> None:
        self.settings, self.name = settings, settings.name
        self.title = settings.title  # Metrics use the title, because a login's name contains its user's.
        self.login = make_login(
            settings,
            self._on_health,
            lambda worked: metrics.connects.labels(self.title, "ok" if worked else "failed").inc(),
        )
        self.spool = Spool(self.login, self.name, settings.spool, installation)
        self.data = SiteData(self.login, self.spool, lambda: self.settings)
        self.spool_space: DiskSpace | None = None
        self.orphans = OrphanUploads(self.spool, self.name, loop)
        self.foreign_jobs = ForeignJobs(self._list_jobs, self._tokens)
        self.first_survey_ended = asyncio.Event()
        self.cache = SiteCache(self.spool, self.name, lambda: self.settings.cache, self._on_cached)
        self._cached: frozenset[str] = frozenset()
        access = SiteAccess(
            self.name,
            self.login,
            self.spool,
            lambda: self.settings,
            lambda: loop.queries.inventory(self.name),
            staging.executor_of,
            lambda: (each.shape for each in loop.queries.allocations(self.name).values()),
            lambda jobs, activity: staging.tracked(self.name, "in", jobs, activity),
            lambda: self._on_cached(self._cached),
        )
        self.environments = SiteEnvironments(access)
        self._loop, self._staging, self._data_sets, self._metrics = loop, staging, data_sets, metrics
        self._tasks = SupervisedTasks(self.name)
        self._credentials = CredentialSync(
            self.spool, self.name, staging.executor_of, self._tokens, self._credentials_in_use
        )
        self._inbox = InboxWatcher(
            self.name, self.login, self.spool, loop, lambda: self._count_action("inbox")
        )
        self._watching: asyncio.Task[None] | None = None
        self._deleting: asyncio.Task[None] | None = None
        self._unanswered: dict[int, actions.Action] = {}
        self._uploads: dict[str, asyncio.Timeout] = {}
        self._surveying = asyncio.Lock()
        self._detected: str | None = None
        metrics.add_site(self.title)

    @property
    def health(self) -> events.HealthChanged:
        return events.HealthChanged(self.name, self.login.health, self.login.reason)

    def start(self, action: actions.Action) -> None:
        if isinstance(action, actions.StopUpload):
            if upload := self._uploads.pop(action.token, None):
                upload.reschedule(0)
            return
        self._unanswered[id(action)] = action
        self._tasks.start(self._answer(action))
        if isinstance(action, actions.Submit | actions.Mark | actions.Choose):
            self._inbox.expect_news()

    def watch(self) -> None:
        """Make sure that the inbox is watched and credentials are renewed while the site has attempts."""
        if self.login.health is Health.UP:
            self._credentials.keep_current(self._tasks)
        if (not self._watching or self._watching.done()) and self._inbox.attempt_count():
            self._watching = self._tasks.keep_running(self._inbox.watch)

    async def stop_work(self) -> None:
        """Drop all work without an answer, because the engine that asked for it is gone."""
        self._unanswered.clear()
        self._inbox.may_have_missed_hints = True
        await self._tasks.stop()

    async def retire(self) -> None:
        """Stop for good. The engine lives on, so it is told that each unanswered action has failed."""
        for action in self._unanswered.values():
            self._loop.post(events.ActionFailed(self.name, action, "the site's login was changed meanwhile"))
        self._unanswered.clear()
        self._tasks.cancel()
        self.first_survey_ended.set()
        await self.login.close()

    async def scheduler(self) -> Scheduler:
        name = self.settings.scheduler or self._detected or await self._detect()
        adapter = adapter_class(name)(self.settings)
        return Scheduler(adapter, self.login, self.spool, self._count_call)

    @property
    def is_surveying(self) -> bool:
        return self._surveying.locked()

    def refresh(self) -> None:
        if self.login.health is Health.UP:
            self._tasks.start(self.survey())
        elif self.login.health is not Health.CONNECTING:
            self.first_survey_ended.set()

    async def survey(self, modules_age_s: float = MAX_AGE_S) -> None:
        async with self._surveying:
            try:
                await self.environments.review()
                await self.cache.review()
                scheduler = await self.scheduler()
                earlier = self._loop.queries.inventory(self.name)
                inventory, adapter = await scheduler.survey(earlier, modules_age_s), scheduler.adapter
                news: events.Event = events.Surveyed(self.name, adapter.name, adapter.has_queue, inventory)
            except Exception as error:
                news = events.SurveyFailed(self.name, self._failure(error))
            with contextlib.suppress(BrokerError):
                await self._loop.ask(news)
            self.first_survey_ended.set()
            if not self._deleting or self._deleting.done():  # Deleting a large copy must not delay a survey.
                self._deleting = self._tasks.start(self._data_sets.review(self.data))
            with contextlib.suppress(BrokerError):
                self.spool_space = await self.spool.space()
                await self.orphans.revoke_tickets()

    async def _detect(self) -> str:
        # Jobs that are there already belong to the scheduler that was found then.
        known = self._loop.queries.site(self.name).record.scheduler if self._tokens() else None
        self._detected = known or await detect(self.login, self._count_call)
        return self._detected

    def _on_cached(self, keys: frozenset[str]) -> None:
        self._cached = keys
        self._loop.post(events.Cached(self.name, keys | self.environments.keys))

    def _on_health(self) -> None:
        self._loop.post(self.health)
        self._inbox.may_have_missed_hints = True
        self.refresh()

    async def _answer(self, action: actions.Action) -> None:
        self._count_action(type(action).__name__.lower())
        try:
            event = await self._carry_out(action)
        except Exception as error:
            event = events.ActionFailed(self.name, action, self._failure(error))
        if self._unanswered.pop(id(action), None):
            self._loop.post(event)

    async def _carry_out(self, action: actions.Action) -> events.Event:
        match action:
            case actions.Upload():
                return await self._upload(action)
            case actions.Submit(allocation=allocation):
                self.foreign_jobs.recent_tokens.append(allocation.token)
                label = allocation_label(self._loop.queries, allocation)
                outcome = await (await self.scheduler()).submit(allocation, label)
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
                return await self._collect(requests)
            case actions.Cancel():
                return await self._cancel(action)
            case actions.Sweep():
                return await self._sweep(action)
        raise AssertionError(action)

    async def _upload(self, action: actions.Upload) -> events.Event:
        await self.orphans.revoke_tickets()
        token, scheduler = action.allocation.token, await self.scheduler()
        offset = self.login.facts.clock_offset_s if self.login.facts else 0
        stopper = asyncio.timeout(None)  # StopUpload makes this expire.
        try:
            async with stopper:
                self._uploads[token] = stopper
                await self.environments.provide(action)
                nearby = NearbyInputs(self.data, action)
                at_site = await self._data_sets.provide(self.data, action) | await nearby.find()
                sent = await self._staging.upload(action, self.spool, self.cache, scheduler, offset, at_site)
                self._data_sets.note_transfer(self.name, *sent)
                await nearby.copy()
            self._uploads.pop(token, None)
            await self._credentials.stage(action)
        except InputError as error:
            return events.InputsUnreadable(self.name, token, error.reasons, error.passing, error.changed)
        except SiteUnsuitableError as error:
            return events.SiteUnsuitable(self.name, token, str(error))
        except TimeoutError:
            if not stopper.expired():
                raise
            raise UnavailableError("it was stopped") from None
        finally:
            self._uploads.pop(token, None)
        return events.Uploaded(self.name, token)

    async def _collect(self, requests: Sequence[actions.ResultRequest]) -> events.Event:
        """Two deliveries of one attempt must not overlap, and a cancelled one may still be in its thread."""
        places, ended = [request.place for request in requests], asyncio.Event()
        while earlier := next(filter(None, map(_deliveries.get, places)), None):
            await earlier.wait()
        owner = self._owner_of(places[0].token)  # The engine asks for each owner's results separately.
        _deliveries.update(dict.fromkeys(places, ended))
        try:
            collect = partial(self._staging.collect, self.name, owner, spool=self.spool)
            deliveries = await collect_and_publish(self.data, owner, requests, collect)
        finally:
            for place in places:
                del _deliveries[place]
            ended.set()
        return events.Collected(self.name, deliveries)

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
        # A listing of the spool can miss a fresh claim, so the scheduler decides whether these have started.
        unclear = {each.place for each in sightings if each.claimed_by is None and not each.recalled_as}
        places = action.places + action.pilots
        unwanted = set(places) - {each.place for each in at_work}
        spared = await (await self.scheduler()).cancel(list(unwanted), unless_started=unclear)
        at_work += tuple(AttemptStatus(Place(job.name, job.task), job.id) for job in spared)
        return events.Cancelled(self.name, places, at_work)

    async def _poll(self, action: actions.Poll) -> events.Event:
        """The scheduler is asked before the spool, so a job that it no longer lists has left its record."""
        scheduler = await self.scheduler()
        places = [each.place for each in action.attempts]
        try:
            listed = await self.foreign_jobs.fetch()
        except BrokerError:
            self._loop.post(events.Sighted(self.name, await self.spool.report(places)))
            raise
        sightings = await self.spool.report(places)
        history = await scheduler.history(action.attempts, listed, sightings, action.age_s)
        return events.Polled(self.name, sightings, tuple(listed), tuple(history))

    def _owner_of(self, token: str) -> str:
        if not (allocation := self._loop.queries.allocations(self.name).get(token)):
            raise UnavailableError(f"the upload {token} has been given up")
        return allocation.shape.owner

    def _tokens(self) -> Collection[str]:
        return self._loop.queries.allocations(self.name)

    def _credentials_in_use(self, tokens: set[str]) -> dict[CredentialCopy, tuple[str, str]]:
        return {
            CredentialCopy(token, name_at_site(each.path)): (submission.owner, each.path)
            for token, submission in self._loop.queries.unended_attempts(self.name, tokens)
            for each in submission.spec.credentials
        }

    async def _list_jobs(self) -> list[NativeJob]:
        return await (await self.scheduler()).listing()

    def _count_action(self, kind: str) -> None:
        self._metrics.actions.labels(self.title, kind).inc()

    def _count_call(self, kind: str) -> None:
        self._metrics.scheduler_calls.labels(self.title, kind).inc()

    def _failure(self, error: Exception) -> str:
        self._metrics.failures.labels(self.title).inc()
        log_failure(self.name, error)
        return describe_failure(error)
