"""A placer that queues each job at every site. It shows what perfect foresight of the queues is worth."""

from broker.simulation.cluster import Cluster, Task
from broker.simulation.grid import CALL_S, Grid, SiteLoad
from broker.simulation.workload import Arrival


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
