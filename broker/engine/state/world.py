"""The engine's state, and the few ways of changing it that keep its indexes, counts and log in step."""

import heapq
import random
import string
from collections import Counter
from collections.abc import Callable

from broker.engine.state.shape_queue import LiveSubmission, ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.site_changes import SiteChangeTracker
from broker.engine.state.timings import learn
from broker.engine.state.usage import UsageLedger, usage_of
from broker.matching.history import History
from broker.matching.policies import Policy
from broker.model.actions import Action
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import (
    Allocation,
    Attempt,
    Changes,
    Ending,
    Gate,
    Job,
    Logged,
    SiteRecord,
    Snapshot,
    Submission,
)
from broker.model.resources import Shape
from broker.model.scheduling import Scheduling
from broker.model.sites import SiteSettings
from broker.model.states import AT_GATEWAY, AT_SITE, STARTED, Cause, Health, State

_TOKEN_LETTERS = string.ascii_lowercase + string.digits

UNTRACED = Ending(
    Cause.LOST, "it was restored from a backup and may have run since; if it has not, `broker release` it"
)


class World:
    def __init__(self, snapshot: Snapshot, seed: int, now: float, policies: Callable[[str], Policy]) -> None:
        self.now = now
        self.scheduling = Scheduling()
        self.policies, self.policy = policies, policies(self.scheduling.policy)
        self.history = History()
        self.ledger = UsageLedger(snapshot.usage)
        self.board = SiteChangeTracker()
        self.turn = 0  # see Prospect.last_turn
        self.next_number = snapshot.next_number
        self.sites: dict[str, Site] = {}
        self.entries: dict[int, LiveSubmission] = {}
        self.at_gateway: Counter[str] = Counter()  # jobs, by owner
        self.gateway_states: Counter[State] = Counter()  # the same jobs
        self.lines: dict[Shape, ShapeQueue] = {}
        self.pools: dict[Shape, dict[str, Allocation]] = {}  # the pilots and bundles of packed shapes
        self.alarms: list[tuple[float, int]] = []  # times to begin and deadlines, by submission
        self.stirred = True  # something happened that may let a waiting job go
        self.ended: list[tuple[LiveSubmission, Indices, State]] = []  # news for their children
        self.touched: dict[int, LiveSubmission] = {}
        self.changes = Changes()
        self.actions: list[Action] = []
        self._random = random.Random(seed)
        self._load(snapshot)

    def _load(self, snapshot: Snapshot) -> None:
        for record in snapshot.sites:
            self.add_site(record)
        for allocation in snapshot.allocations:
            self.open(allocation)
        for submission in snapshot.submissions:
            self.enter(submission)
        for job in snapshot.jobs:
            self._index(job, 1)
            if job.state in AT_SITE:
                self.join(job)
                self._follow(job)
                self.sites[job.attempt.site].review(job)
            for rival in job.rivals:
                self.join_rival(job, rival)
        for site in self.sites.values():
            site.note_inventory()
            for allocation in site.allocations.values():
                site.review_allocation(allocation)
        self.changes = Changes()

    def add_site(self, record: SiteRecord) -> Site:
        site = Site(SiteSettings(name=record.name), record, Health.DOWN, configured=False)
        self.sites[record.name] = site
        return site

    def random_name(self) -> str:
        """Fit to be a job name on every scheduler."""
        return "b" + "".join(self._random.choices(_TOKEN_LETTERS, k=13))

    def enter(self, submission: Submission) -> LiveSubmission:
        spec = submission.spec
        shape = spec.shape(submission.owner)
        line = self.lines.get(shape) or self.lines.setdefault(
            shape, ShapeQueue(shape, self.scheduling.ageing)
        )
        line.live += 1
        submission.spec = line.latest_spec = spec.sharing(line.latest_spec or spec)
        for state, count in submission.counts.items():
            self._count(submission.owner, state, count)
        entry = self.entries[submission.number] = self.touched[submission.number] = LiveSubmission(
            submission, line
        )
        for time in filter(None, (spec.begin, spec.deadline)):
            heapq.heappush(self.alarms, (time, submission.number))
        return entry

    def leave(self, entry: LiveSubmission) -> None:
        entry.submission.ended_at = self.now
        del self.entries[entry.submission.number]
        entry.line.live -= 1
        if not entry.line.live:
            del self.lines[entry.line.shape]

    def touch(self, entry: LiveSubmission) -> None:
        self.touched[entry.submission.number] = entry
        self.changes.submissions[entry.submission.number] = entry.submission

    def move_unplaced(
        self, entry: LiveSubmission, indices: Indices, old: State, new: State, why: Ending | str
    ) -> None:
        """Change the state of jobs that have no record of their own."""
        if not indices:
            return
        submission = entry.submission
        entry.set_unplaced(old, entry.unplaced(old) - indices)
        entry.set_unplaced(new, entry.unplaced(new) | indices)
        self._recount(entry, old, new, len(indices))
        if isinstance(why, Ending):
            submission.endings[new] = why
            self.ended.append((entry, indices, new))
        self.log_unplaced(submission, indices, new, why.reason if isinstance(why, Ending) else why)

    def log_unplaced(self, submission: Submission, indices: Indices, state: State, reason: str) -> None:
        which = indices if submission.spec.array else None
        self.changes.log.append(Logged(self.now, JobId(submission.number), state, reason, indices=which))

    def materialise(self, entry: LiveSubmission, job_id: JobId) -> Job:
        """The record of a waiting job, made now if it has none."""
        index = job_id.member or 0
        if index not in entry.jobs:
            entry.set_unplaced(State.WAITING, entry.unplaced(State.WAITING) - Indices.of([index]))
            self._index(Job(id=job_id, state=State.WAITING), 1)
        return entry.jobs[index]

    def move(self, job: Job, state: State, reason: str | None = None) -> None:
        """The one way in which a job's record changes state."""
        if job.restored and state in AT_GATEWAY:
            state, reason, job.wish = State.HELD, UNTRACED.reason, None
        old, job.reason = job.state, reason
        if state is not old:
            entry = self.entries[job.id.number]
            self._index(job, -1)
            job.state = state
            self._index(job, 1)
            self._recount(entry, old, state, 1)
            site = job.attempt.site if job.attempts and (old in AT_SITE or state in AT_SITE) else None
            self.changes.log.append(Logged(self.now, job.id, state, reason, site))
            self._take_note(entry, job, old)
            if state in STARTED or state.is_final:
                job.shuns = None
            if old in AT_SITE and state not in AT_SITE:
                self._part(job)
            if state.is_final:
                job.ended_at, job.wish, job.restored = self.now, None, False
                self.ended.append((entry, Indices.of([job.id.member or 0]), state))
        self.save(job)

    def _follow(self, job: Job) -> None:
        shape = self.entries[job.id.number].line.shape
        self.ledger.follow(job, shape, self.history.run_s(shape))

    def _take_note(self, entry: LiveSubmission, job: Job, old: State) -> None:
        self._follow(job)
        if old not in AT_SITE:
            return
        site, allocation = self.sites[job.attempt.site], self.allocation_of(job)
        learn(self.history, site.settings, allocation, job, old, self.now)
        if job.state not in AT_SITE and (
            usage := usage_of(site, allocation, entry.submission, job, self.now)
        ):
            self.ledger.book(usage, self.now, self.scheduling.half_life)
            self.changes.usage.append(usage)

    def is_starving(self, line: ShapeQueue) -> bool:
        since = line.unserved_since
        return since is not None and self.now - since >= self.scheduling.reserve_after

    def save(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.state in AT_SITE:
            self.sites[job.attempt.site].review(job)

    def open(self, allocation: Allocation) -> None:
        self.sites[allocation.site].open(allocation)
        if allocation.shape.needs.pack:
            self.pools.setdefault(allocation.shape, {})[allocation.token] = allocation

    def join(self, job: Job) -> None:
        token, slot = job.attempt.place
        self.sites[job.attempt.site].members[token][slot] = job

    def join_rival(self, job: Job, rival: Attempt) -> None:
        site = self.sites[rival.site]
        site.rivals[rival.place] = job
        site.occupy(site.allocations[rival.place.token], State.QUEUED, 1)

    def drop_rival(self, job: Job, rival: Attempt, *, cancel: bool = True) -> None:
        site = self.sites[rival.site]
        allocation = site.allocations[rival.place.token]
        job.rivals.remove(rival)
        del site.rivals[rival.place]
        site.occupy(allocation, State.QUEUED, -1)
        if cancel:
            allocation.unwanted.add(rival.place.slot)
        self.save_allocation(allocation)
        self.changes.jobs[job.id] = job

    def choose(self, job: Job, place: Place) -> None:
        """Make this one of a raced job's attempts its own, and drop the others."""
        if winner := next((rival for rival in job.rivals if rival.place == place), None):
            self.drop_rival(job, winner, cancel=False)
            loser = self.allocation_of(job)
            loser.unwanted.add(job.attempt.place.slot)
            self._index(job, -1)
            self._part(job)
            job.attempts[-1] = winner
            self.join(job)
            self._index(job, 1)
            self.save_allocation(loser)
            self.save_allocation(self.allocation_of(job))
        for rival in list(job.rivals):
            self.drop_rival(job, rival)
        job.attempt.gate = Gate.CHOSEN
        self.move(job, State.QUEUED, f"{job.attempt.site} won the race, and is about to start it")

    def allocation_of(self, job: Job) -> Allocation:
        return self.sites[job.attempt.site].allocations[job.attempt.place.token]

    def save_allocation(self, allocation: Allocation) -> None:
        self.changes.allocations[allocation.token] = allocation
        self.sites[allocation.site].review_allocation(allocation)

    def close(self, allocation: Allocation) -> None:
        self.sites[allocation.site].close(token := allocation.token)
        if pool := self.pools.get(allocation.shape):
            del pool[token]
            if not pool:
                del self.pools[allocation.shape]
        self.changes.allocations[token] = None

    def save_site(self, site: Site) -> None:
        self.changes.sites[site.name] = site.record
        site.stir()
        self.stirred = True

    def _recount(self, entry: LiveSubmission, old: State, new: State, count: int) -> None:
        entry.recount(old, new, count)
        self._count(entry.submission.owner, old, -count)
        self._count(entry.submission.owner, new, count)
        self.touch(entry)
        self.stirred = True

    def _count(self, owner: str, state: State, change: int) -> None:
        if state in AT_GATEWAY:
            self.at_gateway[owner] += change
            self.gateway_states[state] += change

    def _index(self, job: Job, change: int) -> None:
        self.entries[job.id.number].index(job, change)
        if job.state in AT_SITE:
            self.sites[job.attempt.site].count(self.allocation_of(job), job.state, change)

    def _part(self, job: Job) -> None:
        """The job has left its site."""
        for rival in list(job.rivals):
            self.drop_rival(job, rival)
        self.sites[job.attempt.site].part(job.attempt.place)
