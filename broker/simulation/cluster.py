"""A batch system with EASY backfilling: jobs start in order, but one may pass if the first loses nothing."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from broker.model.units import DAY, HOUR
from broker.simulation.workload import Arrival

USER_LIMIT = 0.5  # One user's running jobs may take this share of a prioritised cluster.
FAIR_SHARE_S = 7 * DAY  # The best fair-share factor is worth this much waiting.
HALF_LIFE_S = 7 * DAY
ACCOUNTING_S = HOUR


class BatchQueue(NamedTuple):
    name: str
    max_s: int | None = None
    bonus_s: float = 0  # A job in this queue counts as older by this much.


@dataclass(eq=False, slots=True)
class Task:
    """A job in one cluster's queue. Its callbacks tell whoever submitted it of its start and its end."""

    job: Arrival
    claim: Callable[["Task"], bool] | None = None  # If this returns False, the task exits at once.
    on_end: Callable[["Task"], None] | None = None
    queue: BatchQueue | None = None  # By default it takes the first queue that allows its time limit.
    is_held: bool = False  # Once started, the task keeps its CPUs idle until `Grid.release`.


class Cluster:
    """This cluster has one queue, and takes its jobs in the order of their arrival."""

    queues: tuple[BatchQueue, ...] = (BatchQueue("batch"),)  # The last one is the default.

    def __init__(self, name: str, cpus: int, speed: float = 1) -> None:
        self.name, self.cpus, self.free_cpus, self.speed = name, cpus, cpus, speed
        self.pending: dict[Task, float] = {}  # Each has the time from which its age counts.
        self.running: dict[Task, float] = {}  # Each has the time by which it must have ended.
        self.pending_cpus = 0

    def add(self, task: Task, now: float) -> None:
        limit_s = task.job.requested_s
        task.queue = task.queue or next(each for each in self.queues if limit_s <= (each.max_s or limit_s))
        self.pending[task] = now - task.queue.bonus_s
        self.pending_cpus += task.job.cpus

    def remove(self, task: Task, now: float) -> None:
        if self.pending.pop(task, None) is not None:
            self.pending_cpus -= task.job.cpus
        elif self.running.pop(task, None) is not None:
            self._take(task.job, -task.job.cpus, now)

    def is_at_limit(self, task: Task) -> bool:
        return False

    def in_line(self, now: float) -> Iterable[Task]:
        """Return the pending tasks in order of priority."""
        return list(self.pending)

    def schedule(self, now: float) -> list[Task]:
        """Start all tasks that may start. Like a real scheduler, this knows only their requested times."""
        started: list[Task] = []
        first, reservation = None, None
        for task in self.in_line(now) if self.free_cpus else ():
            cpus = task.job.cpus
            if (first and cpus > self.free_cpus) or self.is_at_limit(task):
                continue
            if not first:
                if cpus <= self.free_cpus:
                    self._start(task, now, started)
                else:
                    first = task
                continue
            reserved_at, spare_cpus = reservation = reservation or self.reservation(first.job.cpus)
            if now + task.job.requested_s <= reserved_at:
                self._start(task, now, started)
            elif cpus <= spare_cpus and self._start(task, now, started):
                reservation = reserved_at, spare_cpus - cpus
        return started

    def reservation(self, cpus: int) -> tuple[float, int]:
        """Return when this many CPUs are sure to be free, and how many more will be free by then."""
        free, time = self.free_cpus, -math.inf
        for task, limit in sorted(self.running.items(), key=lambda each: each[1]):
            if free >= cpus and limit > time:
                break
            free, time = free + task.job.cpus, limit
        return time, free - cpus

    def _start(self, task: Task, now: float, started: list[Task]) -> bool:
        self.remove(task, now)
        if task.claim and not task.claim(task):
            return False
        self._take(task.job, task.job.cpus, now)
        self.running[task] = now + task.job.requested_s
        started.append(task)
        return True

    def _take(self, job: Arrival, cpus: int, now: float) -> None:
        self.free_cpus -= cpus


class PrioritisedCluster(Cluster):
    """This cluster orders its jobs by age, fair share and queue, and limits what one user may run."""

    queues = (BatchQueue("short", 4 * HOUR, bonus_s=DAY), BatchQueue("normal"))

    def __init__(self, name: str, cpus: int, speed: float = 1) -> None:
        super().__init__(name, cpus, speed)
        self._cpus_of: Counter[int] = Counter()  # by user
        self._usage: dict[int, float] = {}
        self._bonus_s: dict[int, float] = {}
        self._accounted_at = 0.0

    def is_at_limit(self, task: Task) -> bool:
        """A user who runs nothing may start a job of any size."""
        in_use = self._cpus_of[task.job.user]
        return in_use > 0 and in_use + task.job.cpus > USER_LIMIT * self.cpus

    def in_line(self, now: float) -> Iterable[Task]:
        if len(self.pending) < 2:
            return list(self.pending)
        self._account(now)
        since, bonus_s = self.pending, self._bonus_s.get
        return sorted(since, key=lambda task: since[task] - bonus_s(task.job.user, FAIR_SHARE_S))

    def _take(self, job: Arrival, cpus: int, now: float) -> None:
        super()._take(job, cpus, now)
        self._account(now)
        self._cpus_of[job.user] += cpus
        # The next accounting charges the present CPUs for the whole time since the last one.
        self._usage[job.user] = self._usage.get(job.user, 0) - cpus * (now - self._accounted_at)

    def _account(self, now: float) -> None:
        """Renew the fair-share factors, which halve each time that a user's usage grows by the mean."""
        if (elapsed := now - self._accounted_at) < ACCOUNTING_S:
            return
        self._accounted_at, decay = now, 0.5 ** (elapsed / HALF_LIFE_S)
        self._usage = {
            user: (usage + self._cpus_of[user] * elapsed) * decay for user, usage in self._usage.items()
        }
        if (total := sum(self._usage.values())) > 0:
            mean = total / len(self._usage)
            self._bonus_s = {
                user: FAIR_SHARE_S * 0.5 ** (usage / mean) for user, usage in self._usage.items()
            }
