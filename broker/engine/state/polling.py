"""When a site was last polled, and what the polls have seen of each attempt."""

import math
from collections import defaultdict
from dataclasses import dataclass

from broker.model.evidence import Place


@dataclass(slots=True)
class PollObservation:
    scheduler_reason: str = ""
    is_booting: bool = False
    at_limit: bool = False
    heartbeat: str = ""
    missing_since: float | None = None
    running_since: float | None = None  # The task has run since then without claiming its ticket.
    was_stuck: bool = False  # We cancel a stuck task, so the scheduler's next verdict is our own doing.
    incomplete_since: float | None = None  # The attempt's outputs have been incomplete since then.

    def note_unlisted(self, heartbeat: str, now: float) -> float:
        """Return since when the attempt has been missing. A new heartbeat shows that it still lives."""
        if self.missing_since is None or heartbeat != self.heartbeat:
            self.missing_since, self.heartbeat = now, heartbeat
        return self.missing_since


class Polling:
    def __init__(self) -> None:
        self.observations: defaultdict[Place, PollObservation] = defaultdict(PollObservation)
        self.sent_at = -math.inf
        self.listed_at = -math.inf  # when the last answered poll was sent
        self.problem: str | None = None
        self._is_under_way = False

    def is_due(self, now: float, period_s: float) -> bool:
        return not self._is_under_way and now >= self.sent_at + period_s

    def sent(self, now: float) -> None:
        self._is_under_way, self.sent_at = True, now

    def answered(self) -> None:
        self._is_under_way, self.problem, self.listed_at = False, None, self.sent_at

    def failed(self, reason: str) -> None:
        self._is_under_way, self.problem = False, reason
