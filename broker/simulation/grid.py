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
from broker.simulation.cluster import Cluster, Task
from broker.simulation.workload import Arrival, Scenario

CALL_S = 0.5  # An upload, a submit, a recall or a cancel takes this long for every placer.


class SiteLoad(NamedTuple):
    """What an inventory shows. No placer learns more than this of other people's load."""

    free_cpus: int
    pending_jobs: int
    pending_cpus: int


class Placer(Protocol):
    moves: int

    def submit(self, job: Arrival) -> None: ...

    def surveyed(self, site: Cluster, load: SiteLoad) -> None: ...


class Start(NamedTuple):
    job: Arrival
    site: str
    wait_s: float


class Grid:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.now = scenario, 0.0
        self.sites = [Cluster(f"site{at}", cpus) for at, cpus in enumerate(scenario.cpus, 1)]
        self.starts: list[Start] = []  # of the jobs that count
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
        site.add(task)
        self._schedule(site)

    def cancel(self, site: Cluster, task: Task) -> None:
        if task in site.pending:
            site.remove(task)
            self._schedule(site)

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
            if task.job.counted:
                self.starts.append(Start(task.job, site.name, self.now - task.job.time))
            self.after(task.job.run_s, partial(self._end, site, task))
        self._note_change(site)

    def _end(self, site: Cluster, task: Task) -> None:
        site.remove(task)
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
        self._placer.surveyed(site, SiteLoad(site.free_cpus, len(site.pending), site.pending_cpus))
