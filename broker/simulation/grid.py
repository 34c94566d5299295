"""The sites of one scenario in virtual time, which jumps from one event to the next."""

import heapq
import math
import random
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

from broker.model.errors import WrongStateError
from broker.model.units import plural
from broker.simulation.cluster import Cluster, PrioritisedCluster, Task
from broker.simulation.workload import Arrival, Scenario

CALL_S = 0.5  # An upload, a submit, a recall or a cancel takes this long for every placer.


class SiteLoad(NamedTuple):
    """What an inventory shows. No placer learns more than this of other people's load."""

    free_cpus: int
    backlogs: tuple[tuple[int, ...], ...]  # For each queue, these are the CPUs of each pending job.
    at_limit: frozenset[Task] = frozenset()  # A poll shows which of our own jobs a limit holds back.

    @property
    def pending_cpus(self) -> int:
        return sum(map(sum, self.backlogs))


class Placer(Protocol):
    moves: int

    def submit(self, job: Arrival) -> None: ...

    def surveyed(self, site: Cluster, load: SiteLoad) -> None: ...


class Start(NamedTuple):
    job: Arrival
    site: str
    wait_s: float
    run_s: float  # at that site's speed


class Forecast(NamedTuple):
    """These are a job's remaining wait, and the range that `broker why` gave for it."""

    wait_s: float
    least_s: float
    most_s: float


class Grid:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.now = scenario, 0.0
        kind = PrioritisedCluster if scenario.prioritised else Cluster
        sizes = zip(scenario.cpus, scenario.speeds, strict=True)
        self.sites = [kind(f"site{at}", cpus, speed) for at, (cpus, speed) in enumerate(sizes, 1)]
        self.submits = 0  # of our jobs, each copy and each move included
        self.starts: list[Start] = []  # of the jobs that count
        self.forecasts: list[Forecast] = []
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        rng = random.Random(scenario.seed)
        self._phases = {site: rng.uniform(0, scenario.refresh_s) for site in self.sites}
        self._changed: set[Cluster] = set()  # since their last inventory

    def run(self, placer: Placer) -> None:
        """Run until every job that counts has started."""
        self._placer = placer
        arrivals = self.scenario.arrivals
        counted = sum(job.counted for job in arrivals)
        left_over = [job for job in arrivals if not job.time and not job.counted]
        for job in left_over:
            self._arrive(job)
        for site in self.sites:
            self._survey(site)
        for job in arrivals[len(left_over) :]:
            while self._events and self._events[0][0] <= job.time:
                self._advance()
            if len(self.starts) == counted:
                return
            self.now = job.time
            self._arrive(job)
        while len(self.starts) < counted:
            if not self._events:
                left = plural(counted - len(self.starts), "job")
                raise WrongStateError(f"the policy left {left} waiting while every site was empty; mend it")
            self._advance()

    def after(self, delay_s: float, work: Callable[[], object]) -> None:
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), work))

    def enqueue(self, site: Cluster, task: Task) -> None:
        self.submits += task.job.site is None
        site.add(task, self.now)
        self._schedule(site)

    def cancel(self, site: Cluster, task: Task) -> None:
        if task in site.pending or (task.is_held and task in site.running):
            site.remove(task, self.now)
            self._schedule(site)

    def release(self, site: Cluster, task: Task) -> None:
        """Run the job of a task that has its CPUs."""
        task.is_held, run_s = False, task.job.run_s / site.speed
        if task.job.counted:
            self.starts.append(Start(task.job, site.name, self.now - task.job.time, run_s))
        self.after(run_s, partial(self._end, site, task))

    def _advance(self) -> None:
        self.now, _, work = heapq.heappop(self._events)
        work()

    def _arrive(self, job: Arrival) -> None:
        if job.site is None:
            self._placer.submit(job)
        else:
            self.enqueue(self.sites[job.site], Task(job))

    def _schedule(self, site: Cluster) -> None:
        for task in site.schedule(self.now):
            if not task.is_held:
                self.release(site, task)
        self._note_change(site)

    def _end(self, site: Cluster, task: Task) -> None:
        site.remove(task, self.now)
        if task.on_end:
            task.on_end(task)
        self._schedule(site)

    def _note_change(self, site: Cluster) -> None:
        """Schedule the site's next periodic inventory. One that would repeat the last is left out."""
        if site not in self._changed:
            self._changed.add(site)
            period, phase = self.scenario.refresh_s, self._phases[site]
            due = phase + period * (math.floor((self.now - phase) / period + 1e-6) + 1)
            self.after(due - self.now, partial(self._survey, site))

    def _survey(self, site: Cluster) -> None:
        self._changed.discard(site)
        self._placer.surveyed(site, _load_of(site))


def _load_of(site: Cluster) -> SiteLoad:
    """Like Slurm's inventory, this leaves out the jobs that a limit holds back."""
    at_limit = frozenset(filter(site.is_at_limit, site.pending))
    competing = [task for task in site.pending if task not in at_limit]
    backlogs = (tuple(task.job.cpus for task in competing if task.queue is queue) for queue in site.queues)
    return SiteLoad(site.free_cpus, tuple(backlogs), at_limit)
