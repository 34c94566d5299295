"""Tells each user's snapshot store which snapshots the jobs still need, so that it can free the rest."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from broker.config.tables import FileSettings
from broker.model.errors import BrokerError
from broker.model.records import Submission
from broker.model.states import State
from broker.staging import user_tasks
from broker.staging.executor import UserExecutor
from broker.staging.snapshot.copying import CopyLimits
from broker.staging.store.snapshots import Ended, Review

log = logging.getLogger(__name__)

PRUNE_S = 3600
_NO_JOB = -1


class SnapshotLease(NamedTuple):
    """One submit or retry in progress. It lists its manifests, so that they are freed if it is refused."""

    limits: CopyLimits
    manifests: list[str | None]


class SnapshotCollector:
    """`live` returns the unfinished submissions."""

    def __init__(
        self,
        executor_of: Callable[[str], UserExecutor],
        live: Callable[[], Iterable[Submission]],
        settings: Callable[[], FileSettings],
    ) -> None:
        self._executor_of, self._live, self._settings = executor_of, live, settings
        self._leases: Counter[float] = Counter()
        self._ended: defaultdict[str, list[Ended]] = defaultdict(list)  # Each owner here is due a review.
        self._pruned_at: dict[str, float] = {}
        self._reviewing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextmanager
    def lease(self, owner: str) -> Iterator[SnapshotLease]:
        """No snapshot that is taken in this block is freed before it ends."""
        began = time.monotonic()
        lease = SnapshotLease(CopyLimits(self._settings().snapshots, began), [])
        self._leases[began] += 1
        self.note_user(owner)
        try:
            yield lease
        except BaseException:
            self.note_replaced(owner, _NO_JOB, list(filter(None, lease.manifests)))
            raise
        finally:
            self._leases -= Counter([began])

    def note_user(self, owner: str) -> None:
        if owner not in self._pruned_at:
            self._ended.setdefault(owner, [])

    def note_replaced(self, owner: str, number: int, manifests: list[str]) -> None:
        """Note that this submission no longer needs these manifests."""
        if manifests:
            self._ended[owner].append(Ended(number, manifests, "retried"))

    def note_committed(self, submissions: Iterable[Submission]) -> None:
        for each in submissions:
            if each.manifests and not each.is_live:
                names, is_done = [name for name, _ in each.manifests], set(each.counts) == {State.DONE}
                self._ended[each.owner].append(Ended(each.number, names, "done" if is_done else "failed"))

    def due(self) -> list[str]:
        """Return the users whose stores have something to free."""
        period = min(PRUNE_S, max(self._settings().keep_failed / 10, 1))
        stale = {owner for owner, at in self._pruned_at.items() if time.monotonic() >= at + period}
        return [owner for owner in stale | self._ended.keys() if not self._reviewing[owner].locked()]

    async def review(self, owner: str) -> None:
        async with self._reviewing[owner]:
            ended, now, keep_s = self._ended.pop(owner, []), time.monotonic(), self._settings().keep_failed
            own = (each for each in self._live() if each.manifests and each.owner == owner)
            live = {name for each in own for name, _ in each.manifests}
            prunes = now >= self._pruned_at.get(owner, -math.inf) + min(PRUNE_S, keep_s / 10)
            if prunes:
                self._pruned_at[owner] = now
            oldest_lease = min(self._leases, default=now)
            try:
                review = Review(live, ended, oldest_lease, keep_s)
                if await self._executor_of(owner).run(user_tasks.review_snapshots, review, prunes):
                    self._ended.setdefault(owner, [])
            except BrokerError as error:  # The next review keeps them as long as a failed job's.
                log.warning("the snapshots of %s stay for now: %s", owner, error)
            except Exception:  # A fault in one user's store must not stop the other reviews.
                log.exception("an unexpected fault in the snapshots of %s", owner)
