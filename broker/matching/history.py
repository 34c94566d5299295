"""Recent waits, run times and transfer times. The waits and the run times are stored."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from msgspec.json import encode

from broker.model.records import Timing
from broker.model.resources import Shape
from broker.model.units import MIB

# Nobody tells us how long the jobs ahead will run. One figure for all sites still orders them rightly.
TYPICAL_RUN_S = 1800
WEIGHT_OF_LATEST = 0.3
MOST_KEYS = 10_000
STARTS_KEPT = 60  # for each site and size of job
PROMPT_S = 10  # A job that starts within this time has not really waited.
SAVE_PERIOD_S = 10  # A busy daemon would otherwise rewrite the same rows in every commit.
TYPICAL_BYTES_PER_S = 20e6  # This holds for a site until a transfer to it has been measured.
LEAST_MEASURED = 8 * MIB  # A smaller transfer shows the site's latency, and not its rate.


def rate_after(rate: float | None, size: int, seconds: float) -> float:
    """Average the time that a byte takes, so that one fast transfer does not hide several slow ones."""
    latest = max(seconds, 0.001) / size
    return 1 / (1 / rate + WEIGHT_OF_LATEST * (latest - 1 / rate) if rate else latest)


def _averaged(old: float | None, latest: float) -> float:
    latest = max(latest, 0)
    return latest if old is None else old + WEIGHT_OF_LATEST * (latest - old)


class History:
    """When it has too many keys, it drops the one that it updated least recently."""

    def __init__(self, stored: Iterable[Timing] = ()) -> None:
        self._timings = {each.key: each for each in sorted(stored, key=lambda each: each.serial)}
        self._serial = max((each.serial for each in self._timings.values()), default=0)
        self._unsaved: dict[str, Timing | None] = {}
        self._saved_at = 0.0
        self._transfers: dict[tuple[Shape, str], float] = {}

    def to_save(self, now: float) -> dict[str, Timing | None]:
        """Return the records that have changed, unless others were returned a moment ago."""
        if not self._unsaved or abs(now - self._saved_at) < SAVE_PERIOD_S:
            return {}
        unsaved, self._unsaved, self._saved_at = self._unsaved, {}, now
        return unsaved

    def note_transfer(self, shape: Shape, site: str, seconds: float) -> None:
        self._transfers[shape, site] = _averaged(self._transfers.pop((shape, site), None), seconds)
        if len(self._transfers) > MOST_KEYS:
            del self._transfers[next(iter(self._transfers))]

    def note_wait(self, site: str, queue: str, cpus: int, seconds: float, *, started: bool) -> None:
        """A job that left unstarted shows only that the wait is longer than that."""
        old = self.wait_s(site, queue, cpus)
        if started or seconds > (old or 0):
            self._put(_wait_key(site, queue, cpus), (_averaged(old, seconds),))

    def note_start(self, site: str, cpus: int, seconds: float) -> None:
        """Note how long after it was sent to this site a job started, there or anywhere else."""
        if seconds >= PROMPT_S:
            key = _starts_key(site, cpus)
            self._put(key, (*self._seconds(key)[1 - STARTS_KEPT :], round(seconds)))

    def note_run(self, shape: Shape, seconds: float, speed: float) -> None:
        key = _run_key(shape)
        self._put(key, (_averaged(self._average(key), seconds * speed),))

    def transfer_s(self, shape: Shape, site: str) -> float:
        return self._transfers.get((shape, site), 0)

    def wait_s(self, site: str, queue: str, cpus: int) -> float | None:
        return self._average(_wait_key(site, queue, cpus))

    def starts(self, site: str, cpus: int) -> tuple[float, ...]:
        """Return the recent waits of the jobs of about this size that did not start promptly."""
        return self._seconds(_starts_key(site, cpus))

    def knows_run(self, shape: Shape) -> bool:
        return _run_key(shape) in self._timings

    def run_s(self, shape: Shape) -> float:
        limit, learnt = shape.resources.walltime_s, self._average(_run_key(shape))
        return learnt if learnt is not None else limit / 2 if limit else TYPICAL_RUN_S

    def _seconds(self, key: str) -> tuple[float, ...]:
        return timing.seconds if (timing := self._timings.get(key)) else ()

    def _average(self, key: str) -> float | None:
        return timing.seconds[0] if (timing := self._timings.get(key)) else None

    def _put(self, key: str, seconds: tuple[float, ...]) -> None:
        self._serial += 1
        self._timings.pop(key, None)
        self._timings[key] = self._unsaved[key] = Timing(key, self._serial, seconds)
        if len(self._timings) > MOST_KEYS:
            del self._timings[oldest := next(iter(self._timings))]
            self._unsaved[oldest] = None


def _wait_key(site: str, queue: str, cpus: int) -> str:
    return f"wait {cpus.bit_length()} {site} {queue}"


def _starts_key(site: str, cpus: int) -> str:
    """Jobs count as alike up to a factor of 8 in CPUs, because a range needs many of them."""
    return f"starts {(cpus.bit_length() + 1) // 3} {site}"


@lru_cache(maxsize=MOST_KEYS)
def _run_key(shape: Shape) -> str:
    """The key is a digest, so that no text of a job outlasts the job in the store."""
    return "run " + hashlib.blake2b(encode(shape, order="deterministic"), digest_size=12).hexdigest()
