"""The actions that are pending at a site. They follow from the records, so a restart finds them again."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from broker.model.evidence import Place
from broker.model.records import Gate, Job

Key = TypeVar("Key", bound=Hashable)

MAX_BACKOFF_S = 60


def backoff(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 20), MAX_BACKOFF_S)


class WorkQueue(Generic[Key]):
    """The keys that need one kind of action. Each is due, under way, or delayed after a failure."""

    def __init__(self) -> None:
        self._due_at: dict[Key, float] = {}
        self._under_way: dict[Key, float] = {}  # with the time at which each was sent
        self._failures: dict[Key, int] = {}

    def __bool__(self) -> bool:
        return bool(self._due_at or self._under_way)

    def keys(self) -> set[Key]:
        return {*self._due_at, *self._under_way}

    def set_pending(self, key: Key, is_pending: bool) -> None:
        if not is_pending:
            self._due_at.pop(key, None)
            self._under_way.pop(key, None)
            self._failures.pop(key, None)
        elif key not in self._under_way:
            self._due_at.setdefault(key, 0)

    def take(self, now: float, *, most: int = 1000, overtake_after: float = math.inf) -> list[Key]:
        """Return the next batch. It waits for the batch under way, because waiting makes batches large."""
        if not self._due_at or any(now - since < overtake_after for since in self._under_way.values()):
            return []
        due = [key for key, at in self._due_at.items() if at <= now]
        # A key that keeps failing goes alone, so that it cannot keep others from succeeding.
        batch = [key for key in due if self.failures(key) < 3][:most] or due[:1]
        for key in batch:
            del self._due_at[key]
            self._under_way[key] = now
        return batch

    def answered(self, key: Key) -> None:
        """Make the key due again, unless it has ceased to be pending."""
        if self._under_way.pop(key, None) is not None:
            self._due_at[key] = 0

    def failed(self, keys: Iterable[Key], now: float) -> None:
        for key in keys:
            if self._under_way.pop(key, None) is not None:
                self._failures[key] = self.failures(key) + 1
                self._due_at[key] = now + backoff(self._failures[key])

    def asked_at(self, key: Key) -> float | None:
        """Return when the key's action was sent, or None unless it is under way."""
        return self._under_way.get(key)

    def retry_now(self) -> None:
        self._due_at = dict.fromkeys(self._due_at, 0)

    def failures(self, key: Key) -> int:
        return self._failures.get(key, 0)


class AllocationWork(NamedTuple):
    submit: bool
    cancel: bool
    sweep: bool


class SiteWork:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self.submits: WorkQueue[str] = WorkQueue()
        self.cancels: WorkQueue[str] = WorkQueue()
        self.sweeps: WorkQueue[str] = WorkQueue()
        self.recalls: WorkQueue[Place] = WorkQueue()
        self.choices: WorkQueue[Place] = WorkQueue()
        self.marks: WorkQueue[Place] = WorkQueue()
        self.collects: WorkQueue[Place] = WorkQueue()
        self.cancel_problems: dict[str, str] = {}  # by token
        self.finished_places: list[Place] = []  # Their directories go with the next sweep.
        self.swept_at = 0.0

    def queues(self) -> tuple[WorkQueue[Any], ...]:
        return self.submits, self.cancels, self.sweeps, self.recalls, self.choices, self.marks, self.collects

    def update_job(self, job: Job) -> None:
        self._on_change()
        attempt = job.attempt
        started, over = attempt.started_at is not None, bool(attempt.ending or attempt.record)
        self.recalls.set_pending(attempt.place, bool(attempt.recall_name) and not started and not over)
        self.choices.set_pending(attempt.place, attempt.gate is Gate.CHOSEN and not started)
        self.marks.set_pending(
            attempt.place, started and not over and job.wanted_marker is not attempt.marker
        )
        self.collects.set_pending(attempt.place, attempt.ending is not None)

    def remove_attempt(self, place: Place) -> None:
        for queue in (self.recalls, self.choices, self.marks, self.collects):
            queue.set_pending(place, False)
        self.finished_places.append(place)

    def update_allocation(self, token: str, work: AllocationWork) -> None:
        self._on_change()
        self.submits.set_pending(token, work.submit)
        self.cancels.set_pending(token, work.cancel)
        self.sweeps.set_pending(token, work.sweep)

    def remove_allocation(self, token: str) -> None:
        self.cancel_problems.pop(token, None)
        for queue in (self.submits, self.cancels, self.sweeps):
            queue.set_pending(token, False)
