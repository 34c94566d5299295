"""Decides when to reconnect: soon after a failure, but within the site's limit of connections per hour."""

import random
from collections import deque

_HOUR_S = 3600
_FIRST_DELAY_S = 0.25
_LONGEST_DELAY_S = 60


class ReconnectPolicy:
    """Half of an hour's connections may come in a burst. The rest are spread out, so some always remain."""

    def __init__(self, per_hour: int, hosts: int) -> None:
        self._per_hour = per_hour
        self._hosts = hosts
        self._tries: deque[float] = deque()
        self._failed_rounds = 0

    def note_try(self, now: float) -> None:
        self._tries.append(now)

    def note_round(self, *, connected: bool) -> None:
        """Record the result of one round, in which each host is tried once."""
        self._failed_rounds = 0 if connected else self._failed_rounds + 1

    def allows(self, now: float) -> bool:
        while self._tries and self._tries[0] <= now - _HOUR_S:
            self._tries.popleft()
        return len(self._tries) < self._per_hour

    def back_off(self) -> float:
        if not self._failed_rounds:
            return 0
        doubled = _FIRST_DELAY_S * 2.0 ** min(self._failed_rounds - 1, 16)
        return min(doubled, _LONGEST_DELAY_S) * random.uniform(0.5, 1)

    def budget_delay(self, now: float) -> float:
        if not self.allows(now):
            return self._tries[-self._per_hour] + _HOUR_S - now
        if len(self._tries) <= self._per_hour / 2:
            return 0
        spacing = min(_HOUR_S, 2 * _HOUR_S * self._hosts / self._per_hour)
        return max(0, self._tries[-1] + spacing - now)
