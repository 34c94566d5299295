"""Unfinished submissions, and the queue at the gateway in which the jobs of each shape wait."""

import heapq
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from broker.engine.state.cached_offers import CachedOffer, CachedOffers
from broker.engine.state.penalties import Pause
from broker.matching.estimates import Supply
from broker.matching.feasibility import Candidate, Rejection
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import DataSet, Job, Submission
from broker.model.resources import Shape
from broker.model.spec import JobSpec
from broker.model.states import AT_SITE, State
from broker.model.units import DAY
from broker.model.views import Verdict

NONE = Indices()
DEADLINE_LEAD_S = DAY  # A job passes newer ones from this long before its last chance to start.

Turn = tuple[float, int]


def _remove(mapping: dict[Any, Any], key: object) -> None:
    mapping.pop(key, None)
    if not mapping:
        mapping.clear()  # An emptied dict keeps its table until it is cleared.


@dataclass
class Fit:
    """The queues of one site that can run a shape, and why the others cannot."""

    options: list[tuple[Candidate, Supply]]
    rejections: list[Rejection]


@dataclass
class Match:
    time: float
    verdicts: list[Verdict]


@dataclass(eq=False, slots=True)
class LiveSubmission:
    """A submission that has unfinished jobs."""

    submission: Submission
    shape_queue: "ShapeQueue"
    jobs: dict[int, Job] = field(default_factory=dict)  # the unfinished jobs that have a record, by index
    returned: dict[int, Job] = field(default_factory=dict)  # those of them that wait again
    leaving: dict[str, set[int]] = field(default_factory=dict)  # the returned jobs that shun each site
    match: Match | None = None  # the match that last placed any of its jobs
    # These submissions wait for it, each with the positions in its `after` that name this one.
    children: dict[int, list[int]] = field(default_factory=dict)
    fetch_failures: dict[int, int] = field(default_factory=dict)  # by index
    rests_until: float = 0  # It waits until then, because a server failed to give an input.

    @property
    def spec(self) -> JobSpec:
        return self.submission.spec

    @property
    def turn(self) -> Turn:
        """When the submission counts as having arrived. All age alike, so their order never changes."""
        submission, spec = self.submission, self.spec
        arrival = max(submission.submitted_at, spec.begin or 0)
        if spec.deadline:
            arrival = min(arrival, spec.deadline - (spec.resources.walltime_s or 0) - DEADLINE_LEAD_S)
        return arrival - spec.priority * self.shape_queue.ageing, submission.number

    def alarm_times(self) -> list[float]:
        """Return the times at which its jobs become ready or must end."""
        spec = self.submission.spec
        return [time for time in (spec.begin, spec.deadline, self.rests_until) if time]

    def unplaced(self, state: State) -> Indices:
        return self.submission.unplaced.get(state, NONE)

    def set_unplaced(self, state: State, indices: Indices) -> None:
        if indices:
            self.submission.unplaced[state] = indices
        else:
            _remove(self.submission.unplaced, state)
            self.submission.endings.pop(state, None)

    def recount(self, old: State, new: State, count: int) -> None:
        counts = self.submission.counts
        counts[new] = counts.get(new, 0) + count
        counts[old] -= count
        if not counts[old]:
            del counts[old]

    def index(self, job: Job, change: int) -> None:
        """Remove a job from the indexes (-1) before its state changes, or add it (1) afterwards."""
        index = job.id.member or 0
        if change < 0:
            _remove(self.jobs, index)
            _remove(self.returned, index)
            # The job may have stopped shunning its site since it was added.
            for site, indices in list(self.leaving.items()):
                indices.discard(index)
                if not indices:
                    _remove(self.leaving, site)
        elif not job.state.is_final:
            self.jobs[index] = job
            if job.state is State.WAITING:
                self.returned[index] = job
                if job.shuns:
                    self.leaving.setdefault(job.shuns, set()).add(index)

    def unblocked(self) -> Indices:
        """Return the unplaced jobs whose parents have ended."""
        ready = self.unplaced(State.WAITING)
        # Parents tend to end in the order of their numbers, so the last is the likeliest to be awaited.
        after, awaiting = self.submission.spec.after, self.submission.awaiting
        for dependency, awaited in zip(reversed(after), reversed(awaiting), strict=True):
            if awaited.runs and not (ready := ready - awaited if dependency.by_index else NONE):
                break
        return ready

    def ready_count(self, now: float) -> int:
        submission = self.submission
        if State.WAITING not in submission.counts or max(submission.spec.begin or 0, self.rests_until) > now:
            return 0
        count = len(self.returned) + len(self.unblocked())
        if submission.spec.array and (throttle := submission.spec.array.throttle):
            return min(count, throttle - sum(submission.counts.get(state, 0) for state in AT_SITE))
        return count

    def shunned(self) -> list[str]:
        """Return the sites that its waiting jobs are being moved away from."""
        return list(self.leaving)

    def ready_for(self, site: str) -> Iterator[JobId]:
        returned = (job.id for job in self.returned.values() if job.shuns != site)
        return chain(returned, map(self.submission.job_id, self.unblocked()))


