"""A batch system with EASY backfilling: jobs start in order, but one may pass if the first loses nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from broker.simulation.workload import Arrival


@dataclass(eq=False, slots=True)
class Task:
    """A job in one cluster's queue. Its callbacks tell whoever submitted it of its start and its end."""

    job: Arrival
    claim: Callable[["Task"], bool] | None = None  # If this returns False, the task exits at once.
    on_end: Callable[["Task"], None] | None = None


class Cluster:
    def __init__(self, name: str, cpus: int) -> None:
        self.name, self.cpus, self.free_cpus = name, cpus, cpus
        self.pending: dict[Task, None] = {}  # in order of arrival
        self.pending_cpus = 0
        self._limits: dict[Task, float] = {}  # when each running task must have ended

    def add(self, task: Task) -> None:
        self.pending[task] = None
        self.pending_cpus += task.job.cpus

    def remove(self, task: Task) -> None:
        if task in self.pending:
            del self.pending[task]
            self.pending_cpus -= task.job.cpus
        elif self._limits.pop(task, None) is not None:
            self.free_cpus += task.job.cpus

    def schedule(self, now: float) -> list[Task]:
        """Start all tasks that may start. Like a real scheduler, this knows only their requested times."""
        started: list[Task] = []
        while self.pending and (first := next(iter(self.pending))).job.cpus <= self.free_cpus:
            self._start(first, now, started)
        if not self.pending or not self.free_cpus:
            return started
        narrow = [task for task in islice(self.pending, 1, None) if task.job.cpus <= self.free_cpus]
        reserved_at, spare_cpus = self._reservation(first.job.cpus) if narrow else (now, 0)
        for task in narrow:
            in_time = now + task.job.requested_s <= reserved_at
            fits = task.job.cpus <= (self.free_cpus if in_time else min(self.free_cpus, spare_cpus))
            if fits and self._start(task, now, started) and not in_time:
                spare_cpus -= task.job.cpus
        return started

    def _start(self, task: Task, now: float, started: list[Task]) -> bool:
        self.remove(task)
        if task.claim and not task.claim(task):
            return False
        self.free_cpus -= task.job.cpus
        self._limits[task] = now + task.job.requested_s
        started.append(task)
        return True

    def _reservation(self, cpus: int) -> tuple[float, int]:
        """Return when this many CPUs are sure to be free, and how many more will be free by then."""
        free, time = self.free_cpus, -math.inf
        for task, limit in sorted(self._limits.items(), key=lambda each: each[1]):
            if free >= cpus and limit > time:
                break
            free, time = free + task.job.cpus, limit
        return time, free - cpus
