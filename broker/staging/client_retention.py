"""Bounds what remote clients leave at the gateway. A result that nobody has fetched is never removed."""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from broker.config.tables import FileSettings
from broker.model.callers import Caller
from broker.model.errors import BrokerError
from broker.model.records import Submission
from broker.model.views import REMOTE_DIRECTORY, Holding
from broker.staging import client_files
from broker.staging.executor import UserExecutor

log = logging.getLogger(__name__)

MOST_FETCHED = 200
MEASURE_S = 60  # Measuring the unfetched results walks them all, so a burst of submits does it only once.
LEAST_UNUSED_S = 86400  # An upload without jobs may still be on its way for this long.


class Policy(NamedTuple):
    installation: str
    live: set[str]  # These uploads have unfinished jobs.
    dependent: set[str]  # These are the live uploads whose jobs wait for others.
    most_bytes: int
    keep_s: float
    measures: bool


class Uploads(NamedTuple):
    fetched: list[int]  # These are the sizes of the fetched uploads that no job needs, before the review.
    unfetched: list[tuple[int, str]]  # These are the sizes of the others, with the keys of their submits.


class UploadCollector:
    """`live` returns the unfinished submissions."""

    def __init__(
        self,
        installation: str,
        executor_of: Callable[[str], UserExecutor],
        live: Callable[[], Iterable[Submission]],
        settings: Callable[[], FileSettings],
    ) -> None:
        self._installation, self._executor_of = installation, executor_of
        self._live, self._settings = live, settings
        self._users: dict[str, Caller] = {}
        self._within_limit_at: dict[str, float] = {}

    async def review(self, caller: Caller, *, measures: bool = True, frees_all: bool = False) -> Uploads:
        self._users[caller.name] = caller
        live, dependent, settings = set[str](), set[str](), self._settings()
        for each in self._live():
            if each.owner == caller.name and (upload := client_files.upload_in(each.spec.directory)):
                live.add(upload[1])
                dependent.update([upload[1]] if each.spec.after else ())
        keep_s = 0 if frees_all else settings.keep_failed
        policy = Policy(self._installation, live, dependent, settings.snapshots, keep_s, measures)
        return await self._executor_of(caller.name).in_thread(review, caller.home, policy)

    async def excess(self, caller: Caller) -> list[tuple[int, str]]:
        """Return the unfetched uploads, the largest first, if together they are over the limit."""
        if time.monotonic() < self._within_limit_at.get(caller.name, -math.inf) + MEASURE_S:
            return []
        unfetched = (await self.review(caller)).unfetched
        if sum(size for size, _ in unfetched) > self._settings().unfetched:
            return sorted(unfetched, reverse=True)
        self._within_limit_at[caller.name] = time.monotonic()
        return []

    async def clean(self, caller: Caller, *, frees: bool) -> list[Holding]:
        fetched, unfetched = await self.review(caller, frees_all=frees)
        holdings = [
            Holding(None, "fetched-uploads", len(fetched), sum(fetched), removable=True),
            Holding(None, "unfetched-uploads", len(unfetched), sum(n for n, _ in unfetched), removable=False),
        ]
        return [each for each in holdings if each.count]

    async def review_all(self, always: Iterable[Caller]) -> None:
        """Review these users, and those who have had uploads since the daemon started."""
        self._users |= {each.name: each for each in always}
        for caller in list(self._users.values()):
            try:
                await self.review(caller)
            except BrokerError as error:
                log.warning("the uploads of %s stay for now: %s", caller.name, error)


def review(home: str, policy: Policy) -> Uploads:
    """Remove the fetched uploads that are too old or too many, and those that were never used."""
    shelf, found, fetched = Path(home, REMOTE_DIRECTORY), Uploads([], []), []
    # A job that waits for others may need any result that reached the client only after its own submit.
    needed_from = min(
        (_time_of(shelf / each / client_files.ORIGIN) for each in policy.dependent), default=math.inf
    )
    for place in (each for each in shelf.glob("?" * 32) if each.name not in policy.live):
        fetched_at = _time_of(place / client_files.FETCHED)
        if fetched_at or policy.measures:
            with client_files.using(str(place)), suppress(FileNotFoundError, ValueError):
                origin = json.loads((place / client_files.ORIGIN).read_bytes())
                if origin["installation"] != policy.installation:
                    continue
                if fetched_at and fetched_at < needed_from:
                    fetched.append((fetched_at, int((place / client_files.FETCHED).read_text()), place))
                elif not fetched_at and client_files.has_results(str(place)):
                    found.unfetched.append((client_files.size_of(str(place)), origin["key"]))
                elif not fetched_at and _time_of(place) < time.time() - max(policy.keep_s, LEAST_UNUSED_S):
                    client_files.remove(str(place), spares_results=True)
    room, kept = policy.most_bytes, 0
    for fetched_at, size, place in sorted(fetched, reverse=True):
        found.fetched.append(size)
        if size <= room and kept < MOST_FETCHED and fetched_at > time.time() - policy.keep_s:
            room, kept = room - size, kept + 1
        else:
            with client_files.using(str(place)):
                client_files.remove(str(place), spares_results=True)
                (place / client_files.FETCHED).unlink(missing_ok=True)  # A retry has left new results.
    return found


def _time_of(path: Path) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
