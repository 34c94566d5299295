"""Work that a site is owed. It is derived from the records, so a restart finds all of it again."""

import math
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

MAX_BACKOFF_S = 60


def backoff(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 20), MAX_BACKOFF_S)


class WorkQueue(Generic[Key]):
    """Each key is due, under way, or put off after a failure."""

    def __init__(self) -> None:
        self._due_at: dict[Key, float] = {}
        self._under_way: dict[Key, float] = {}  # since when
        self._failures: dict[Key, int] = {}

    def __bool__(self) -> bool:
        return bool(self._due_at or self._under_way)

    def keep(self, key: Key, owed: bool) -> None:
        if not owed:
            self._due_at.pop(key, None)
            self._under_way.pop(key, None)
            self._failures.pop(key, None)
        elif key not in self._under_way:
            self._due_at.setdefault(key, 0)

    def take(self, now: float, *, most: int = 1000, overtake_after: float = math.inf) -> list[Key]:
        """The next batch. It waits for the one under way, since that is what makes batches large."""
        if not self._due_at or any(now - since < overtake_after for since in self._under_way.values()):
            return []
        due = [key for key, at in self._due_at.items() if at <= now]
        # One that keeps failing goes alone, so that it cannot keep others from succeeding.
        batch = [key for key in due if self.failures(key) < 3][:most] or due[:1]
        for key in batch:
            del self._due_at[key]
            self._under_way[key] = now
        return batch

    def answered(self, key: Key) -> None:
        """The key is due again if it is still owed."""
        if self._under_way.pop(key, None) is not None:
            self._due_at[key] = 0

    def failed(self, keys: Iterable[Key], now: float) -> None:
        for key in keys:
            if self._under_way.pop(key, None) is not None:
                self._failures[key] = self.failures(key) + 1
                self._due_at[key] = now + backoff(self._failures[key])

    def asked_at(self, key: Key) -> float | None:
        """None unless it is under way."""
        return self._under_way.get(key)

    def hasten(self) -> None:
        self._due_at = dict.fromkeys(self._due_at, 0)

    def failures(self, key: Key) -> int:
        return self._failures.get(key, 0)
