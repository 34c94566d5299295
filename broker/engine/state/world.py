"""The engine's state, and the methods that change it while keeping its indexes and the log in step."""

import random
import string
from collections import Counter
from collections.abc import Callable

from broker.engine.state.alarms import Alarms
from broker.engine.state.catalogue import Catalogue
from broker.engine.state.membership import QueueMembership
from broker.engine.state.shape_queue import LiveSubmission, ShapeQueue
from broker.engine.state.site import MarkedSites, Site
from broker.engine.state.site_changes import SiteChangeTracker
from broker.engine.state.timings import learn_timings
from broker.engine.state.usage import UsageLedger, usage_of
from broker.engine.state.waiting_line import WaitingLine
from broker.matching.history import History
from broker.matching.policies import Policy
from broker.model.actions import Action
from broker.model.amendments import Amendment, Ceiling
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import (
    Allocation,
    Attempt,
    Changes,
    Charge,
    DataSet,
    Ending,
    Gate,
    Job,
    LiveRecords,
    LogEntry,
    SiteRecord,
    Submission,
)
from broker.model.resources import Shape
from broker.model.scheduling import Scheduling
from broker.model.spec import JobSpec
from broker.model.states import AT_GATEWAY, AT_SITE, ON_THE_WAY, STARTED, Cause, State

_TOKEN_LETTERS = string.ascii_lowercase + string.digits

RESTORED = Ending(
    Cause.LOST, "it was restored from a backup and may have run since; if it has not, `broker release` it"
)


