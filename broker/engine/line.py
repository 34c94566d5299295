"""The jobs of one shape that wait at the gateway, and what matching made of them."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from broker.engine.site import Pause
from broker.matching.estimates import Supply
from broker.matching.feasibility import Candidate, Rejection
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Job, Submission
from broker.model.resources import Shape
from broker.model.states import AT_SITE, State
from broker.model.views import Verdict

NONE = Indices()


@dataclass
class Fit:
    """A shape against one inventory of one site."""

    options: list[tuple[Candidate, Supply]]
    rejections: list[Rejection]


@dataclass
class Match:
    time: float
    verdicts: list[Verdict]


@dataclass(eq=False)
class Entry:
    """A live submission."""

    submission: Submission
    line: "Line"
    jobs: dict[int, Job] = field(default_factory=dict)  # its live ones that have been placed, by index
    returned: dict[int, Job] = field(default_factory=dict)  # those of them that wait again
    match: Match | None = None  # the one that last placed any of them
    children: set[int] = field(default_factory=set)
    fetch_failures: dict[int, int] = field(default_factory=dict)  # by index
    rests_until: float = 0  # after a server failed to give an input

    @property
    def turn(self) -> tuple[int, int]:
        return -self.submission.spec.priority, self.submission.number

    def unplaced(self, state: State) -> Indices:
        return self.submission.unplaced.get(state, NONE)

    def unblocked(self) -> Indices:
        """The unplaced jobs whose parents have ended."""
        ready = self.unplaced(State.WAITING)
        for dependency, awaited in zip(self.submission.spec.after, self.submission.awaiting, strict=True):
            if awaited:
                ready = ready - awaited if dependency.by_index else NONE
        return ready

    def ready_count(self, now: float) -> int:
        submission = self.submission
        if State.WAITING not in submission.counts or max(submission.spec.begin or 0, self.rests_until) > now:
            return 0
        count = len(self.returned) + len(self.unblocked())
        if submission.spec.array and (throttle := submission.spec.array.throttle):
            return min(count, throttle - sum(submission.counts.get(state, 0) for state in AT_SITE))
        return count

    def ready_for(self, site: str) -> Iterator[JobId]:
        returned = [job.id for job in self.returned.values() if job.shuns != site]
        return chain(returned, map(self.submission.job_id, self.unblocked()))


@dataclass(eq=False)
class Line:
    shape: Shape
    live: int = 0  # submissions
    ready_count: int = 0
    fits: dict[str, Fit] = field(default_factory=dict)
    refusals: dict[tuple[str, str | None], Pause] = field(default_factory=dict)  # by site and queue
    match: Match | None = None
    _ready: dict[Entry, int] = field(default_factory=dict)
    _turns: list[tuple[tuple[int, int], int, Entry]] = field(default_factory=list)
    _pushes: int = 0  # keeps the heap from comparing entries

    def set_ready(self, entry: Entry, count: int) -> None:
        self.ready_count += count - self._ready.get(entry, 0)
        if count and entry not in self._ready:
            self._pushes += 1
            heapq.heappush(self._turns, (entry.turn, self._pushes, entry))
        if count:
            self._ready[entry] = count
        else:
            self._ready.pop(entry, None)

    def first(self) -> Entry:
        while self._turns[0][2] not in self._ready:
            heapq.heappop(self._turns)
        return self._turns[0][2]

    def entries(self) -> list[Entry]:
        return list(self._ready)

    def pick(self, site: str, count: int) -> list[tuple[Entry, JobId]]:
        """The next jobs in turn. They stay in line until their state changes."""
        picked: list[tuple[Entry, JobId]] = []
        visited = {}
        while self._turns and len(picked) < count:
            turn = heapq.heappop(self._turns)
            entry = turn[2]
            if entry in self._ready and entry not in visited:
                visited[entry] = turn
                wanted = range(min(count - len(picked), self._ready[entry]))
                picked += [(entry, job) for _, job in zip(wanted, entry.ready_for(site), strict=False)]
        for turn in visited.values():
            heapq.heappush(self._turns, turn)
        return picked