@dataclass(eq=False)
class ShapeQueue:
    """The submissions of one shape, in the order in which they leave the gateway, and the sites' offers."""

    shape: Shape
    ageing: float = DAY
    submission_count: int = 0
    latest_spec: JobSpec | None = None
    ready_count: int = 0
    fits: dict[str, Fit] = field(default_factory=dict)
    refusals: dict[tuple[str, str | None], Pause] = field(default_factory=dict)  # by site and queue
    # For each site and queue, the allocations whose pilots have ended unstarted since one last started.
    dropped_pilots: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    match: Match | None = None
    cached_offers: CachedOffers = field(default_factory=CachedOffers)
    weighed: list[CachedOffer] = field(default_factory=list)  # The latest jobs were shared out over these.
    sites_version: int = 0  # the version of SiteChangeTracker that the cached offers are from
    run_s: float = 0  # the run time that the cached offers assume
    data_sets: tuple[DataSet, ...] = ()  # those that the cached offers assume
    run_s_since: float = -math.inf
    standby_sought_at: float = -math.inf
    placed_by: Match | None = None
    offer_inputs: object = None  # what the cached offers depend on besides the sites
    unserved_since: float | None = None  # It has had ready jobs since then, and none was sent.
    is_behind_cap: bool = False  # What its owner's cap leaves is kept for an earlier, larger job.
    ready: dict[LiveSubmission, int] = field(default_factory=dict)  # how many jobs of each are ready
    on_change: Callable[["ShapeQueue"], None] = lambda _: None  # Its place in the line may have changed.
    _turns: list[tuple[Turn, int, LiveSubmission]] = field(default_factory=list)
    _pushes: int = 0  # This keeps the heap from comparing submissions.

    def set_ready(self, live: LiveSubmission, count: int) -> None:
        if count or live in self.ready:
            self.on_change(self)
        self.ready_count += count - self.ready.get(live, 0)
        if count and live not in self.ready:
            self._pushes += 1
            heapq.heappush(self._turns, (live.turn, self._pushes, live))
        if count:
            self.ready[live] = count
        else:
            self.ready.pop(live, None)
        if not self.ready_count:
            self.unserved_since = None

    def reset(self, ageing: float) -> None:
        """Drop all that was derived from the previous config."""
        self.on_change(self)
        self.fits.clear()
        self.refusals.clear()
        self.cached_offers, self.weighed = CachedOffers(), []
        self.match, self.placed_by, self.sites_version = None, None, 0
        if ageing != self.ageing:
            self.ageing = ageing
            self._turns = sorted((live.turn, -at, live) for at, live in enumerate(self.ready))

    def first(self) -> LiveSubmission:
        while self._turns[0][2] not in self.ready:
            heapq.heappop(self._turns)
        return self._turns[0][2]

    def ready_submissions(self) -> list[LiveSubmission]:
        return list(self.ready)

    def count_until(self, time: float, most: int) -> int:
        """Count the ready jobs whose turn is no later than `time`, up to `most`."""
        count = 0
        with closing(self._in_turn()) as submissions:
            for live in submissions:
                if count >= most or live.turn[0] > time:
                    break
                count += self.ready[live]
        return min(count, most)

    def count_before(self, turn: Turn) -> int:
        return sum(count for live, count in self.ready.items() if live.turn < turn)

    def pick(self, site: str, count: int) -> list[tuple[LiveSubmission, JobId]]:
        """Return the next jobs for a site. They stay in the queue until their state changes."""
        with closing(self._in_turn()) as submissions:
            jobs = (
                (each, job) for each in submissions for job in islice(each.ready_for(site), self.ready[each])
            )
            picked = list(islice(jobs, count))
        if picked:
            self.unserved_since = None
            self.on_change(self)
        return picked

    def _in_turn(self) -> Generator[LiveSubmission, None, None]:
        """Yield the ready submissions in order. This borrows from the heap, so close it after use."""
        visited = {}
        try:
            while self._turns:
                turn = heapq.heappop(self._turns)
                if (live := turn[2]) in self.ready and live not in visited:
                    visited[live] = turn
                    yield live
        finally:
            for turn in visited.values():
                heapq.heappush(self._turns, turn)