class World:
    def __init__(
        self, snapshot: LiveRecords, seed: int, now: float, policies: Callable[[str], Policy]
    ) -> None:
        self.now = now
        self.scheduling = Scheduling()
        self.policies, self.policy = policies, policies(self.scheduling.policy)
        self.history = History(snapshot.timings)
        self.usage = UsageLedger(snapshot.usage, now)
        self.site_changes = SiteChangeTracker()
        self.marked_sites = MarkedSites({}, {})
        self.line = WaitingLine()
        self.turn = 0  # See Prospect.last_turn.
        self.next_number = snapshot.next_number
        self._random = random.Random(seed)

        self.sites: dict[str, Site] = {}
        self.submissions: dict[int, LiveSubmission] = {}  # by number
        self.membership = QueueMembership(self._make_queue)
        self.shape_queues = self.membership.shape_queues
        self.ceilings: dict[Shape, Ceiling] = {}  # a cache, which the engine clears every few seconds
        self.pack_allocations: dict[Shape, dict[str, Allocation]] = {}  # pilots and bundles, by token
        self.at_gateway: Counter[str] = Counter()  # the waiting and held jobs, by owner
        self.gateway_states: Counter[State] = Counter()  # the same jobs, by state
        self.alarms = Alarms()
        self.data_sets = Catalogue(snapshot.data_sets)

        # A step collects these as it handles events, and deals with them before it ends.
        self.needs_placement = True
        self.recent_ends: list[tuple[LiveSubmission, Indices, State]] = []  # for the jobs that wait for them
        self.to_refresh: dict[int, LiveSubmission] = {}
        self.changes = Changes()
        self.actions: list[Action] = []
        self._load(snapshot)

    def _load(self, snapshot: LiveRecords) -> None:
        for record in snapshot.sites:
            self.add_site(record)
        for allocation in sorted(snapshot.allocations, key=lambda each: each.swept_at or 0):
            if allocation.swept_at is None:
                self.add_allocation(allocation)
            else:
                self.sites[allocation.site].swept[allocation.token] = allocation
        for submission in snapshot.submissions:
            self.add_submission(submission)
        for job in snapshot.jobs:
            self._index(job, 1)
            if job.state in AT_SITE:
                self.add_attempt(job)
                self._track_usage(job)
                self.sites[job.attempt.site].work.update_job(job)
            for rival in job.rivals:
                self.add_rival(job, rival)
        for site in self.sites.values():
            site.load.note_inventory(site.record)
            for allocation in site.allocations.values():
                site.update_allocation_work(allocation)

    def random_name(self) -> str:
        """Return a name that every scheduler accepts for a job."""
        return "b" + "".join(self._random.choices(_TOKEN_LETTERS, k=13))

    # Sites and allocations

    def add_site(self, record: SiteRecord) -> Site:
        site = self.sites[record.name] = Site(record, self.marked_sites)
        return site

    def save_site(self, site: Site) -> None:
        self.changes.sites[site.name] = site.record
        site.mark_for_review()
        self.needs_placement = True

    def add_allocation(self, allocation: Allocation) -> None:
        self.sites[allocation.site].add_allocation(allocation)
        if allocation.shape.needs.pack:
            self.pack_allocations.setdefault(allocation.shape, {})[allocation.token] = allocation

    def save_allocation(self, allocation: Allocation) -> None:
        self.changes.allocations[allocation.token] = allocation
        self.sites[allocation.site].update_allocation_work(allocation)

    def remove_allocation(self, allocation: Allocation) -> None:
        self.sites[allocation.site].remove_allocation(token := allocation.token)
        if packed := self.pack_allocations.get(allocation.shape):
            del packed[token]
            if not packed:
                del self.pack_allocations[allocation.shape]
        self.changes.allocations[token] = None

    def allocation_of(self, job: Job) -> Allocation:
        return self.sites[job.attempt.site].allocations[job.attempt.place.token]

    def cancel_task(self, job: Job) -> None:
        """Have the job's task removed from its scheduler."""
        allocation = self.allocation_of(job)
        allocation.unwanted.add(job.attempt.place.slot)
        self.save_allocation(allocation)

    # Data sets

    def save_data_set(self, record: DataSet) -> None:
        self.data_sets.put(record)
        self.changes.data_sets[record.id], self.needs_placement = record, True
        if record.is_removed and not record.copies:
            del self.data_sets.records[record.id]
            self.changes.data_sets[record.id] = None

    def reader_of(self, owner: str, name: str) -> JobId | None:
        """Return an unfinished job that needs this data set."""
        return next(filter(self._is_unfinished, self.data_sets.readers.get((owner, name), ())), None)

    def publisher_of(self, owner: str, name: str) -> JobId | None:
        """Return the unfinished job that has promised this data set."""
        return next(filter(self._is_unfinished, self.data_sets.publishers.get((owner, name), ())), None)

    def _is_unfinished(self, job: JobId) -> bool:
        live = self.submissions[job.number]
        if job.member is None:
            return live.submission.is_live
        return job.member in live.jobs or any(job.member in live.unplaced(state) for state in AT_GATEWAY)

    # Submissions

    def add_submission(self, submission: Submission) -> LiveSubmission:
        spec, number = submission.spec, submission.number
        shape_queue = self.membership.join(spec.shape(submission.owner))
        submission.spec = shape_queue.latest_spec = spec.sharing(shape_queue.latest_spec or spec)
        for state, count in submission.counts.items():
            self._count(submission.owner, state, count)
        live = self.submissions[number] = self.to_refresh[number] = LiveSubmission(submission, shape_queue)
        for time in live.alarm_times():
            self.alarms.add(number, time)
        self.data_sets.add_submission(submission)
        return live

    def save_submission(self, live: LiveSubmission) -> None:
        self.to_refresh[live.submission.number] = live
        self.changes.submissions[live.submission.number] = live.submission

    def remove_submission(self, live: LiveSubmission) -> None:
        live.submission.ended_at = self.now
        del self.submissions[live.submission.number]
        self.alarms.remove(live.submission.number)
        self.data_sets.remove_submission(live.submission)
        self.membership.remove(live)

    def _make_queue(self, shape: Shape) -> ShapeQueue:
        return ShapeQueue(shape, self.scheduling.ageing, on_change=self.line.note_change)

    def is_starving(self, shape_queue: ShapeQueue) -> bool:
        since = shape_queue.unserved_since
        return since is not None and self.now - since >= self.scheduling.reserve_after

    def transition_unplaced(
        self, live: LiveSubmission, indices: Indices, old: State, new: State, why: Ending | str
    ) -> None:
        """Change the state of jobs that have no record of their own."""
        if not indices:
            return
        submission = live.submission
        live.set_unplaced(old, live.unplaced(old) - indices)
        live.set_unplaced(new, live.unplaced(new) | indices)
        self._recount(live, old, new, len(indices))
        if isinstance(why, Ending):
            submission.endings[new] = why
            self.recent_ends.append((live, indices, new))
        self.log_unplaced(submission, indices, new, why.reason if isinstance(why, Ending) else why)

    def log_unplaced(self, submission: Submission, indices: Indices, state: State, reason: str) -> None:
        which = indices if submission.spec.array else None
        self.changes.log.append(LogEntry(self.now, JobId(submission.number), state, reason, indices=which))

    def _recount(self, live: LiveSubmission, old: State, new: State, count: int) -> None:
        live.recount(old, new, count)
        self._count(live.submission.owner, old, -count)
        self._count(live.submission.owner, new, count)
        self.save_submission(live)
        self.needs_placement = True

    def _count(self, owner: str, state: State, change: int) -> None:
        if state in AT_GATEWAY:
            self.at_gateway[owner] += change
            self.gateway_states[state] += change

    # Amendments

    def part_of(self, job_id: JobId) -> LiveSubmission:
        return self.membership.part_of(self.submissions[job_id.number], job_id.member)

    def spec_of(self, job: Job) -> JobSpec:
        """Return the description of an unfinished job, with what it asks for at present."""
        return self.part_of(job.id).spec

    def amend(self, job: Job, amendment: Amendment) -> None:
        self._index(job, -1)
        self._set_amendment(job, amendment)
        self._index(job, 1)
        self.save_job(job)
        self.save_submission(self.submissions[job.id.number])
        self.needs_placement = True

    @staticmethod
    def _set_amendment(job: Job, amendment: Amendment) -> None:
        # The site that the job was to leave may now be the only one that fits.
        job.amendment, job.pending, job.shuns = amendment, None, None

    # Jobs

    def ensure_record(self, job_id: JobId) -> Job:
        """Return the record of a waiting job, which is made now if the job has never been placed."""
        live, index = self.submissions[job_id.number], job_id.member or 0
        if index not in live.jobs:
            live.set_unplaced(State.WAITING, live.unplaced(State.WAITING) - Indices.of([index]))
            self._index(Job(id=job_id, state=State.WAITING, amendment=live.submission.amendment_of(index)), 1)
        return live.jobs[index]

    def save_job(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.state in AT_SITE:
            self.sites[job.attempt.site].work.update_job(job)

    def transition(self, job: Job, state: State, reason: str | None = None) -> None:
        """Change the state of a job that has a record. Nothing else may set `job.state`."""
        if job.restored and state in AT_GATEWAY:
            state, reason, job.wish = State.HELD, RESTORED.reason, None
        old, job.reason = job.state, reason
        if state is not old:
            live = self.submissions[job.id.number]
            self._index(job, -1)
            job.state = state
            self._settle_pending(job, old)
            self._index(job, 1)
            self._recount(live, old, state, 1)
            site = job.attempt.site if job.attempts and (old in AT_SITE or state in AT_SITE) else None
            self.changes.log.append(LogEntry(self.now, job.id, state, reason, site))
            self._track_usage(job)
            if old in AT_SITE:
                learn_timings(self.history, self.sites[job.attempt.site], job, old, self.now)
            if state in STARTED or state.is_final:
                job.shuns = None
            if old in AT_SITE and state not in AT_SITE:
                self._book_usage(live, job)
                self._remove_attempt(job)
            if (
                old is State.STAGING_OUT
                and state in AT_GATEWAY
                and (deadline := live.submission.spec.deadline)
            ):
                self.alarms.add(job.id.number, deadline)  # A deadline spares a job while its results travel.
            if state.is_final:
                job.ended_at, job.wish, job.restored = self.now, None, False
                self.recent_ends.append((live, Indices.of([job.id.member or 0]), state))
        self.save_job(job)

    def _settle_pending(self, job: Job, old: State) -> None:
        if job.pending is None:
            return
        if job.state in AT_GATEWAY:
            self._set_amendment(job, job.pending)
        elif job.state.is_final:
            job.pending = None
        elif old in ON_THE_WAY and job.state not in ON_THE_WAY:
            job.pending = None
            job.notes.append("it started before it could be updated")

    def add_attempt(self, job: Job) -> None:
        token, slot = job.attempt.place
        self.sites[job.attempt.site].jobs[token][slot] = job

    def _remove_attempt(self, job: Job) -> None:
        self.drop_rivals(job)
        self.sites[job.attempt.site].remove_attempt(job.attempt.place)

    def _index(self, job: Job, change: int) -> None:
        self.membership.index(self.submissions[job.id.number], job, change)
        if job.state in AT_SITE:
            self.sites[job.attempt.site].load.count_job(self.allocation_of(job), job.state, change)

    def _track_usage(self, job: Job) -> None:
        shape = self.part_of(job.id).shape_queue.shape
        self.usage.track(job, shape, self.history.run_s(shape), self.now)

    def _book_usage(self, live: LiveSubmission, job: Job) -> None:
        site = self.sites[job.attempt.site]
        if usage := usage_of(site, self.allocation_of(job), live.submission, job, self.now):
            self.usage.book(usage, self.now, self.scheduling.half_life)
            self.changes.usage.append(usage)
            job.attempt.charge = Charge(self.now, usage.core_s, usage.gpu_s, usage.cost)

    # Races. A rival is a raced job's attempt at another site than that of its main attempt.

    def add_rival(self, job: Job, rival: Attempt) -> None:
        site = self.sites[rival.site]
        site.rivals[rival.place] = job
        site.load.count_task(site.allocations[rival.place.token], State.QUEUED, 1)

    def drop_rival(self, job: Job, rival: Attempt, *, cancel: bool = True) -> None:
        site = self.sites[rival.site]
        allocation = site.allocations[rival.place.token]
        job.rivals.remove(rival)
        del site.rivals[rival.place]
        site.polling.observations.pop(rival.place, None)
        site.load.count_task(allocation, State.QUEUED, -1)
        if cancel:
            allocation.unwanted.add(rival.place.slot)
        self.save_allocation(allocation)
        self.changes.jobs[job.id] = job

    def drop_rivals(self, job: Job) -> None:
        for rival in list(job.rivals):
            self.drop_rival(job, rival)

    def choose_winner(self, job: Job, place: Place) -> None:
        """Make the attempt at this place the job's main attempt, and drop the others."""
        if place != job.attempt.place:
            self.drop_rival(job, winner := rival_at(job, place), cancel=False)
            loser = self.allocation_of(job)
            loser.unwanted.add(job.attempt.place.slot)
            self._index(job, -1)
            self._remove_attempt(job)
            job.attempts[-1] = winner
            self.add_attempt(job)
            self._index(job, 1)
            self.save_allocation(loser)
            self.save_allocation(self.allocation_of(job))
        self.drop_rivals(job)
        job.attempt.gate = Gate.CHOSEN
        self.transition(job, State.QUEUED, f"{job.attempt.site} won the race, and is about to start it")


def rival_at(job: Job, place: Place) -> Attempt:
    return next(rival for rival in job.rivals if rival.place == place)
