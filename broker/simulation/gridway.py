"""GridWay 5.14's scheduler with the settings that it ships with. It does not look at other people's load."""

import math
from collections import Counter
from dataclasses import dataclass, field

from broker.simulation.cluster import Cluster, Task
from broker.simulation.grid import CALL_S, Grid, SiteLoad
from broker.simulation.workload import Arrival

SCHEDULING_INTERVAL = 15
DISPATCH_CHUNK = 15
MAX_DISPATCH_RESOURCE = 5
MAX_RUNNING_USER = 30
SUSPENSION_TIMEOUT = 600
SHARE = 5
UG_HISTORY_RATIO = 0.25
FR_MAX_BANNED, FR_BANNED_C = 3600, 650


@dataclass(eq=False)
class _Job:
    arrival: Arrival
    tried: list[Cluster] = field(default_factory=list)
    task: Task | None = None
    sent_at: float = 0


@dataclass
class _HostHistory:
    """One user's experience of one host."""

    jobs: int = 0
    total_s: float = 0
    last_s: float = 0
    first_failure: float | None = None
    banned_until: float = 0

    def turnaround_s(self) -> float:
        return (1 - UG_HISTORY_RATIO) * self.total_s / self.jobs + UG_HISTORY_RATIO * self.last_s

    def succeed(self, took_s: float) -> None:
        self.jobs, self.total_s, self.last_s = self.jobs + 1, self.total_s + took_s, took_s
        self.first_failure, self.banned_until = None, 0

    def fail(self, now: float) -> None:
        if self.first_failure is None:
            self.first_failure, self.banned_until = now, now + 0.1 * FR_MAX_BANNED
        elif (since := now - self.first_failure) > 10:
            self.banned_until = now + FR_MAX_BANNED * (1 - math.exp(-since / FR_BANNED_C))


class GridWay:
    def __init__(self, grid: Grid, max_running_user: float = MAX_RUNNING_USER) -> None:
        self.moves = 0
        self._grid, self._max_running_user = grid, max_running_user
        self._pending: dict[int, list[_Job]] = {}  # by user
        self._overdue: dict[_Job, None] = {}
        self._active: Counter[int] = Counter()  # by user
        self._dispatched: Counter[int] = Counter()
        self._slots = {site: site.cpus for site in grid.sites}
        self._records: dict[int, dict[Cluster, _HostHistory]] = {}
        self._round_is_due = False

    def surveyed(self, site: Cluster, load: SiteLoad) -> None:
        pass

    def submit(self, job: Arrival) -> None:
        self._pending.setdefault(job.user, []).append(_Job(job))
        self._records.setdefault(job.user, {site: _HostHistory() for site in self._grid.sites})
        self._call_round()

    def _call_round(self) -> None:
        if not self._round_is_due:
            self._round_is_due = True
            self._grid.after(
                SCHEDULING_INTERVAL - round(self._grid.now, 3) % SCHEDULING_INTERVAL, self._round
            )

    def _round(self) -> None:
        self._round_is_due = False
        sent: Counter[Cluster] = Counter()
        self._overdue = {job: None for job in self._overdue if job.task in job.tried[-1].pending}
        for job in [*self._by_share(), *self._overdue]:
            if sent.total() == DISPATCH_CHUNK:
                break
            if site := self._best_host(job, sent):
                sent[site] += 1
                self._dispatch(job, site)
        if sent:  # If none was sent, nothing changes until a job arrives or ends, or a ban ends.
            self._call_round()

    def _by_share(self) -> list[_Job]:
        """Return the pending jobs that are within their users' caps, those of the least served first."""
        turns = [
            ((self._dispatched[user] + at) // SHARE, job)
            for user, jobs in self._pending.items()
            for at, job in enumerate(jobs[: int(min(self._max_running_user - self._active[user], len(jobs)))])
        ]
        return [job for _, job in sorted(turns, key=lambda turn: (turn[0], turn[1].arrival.time))]

    def _best_host(self, job: _Job, sent: Counter[Cluster]) -> Cluster | None:
        """Return the host where the user's jobs came back soonest. An untried one counts as the slowest."""
        records = self._records[job.arrival.user]
        able = [
            site
            for site, record in records.items()
            if self._slots[site] > 0
            and record.banned_until <= self._grid.now
            and site.cpus >= job.arrival.cpus
            and sent[site] < MAX_DISPATCH_RESOURCE
            and site not in job.tried
        ]
        if not able:
            return None
        known = {site: record.turnaround_s() for site, record in records.items() if record.jobs}
        slowest = max(known.values(), default=0)
        return min(able, key=lambda site: known.get(site, slowest))

    def _dispatch(self, job: _Job, site: Cluster) -> None:
        user = job.arrival.user
        if job.task:
            self.moves += 1
            self._grid.cancel(job.tried[-1], job.task)
            self._slots[job.tried[-1]] += 1
            del self._overdue[job]
        else:
            self._pending[user].remove(job)
            self._active[user] += 1
            self._dispatched[user] += 1
        job.task = task = Task(job.arrival, on_end=lambda _: self._end(job))
        job.tried.append(site)
        job.sent_at = self._grid.now
        self._slots[site] -= 1
        self._grid.after(2 * CALL_S, lambda: self._grid.enqueue(site, task))
        self._grid.after(SUSPENSION_TIMEOUT, lambda: self._time_out(job))

    def _time_out(self, job: _Job) -> None:
        if job.task in (site := job.tried[-1]).pending:
            record = self._records[job.arrival.user][site]
            record.fail(self._grid.now)
            self._overdue[job] = None
            self._call_round()
            self._grid.after(max(record.banned_until - self._grid.now, 0), self._call_round)

    def _end(self, job: _Job) -> None:
        site, user = job.tried[-1], job.arrival.user
        self._records[user][site].succeed(self._grid.now - job.sent_at)
        self._slots[site] += 1
        self._active[user] -= 1
        self._call_round()
