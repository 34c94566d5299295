"""Fair share: whoever has used least for their share goes first."""

from collections import defaultdict
from dataclasses import dataclass

from broker.model.resources import Shape
from broker.model.scheduling import Scheduling
from broker.model.usage import HOUR

# A job counts for this long as it leaves the gateway, or one user would take all room before any job ends.
ADVANCE_S = HOUR


@dataclass
class Account:
    """Of one user or project, in core-seconds."""

    used: float = 0  # by ended jobs, as of `used_at`
    used_at: float = 0
    jobs: int = 0  # at the sites
    cpus: int = 0
    running_cpus: int = 0
    started: float = 0  # the sum over running jobs of CPUs times start

    def charge(self, core_s: float, time: float, half_life: float) -> None:
        latest = max(time, self.used_at)
        self.used = self._decayed(latest, half_life) + core_s * 0.5 ** ((latest - time) / half_life)
        self.used_at = latest

    def hold(self, cpus: int, started_at: float | None, change: int) -> None:
        self.jobs += change
        self.cpus += change * cpus
        if started_at is not None:
            self.running_cpus += change * cpus
            self.started = self.started + change * cpus * started_at if self.running_cpus else 0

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

    def burden(self, shape: Shape, now: float, scheduling: Scheduling) -> float:
        """The user's and the project's core-seconds, each divided by its share."""
        accounts = self.accounts(shape.owner, shape.needs.project)
        pairs = zip(accounts, _shares(shape, scheduling), strict=True)
        return sum(
            (each.spent(now, scheduling.half_life) + each.cpus * ADVANCE_S) / share for each, share in pairs
        )


def burden_of_one(shape: Shape, scheduling: Scheduling) -> float:
    """What sending one more job adds."""
    return sum(shape.resources.cpus * ADVANCE_S / share for share in _shares(shape, scheduling))


def _shares(shape: Shape, scheduling: Scheduling) -> tuple[float, float]:
    users, project = scheduling.for_user(shape.owner).share, shape.needs.project
    return users, scheduling.projects.get(project, 1) if project else users
