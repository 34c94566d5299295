"""Keep one user's requests from crowding out the others'."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from broker.config.tables import Service
from broker.model.errors import UnavailableError

BURST_S = 10  # This many seconds' worth of requests may come at once.


class RateLimiter:
    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        self._paid_until: dict[str, float] = {}

    @contextmanager
    def admitting(self, user: str, service: Service) -> Iterator[None]:
        now = time.monotonic()
        paid_until = max(self._paid_until.get(user, now), now) + 1 / service.max_rate
        if paid_until > now + BURST_S:
            raise UnavailableError(
                f"you send more than {service.max_rate} requests a second (`max_rate`); slow down, "
                "or submit an array"
            )
        self._paid_until[user] = paid_until
        if self._open[user] >= service.max_open:
            raise UnavailableError(
                f"you have {service.max_open} requests open (`max_open`); wait for many jobs in one command"
            )
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1
