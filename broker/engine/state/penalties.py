"""What a site's recent failures and refusals keep us from sending there. A restart forgets all of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from broker.engine.state.work_queue import backoff
from broker.model.resources import Shape
from broker.model.sites import SiteSettings

MAX_STRIKES = 3
AVOID_S = 600
WHOLE_SITE = ""  # This takes the place of a host's name.

# A queue, and which of its jobs a limit holds for: all, those of one account and QOS, or those of one shape.
LimitKey = tuple[str, tuple[str | None, str | None] | Shape | None]


def limit_keys(site: SiteSettings, queue: str, shape: Shape) -> tuple[LimitKey, LimitKey, LimitKey]:
    submitted = site.for_job(queue, shape.needs)
    return (queue, None), (queue, (submitted.account, submitted.qos)), (queue, shape)


@dataclass
class Pause:
    until: float
    reason: str


@dataclass
class QueueLimit:
    """The most jobs that a per-user limit seems to let us have in a queue."""

    jobs: int
    until: float
    reason: str


@dataclass
class RefusalStreak:
    """How often a limit has refused a single job while the next listing showed no job of the account."""

    refusals: int = 0
    awaits_listing: bool = False
    until: float = 0


class Penalties:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.pause: Pause | None = None  # after a failed upload
        self.upload_failures = 0
        self.limits: dict[LimitKey, QueueLimit] = {}
        self.streaks: dict[LimitKey, RefusalStreak] = {}
        self.idle_since: float | None = None  # Jobs have waited at a per-user limit since then, and none ran.
        self.narrow_queues: set[str] = set()  # These refuse a pilot of several workers.
        self.strikes: Counter[str] = Counter()  # by host
        self.avoided: dict[str, Pause] = {}  # by host

    def limit_for(self, site: SiteSettings, queue: str, shape: Shape) -> QueueLimit | None:
        keys = limit_keys(site, queue, shape) if self.limits else ()
        return min(filter(None, map(self.limits.get, keys)), key=lambda each: each.jobs, default=None)

    def add_upload_failure(self, reason: str, now: float) -> None:
        self.upload_failures += 1
        self.pause = Pause(now + backoff(self.upload_failures + 2), reason)

    def add_strike(self, host: str, reason: str, now: float) -> None:
        """Count a failure that was not the user's. Several in a row keep new jobs away for a while."""
        self.strikes[host] += 1
        if self.strikes[host] >= MAX_STRIKES:
            self.avoided[host] = Pause(now + AVOID_S, f"jobs keep failing there ({reason})")
        self._on_change()

    def clear_strikes(self, host: str) -> None:
        self.strikes.pop(host, None)
        self.avoided.pop(host, None)
        self._on_change()

    def lift_all(self) -> None:
        self.pause = None
        for each in (self.limits, self.streaks, self.strikes, self.avoided):
            each.clear()

    def expire(self, now: float, poll_s: float, most_jobs: int) -> None:
        """Lift what has run its time. A limit doubles with each poll, until it is above `most_jobs`."""
        self._on_change()
        if self.pause and self.pause.until <= now:
            self.pause = None
        for key, limit in [each for each in self.limits.items() if each[1].until <= now]:
            limit.jobs, limit.until = 2 * limit.jobs + 1, now + poll_s
            if limit.jobs > most_jobs:
                del self.limits[key]
        for host in [host for host, pause in self.avoided.items() if pause.until <= now]:
            del self.avoided[host]
