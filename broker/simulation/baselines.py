"""Policies are compared with these: choosing by hand, and queueing everywhere, which equals foresight."""

import random
from abc import ABC, abstractmethod

from broker.simulation.cluster import Cluster, Task
from broker.simulation.grid import CALL_S, Grid, SiteLoad
from broker.simulation.workload import Arrival


class ManualPlacer(ABC):
    """A person chooses a cluster once, when the job is submitted."""

    moves = 0

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        # The CPUs that are busy or asked for, by the last inventory plus our jobs since.
        self.demand: dict[Cluster, int] = {}

    def surveyed(self, site: Cluster, load: SiteLoad) -> None:
        self.demand[site] = site.cpus - load.free_cpus + load.pending_cpus

    def submit(self, job: Arrival) -> None:
        site = self.choose([site for site in self.grid.sites if site.cpus >= job.cpus], job)
        self.demand[site] += job.cpus
        self.grid.after(2 * CALL_S, lambda: self.grid.enqueue(site, Task(job)))

    @abstractmethod
    def choose(self, able: list[Cluster], job: Arrival) -> Cluster: ...


class OneSite(ManualPlacer):
    def __init__(self, grid: Grid, site: int) -> None:
        super().__init__(grid)
        self._site = grid.sites[site]

    def choose(self, able: list[Cluster], job: Arrival) -> Cluster:
        return self._site


class AtRandom(ManualPlacer):
    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self._rng = random.Random(f"choices {grid.scenario.seed}")

    def choose(self, able: list[Cluster], job: Arrival) -> Cluster:
        return self._rng.choice(able)


class LeastLoaded(ManualPlacer):
    def choose(self, able: list[Cluster], job: Arrival) -> Cluster:
        return min(able, key=lambda site: (self.demand[site] + job.cpus) / site.cpus)


class Everywhere:
    """The first copy to start runs, and the others are cancelled. No real arbiter is this quick."""

    moves = 0

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def surveyed(self, site: Cluster, load: SiteLoad) -> None:
        pass

    def submit(self, job: Arrival) -> None:
        self._grid.after(2 * CALL_S, lambda: self._queue(job))

    def _queue(self, job: Arrival) -> None:
        copies: dict[Cluster, Task] = {}
        has_started = False

        def claim(_: Task) -> bool:
            nonlocal has_started
            if has_started:
                return False
            has_started = True
            self._grid.after(0, cancel_copies)
            return True

        def cancel_copies() -> None:
            for site, task in copies.items():
                self._grid.cancel(site, task)

        for site in sorted(
            self._grid.sites, key=lambda site: (site.pending_cpus - site.free_cpus) / site.cpus
        ):
            if site.cpus >= job.cpus and not has_started:
                copies[site] = Task(job, claim)
                self._grid.enqueue(site, copies[site])
