"""What the daemon caches of DRMAA sessions. The store has the facts, so a restart loses nothing."""

import asyncio
import time
from functools import lru_cache

from broker.daemon.notifier import ChangeNotifier
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.store import drmaa
from broker.store.store import Store

_SESSIONS_KEPT, _CLOSED_KEPT = 256, 10_000
_BURST_GAP_S = 0.1


class UnreapedJobs:
    """This caches a session's unreaped jobs, so that a wait for any of them need not read them all."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._seq: int | None = None
        self._unfinished: set[int] = set()
        self._ended: dict[int, tuple[Indices, bool]] = {}  # The flag marks an array.
        self._lock = asyncio.Lock()

    async def next_ended(self, store: Store) -> JobId | None:
        """Return a job that had ended when last seen. The same job is returned until it is dropped."""
        async with self._lock:
            if not self._ended:
                self._seq, changed = await store.read(drmaa.unreaped_since, self._session, self._seq)
                for each in changed:
                    (self._unfinished.add if each.is_live else self._unfinished.discard)(each.number)
                    if each.ended:
                        self._ended[each.number] = each.ended, each.is_array
        for number, (indices, is_array) in self._ended.items():
            return JobId(number, indices.runs[0][0] if is_array else None)
        return None

    async def reset(self) -> None:
        """Empty the cache after many jobs were reaped at once, to avoid discovering that job by job."""
        async with self._lock:
            self._seq, self._ended = None, {}

    def drop(self, job: JobId) -> None:
        if entry := self._ended.get(job.number):
            self._ended[job.number] = entry[0] - Indices.of([job.member or 0]), entry[1]
            if not self._ended[job.number][0]:
                del self._ended[job.number]

    @property
    def has_unfinished(self) -> bool:
        return bool(self._unfinished)


class Sessions:
    """A handle stands for one opening of a session, by one process."""

    def __init__(self, notifier: ChangeNotifier) -> None:
        self.unreaped = lru_cache(_SESSIONS_KEPT)(UnreapedJobs)
        self._notifier = notifier
        self._closed: dict[str, None] = {}
        self._submitted_at: float | None = None

    def note_submit(self) -> bool:
        """Tell whether this submit is part of a burst: it closely follows another, with no wait between."""
        last, self._submitted_at = self._submitted_at, time.monotonic()
        return last is not None and self._submitted_at - last < _BURST_GAP_S

    def note_wait(self) -> None:
        self._submitted_at = None

    def is_closed(self, handle: str) -> bool:
        return handle in self._closed

    def close(self, handle: str) -> None:
        self._closed[handle] = None
        if len(self._closed) > _CLOSED_KEPT:
            del self._closed[next(iter(self._closed))]
        self._notifier.wake(handle)
