"""Fair share: whoever has used least for their share goes first."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.model.resources import Shape
from broker.model.scheduling import Scheduling
from broker.model.units import HOUR


class Holding(NamedTuple):
    """What a job at a site holds.

    The job is charged an advance at once, or one user would take everything before any job has ended.
    """

    shape: Shape
    advance_s: float
    started_at: float | None


class WeightedUsage(NamedTuple):
    """The core-seconds of a user and their project, each divided by its share.

    The lowest total goes first.
    """

    total: float
    per_cpu: float  # what each further CPU at the sites adds to the total


@dataclass
class Account:
    """The usage of one user or project, in core-seconds."""

    used: float = 0  # by ended jobs, as of `used_at`
    used_at: float = 0
    jobs: int = 0  # at the sites
    cpus: int = 0
    advanced: float = 0
    running_cpus: int = 0
    started: float = 0  # the sum over running jobs of CPUs times start

    def charge(self, core_s: float, time: float, half_life: float) -> None:
        latest = max(time, self.used_at)
        self.used = self._decayed(latest, half_life) + core_s * 0.5 ** ((latest - time) / half_life)
        self.used_at = latest

    def hold(self, holding: Holding, change: int) -> None:
        cpus = change * holding.shape.resources.cpus
        self.jobs += change
        self.cpus += cpus
        self.advanced = self.advanced + cpus * holding.advance_s if self.jobs else 0
        if holding.started_at is not None:
            self.running_cpus += cpus
            self.started = self.started + cpus * holding.started_at if self.running_cpus else 0

    def spent(self, now: float, half_life: float) -> float:
        return self._decayed(now, half_life) + max(self.running_cpus * now - self.started, 0)

    def _decayed(self, now: float, half_life: float) -> float:
        return float(self.used * 0.5 ** (max(now - self.used_at, 0) / half_life))


class Shares:
    def __init__(self) -> None:
        self.users: defaultdict[str, Account] = defaultdict(Account)
        self._projects: defaultdict[tuple[str, str], Account] = defaultdict(Account)

    def accounts(self, owner: str, project: str | None) -> tuple[Account, Account]:
        """A user's jobs outside any project are a project of their own."""
        return self.users[owner], self._projects[(project, "") if project else ("", owner)]

    def weighted_usage(self, shape: Shape, run_s: float, now: float, scheduling: Scheduling) -> WeightedUsage:
        users, project = scheduling.for_user(shape.owner).share, shape.needs.project
        shares = users, scheduling.projects.get(project, 1) if project else users
        pairs = zip(self.accounts(shape.owner, project), shares, strict=True)
        return WeightedUsage(
            sum((each.spent(now, scheduling.half_life) + each.advanced) / share for each, share in pairs),
            sum(advance_s(run_s) / share for share in shares),
        )


def advance_s(run_s: float) -> float:
    return min(max(run_s, 1), HOUR)


def fair_share_of(cpus: int, usages: Sequence[WeightedUsage]) -> float:
    """Return the first user's part of these CPUs, when they go to raise the lowest totals to one level."""
    level, weight, volume = math.inf, 0.0, float(cpus)
    for usage in usages:  # They come lowest first.
        if usage.total >= level:
            break
        weight += 1 / usage.per_cpu
        volume += usage.total / usage.per_cpu
        level = volume / weight
    return (level - usages[0].total) / usages[0].per_cpu
