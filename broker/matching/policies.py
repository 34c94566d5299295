"""Policies decide which queue gets a job, how many jobs may wait there, and when a queued job moves."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from broker.model.sites import SiteSettings
from broker.model.units import HOUR

MIN_DEPTH = 4
# The wait is scaled by this where idle CPUs would hold the job. If it does not start, it can move on.
GAP_DISCOUNT = 0.01
WEIGHT_OF_PAST = 0.01  # Past waits mislead more than they tell, so they only settle near ties.
SHORT_S = 4 * HOUR  # A job that asks for more time is seldom backfilled.
STANDBY_AFTER_S = 240  # After this wait, a job takes a standby even where no CPUs are idle.
SLOWER_BY = 4 / 3  # A standby may run this much longer, since even a long job may fail in seconds.

Score = dict[str, float]  # A score has named parts, and the lowest sum wins.


class Prospect(NamedTuple):
    """One queue, as the next job of one shape would find it."""

    site: SiteSettings
    queue: str
    position: int  # of the site in the config, from 0
    last_turn: int  # higher for a site that was sent a job more recently
    cpus: int  # of the job
    capacity: int  # the jobs of this shape that the queue would run at once if it were empty
    startable: int  # such jobs that would start at once or, below zero, that are queued already
    run_s: float  # at speed 1: what such jobs took lately, else a guess from the time limit
    turnover_s: float  # a guess at how long each of the jobs ahead runs
    past_wait_s: float | None  # what jobs of about this size waited there lately
    transfer_s: float
    gaps: int = 0  # such jobs that idle CPUs would hold, if the scheduler let them pass the queued jobs
    limit_s: int | None = None  # the job's time limit
    missing_bytes: int = 0  # what the site lacks of the job's data sets, large inputs and environment
    is_run_learnt: bool = False  # `run_s` comes from jobs that ran, and not from the time limit.

    @property
    def starts_at_once(self) -> bool:
        return self.startable > 0

    @property
    def load(self) -> float:
        """The load is 0 when the queue is empty, 1 when it is full, and 2 when as much again is waiting."""
        return 1 - self.startable / self.capacity

    @property
    def wait_s(self) -> float:
        """The expected wait, judged from the queue's present state alone."""
        return 0 if self.starts_at_once else (1 - self.startable) / self.capacity * self.turnover_s

    @property
    def cost(self) -> float:
        return self.site.price * self.cpus * self.run_s / self.site.speed / HOUR


class Policy(ABC):
    """A policy must do no I/O and read no clock, because its answers are cached for each prospect."""

    @abstractmethod
    def score(self, prospect: Prospect) -> Score:
        """Score a queue; the lowest sum wins. Ties go to the shorter wait, then to the emptier queue."""

    def wait_s(self, prospect: Prospect) -> float:
        """Return the wait that `broker why` shows."""
        return prospect.wait_s

    def depth(self, prospect: Prospect) -> int:
        """Return how many jobs of the shape may wait in that queue. The rest wait at the gateway."""
        return max(prospect.capacity, MIN_DEPTH)

    def should_move(self, here: Prospect, there: Prospect, queued_s: float) -> bool:
        """Decide on a job that has been queued `here` for longer than the site's `move_after`.

        The engine does not call this while no site has enough idle CPUs for the job.
        """
        return there.starts_at_once

    def should_stand_by(self, here: Prospect, there: Prospect, queued_s: float, has_standby: bool) -> bool:
        """Decide whether a job that stays queued `here` also queues `there`, instead of any other standby."""
        return False


class EarliestFinish(Policy):
    """The score is the number of seconds until the job's end."""

    def score(self, prospect: Prospect) -> Score:
        return {
            "wait": self.wait_s(prospect),
            "transfer": prospect.transfer_s,
            "run": self._run_s(prospect),
        }

    def wait_s(self, prospect: Prospect) -> float:
        wait_s = prospect.wait_s
        if wait_s and prospect.past_wait_s is not None:
            wait_s += WEIGHT_OF_PAST * (prospect.past_wait_s - wait_s)
        return wait_s * GAP_DISCOUNT if prospect.gaps > 0 else wait_s

    def should_move(self, here: Prospect, there: Prospect, queued_s: float) -> bool:
        may_slip_in = there.gaps > 0 and there.limit_s is not None and there.limit_s <= SHORT_S
        is_sooner = sum(self.score(there).values()) < self._staying_s(here, queued_s)
        return (there.starts_at_once or may_slip_in) and is_sooner

    def should_stand_by(self, here: Prospect, there: Prospect, queued_s: float, has_standby: bool) -> bool:
        """Idle CPUs behind a backlog are worth a try, since only the site knows whether the job may pass."""
        may_start = there.starts_at_once or there.gaps > 0
        is_worth_a_try = may_start or (not has_standby and queued_s >= STANDBY_AFTER_S)
        return is_worth_a_try and self._run_s(there) / SLOWER_BY < self._staying_s(here, queued_s)

    def _staying_s(self, here: Prospect, queued_s: float) -> float:
        """A job that has waited for long is likely to wait as long again."""
        return max(self.wait_s(here), queued_s) + self._run_s(here)

    def _run_s(self, prospect: Prospect) -> float:
        """Many jobs use a small part of their limit, so a guess from it must not outweigh a real queue."""
        run_s = prospect.run_s if prospect.is_run_learnt else min(prospect.run_s, prospect.turnover_s)
        return run_s / prospect.site.speed


class LeastLoaded(Policy):
    def score(self, prospect: Prospect) -> Score:
        return {"load": prospect.load}


class RoundRobin(Policy):
    """A full site misses its turn while another has room."""

    def score(self, prospect: Prospect) -> Score:
        return {"turn": prospect.last_turn, "full": 0 if prospect.starts_at_once else 10**9}


class Preference(Policy):
    """A job goes to the first site in the config that has room, or else to the first that lets it queue."""

    def score(self, prospect: Prospect) -> Score:
        return {"position": prospect.position + 1, "full": 0 if prospect.starts_at_once else 1000}


class Cheapest(Policy):
    def score(self, prospect: Prospect) -> Score:
        return {"cost": prospect.cost}

    def should_move(self, here: Prospect, there: Prospect, queued_s: float) -> bool:
        return there.starts_at_once and there.cost <= here.cost


BUILT_IN: dict[str, Policy] = {
    "earliest-finish": EarliestFinish(),
    "least-loaded": LeastLoaded(),
    "round-robin": RoundRobin(),
    "preference": Preference(),
    "cheapest": Cheapest(),
}
