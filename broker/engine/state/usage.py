"""Book what each job holds and has used: for fair share, caps, budgets and `broker usage`."""

import math
from collections import defaultdict
from collections.abc import Iterable

from broker.engine.state.site import Site
from broker.matching.estimates import Amount
from broker.matching.shares import Holding, Shares, advance_s
from broker.model.ids import JobId
from broker.model.records import Allocation, Attempt, Job, Pilot, Submission, Usage
from broker.model.resources import Layout, Shape
from broker.model.states import ON_THE_WAY, STARTED, Health
from broker.model.units import HOUR


class UsageLedger:
    def __init__(self, past: Iterable[Usage], now: float) -> None:
        self.shares = Shares()
        self.spent: defaultdict[str, float] = defaultdict(float)  # by site
        self._holdings: dict[JobId, Holding] = {}
        self._past = list(past)
        self.reached_since: defaultdict[str, float] = defaultdict(lambda: now)  # by site, without a break
        # For each packed shape and site, this is its ended pilots' worker-seconds less those of its jobs.
        self.unused_s: defaultdict[tuple[Shape, str], float] = defaultdict(float)

    def load_past(self, half_life: float) -> None:
        """Book the stored totals. They have to wait for the config, which says how fast they decay."""
        while self._past:
            usage = self._past.pop()
            self.book(usage, (usage.hour + 0.5) * HOUR, half_life)

    def book(self, usage: Usage, time: float, half_life: float) -> None:
        self.spent[usage.site] += usage.cost
        for account in self.shares.accounts(usage.owner, usage.project):
            account.charge(usage.core_s, time, half_life)

    def track(self, job: Job, shape: Shape, run_s: float, now: float) -> None:
        """Update what the job holds. Call this whenever its state has changed."""
        if old := self._holdings.pop(job.id, None):
            self._count(old, -1)
            if shape.needs.pack and old.started_at is not None and job.state not in STARTED:
                self.unused_s[shape, job.attempt.site] -= _run_s(job.attempt, old.started_at, None, now)
        if job.state in ON_THE_WAY or job.state in STARTED:
            self._holdings[job.id] = new = Holding(shape, advance_s(run_s), job.attempt.started_at)
            self._count(new, 1)

    def note_pilot_end(self, site: Site, allocation: Allocation, pilot: Pilot, now: float) -> None:
        """Time before a restart or an outage is left out, because the pilot may have ended unseen."""
        if pilot.started_at is not None and site.health is Health.UP:
            end = min(now, pilot.started_at + (allocation.layout.walltime_s or math.inf))
            seconds = max(end - max(pilot.started_at, self.reached_since[site.name]), 0)
            self.unused_s[allocation.shape, site.name] += allocation.workers * seconds

    def _count(self, holding: Holding, change: int) -> None:
        shape = holding.shape
        for account in self.shares.accounts(shape.owner, shape.needs.project):
            account.hold(holding, change)

    def budget_left(self, site: Site) -> float | None:
        """Return the unspent budget, less what the jobs there would cost if all ran to their time limits."""
        if site.settings.budget is None:
            return None
        committed = sum(
            len(login.jobs[token]) * highest_cost(login, allocation.queue, allocation.layout)
            for login in (site, *site.siblings)
            for token, allocation in login.allocations.items()
        )
        return site.settings.budget - self.spent[site.settings.title] - committed


def highest_cost(site: Site, queue: str, layout: Layout) -> float:
    return site.settings.price * _billed(site, queue, layout).cpus * (layout.walltime_s or 0) / HOUR


def _billed(site: Site, queue: str, layout: Layout) -> Amount:
    inventory = site.record.inventory
    if not layout.exclusive or not inventory:
        return Amount.of(layout)
    kinds = inventory.members[queue].kinds if queue in inventory.members else ()
    return Amount.of(layout, max((each.cpus for each in kinds), default=0))


def usage_of(
    site: Site, allocation: Allocation, submission: Submission, job: Job, now: float
) -> Usage | None:
    """Return the usage of the attempt that has just left the site, if it ran."""
    attempt = job.attempt
    if attempt.started_at is None:
        return None
    seconds = _run_s(attempt, attempt.started_at, allocation.layout.walltime_s, now)
    billed = _billed(site, allocation.queue, allocation.layout)
    earlier_ends = [each.ended_at or 0 for each in job.attempts[:-1] if each.started_at is not None]
    ready_at = max([submission.submitted_at, submission.spec.begin or 0, *earlier_ends])
    return Usage(
        hour=int(now // HOUR),
        owner=submission.owner,
        project=submission.spec.needs.project or "",
        site=site.settings.title,
        runs=1,
        core_s=billed.cpus * seconds,
        gpu_s=billed.gpus * seconds,
        wait_s=max(attempt.started_at - ready_at, 0),
        cost=site.settings.price * billed.cpus * seconds / HOUR,
    )


def idle_usage(site: Site, shape: Shape, worker_s: float, now: float) -> Usage:
    core_s = shape.resources.cpus * worker_s
    return Usage(
        hour=int(now // HOUR),
        owner=shape.owner,
        project=shape.needs.project or "",
        site=site.settings.title,
        runs=0,
        core_s=core_s,
        gpu_s=(shape.resources.gpus_per_node or 0) * worker_s,
        wait_s=0,
        cost=site.settings.price * core_s / HOUR,
    )


def _run_s(attempt: Attempt, started_at: float, limit_s: float | None, now: float) -> float:
    if attempt.record and attempt.record.walltime_s is not None:
        return max(attempt.record.walltime_s, 0)
    seen = max((attempt.ended_at or now) - started_at, 0)
    return min(seen, limit_s or seen)
