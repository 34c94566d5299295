"""Recent waits, run times and transfer times. They only refine estimates, so a restart may forget them."""

from collections.abc import Hashable

from broker.model.resources import Shape
from broker.model.units import MIB

# Nobody tells us how long the jobs ahead will run. One figure for all sites still orders them rightly.
TYPICAL_RUN_S = 1800
WEIGHT_OF_LATEST = 0.3
MOST_KEYS = 10_000
TYPICAL_BYTES_PER_S = 20e6  # This holds for a site until a transfer to it has been measured.
LEAST_MEASURED = 8 * MIB  # A smaller transfer shows the site's latency, and not its rate.


def rate_after(rate: float | None, size: int, seconds: float) -> float:
    """Average the time that a byte takes, so that one fast transfer does not hide several slow ones."""
    latest = max(seconds, 0.001) / size
    return 1 / (1 / rate + WEIGHT_OF_LATEST * (latest - 1 / rate) if rate else latest)


class Averages(dict[Hashable, float]):
    """Moving averages by key. When there are too many, the least recently updated is dropped."""

    def add(self, key: Hashable, value: float) -> None:
        old = self.pop(key, value)
        self[key] = old + WEIGHT_OF_LATEST * (max(value, 0) - old)
        if len(self) > MOST_KEYS:
            del self[next(iter(self))]


class History:
    def __init__(self) -> None:
        self._waits, self._runs, self._transfers = Averages(), Averages(), Averages()

    def note_transfer(self, shape: Shape, site: str, seconds: float) -> None:
        self._transfers.add((shape, site), seconds)

    def note_wait(self, site: str, queue: str, cpus: int, seconds: float, *, started: bool) -> None:
        """A job that left unstarted shows only that the wait is longer than that."""
        if started or seconds > (self.wait_s(site, queue, cpus) or 0):
            self._waits.add((site, queue, cpus.bit_length()), seconds)

    def note_run(self, shape: Shape, seconds: float, speed: float) -> None:
        self._runs.add(shape, seconds * speed)

    def transfer_s(self, shape: Shape, site: str) -> float:
        return self._transfers.get((shape, site), 0)

    def wait_s(self, site: str, queue: str, cpus: int) -> float | None:
        return self._waits.get((site, queue, cpus.bit_length()))

    def run_s(self, shape: Shape) -> float:
        limit = shape.resources.walltime_s
        return self._runs.get(shape, limit / 2 if limit else TYPICAL_RUN_S)
