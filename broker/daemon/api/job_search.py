"""Find the jobs of a selection and make their views, in short steps between which other work goes first."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from broker.daemon.context import Daemon
from broker.daemon.views.names import JobNames
from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Submission
from broker.model.selection import EVERY_USER, Selection
from broker.model.views import JobView
from broker.store import queries
from broker.store import selection as stored

T = TypeVar("T")

# Each step takes a few milliseconds, which is as long as another request has to wait for it.
SUBMISSIONS_PER_STEP, JOBS_PER_STEP, NAMES_PER_STEP, NUMBERS_PER_STEP = 100, 200, 500, 2000


class Match(NamedTuple):
    submission: Submission
    indices: Indices
    is_split: bool  # Ids, names, labels or causes have picked single jobs out of an array.


class JobSearch:
    def __init__(
        self,
        daemon: Daemon,
        caller: Caller,
        selection: Selection,
        *,
        limit: int | None = None,
        before: int | None = None,
    ) -> None:
        for name in set(selection.site) - daemon.loop.queries.site_settings().keys():
            raise NotFoundError(f"there is no site {name!r}; `broker sites` lists them")
        if set(selection.user) - {caller.name}:
            caller.check_admin("select other users' jobs")
        self._store, self._viewer = daemon.store, daemon.viewer
        self._caller, self._selection = caller, selection
        self._limit, self._before = limit, before
        chosen = () if EVERY_USER in selection.user else selection.user
        self._owners = (caller.scope,) if caller.scope else chosen
        self._compared: dict[tuple[int, Indices], Indices] = {}  # A limit makes the search pass twice.

    async def matches(self) -> AsyncIterator[list[Match]]:
        """Yield the submissions that have selected jobs, oldest first."""
        named: dict[int, Indices] = {}
        if self._selection.id:
            ids = await self._store.read(queries.resolve, self._selection.id, self._caller)
            numbers, named = sorted({each.number for each in ids}), _members_named(ids)
        elif self._limit:
            numbers = await self._newest(self._limit)
        else:
            async for part in self._candidates(newest_first=False):
                yield await self._matches_among(part, named)
            return
        for part in batched(numbers, SUBMISSIONS_PER_STEP):
            yield await self._matches_among(part, named)

    async def views(self, *, fold: bool) -> AsyncIterator[list[JobView]]:
        """Yield the views in the order of their ids. Later views may show a later moment."""
        async for matches in self.matches():
            for rows in batched(_rows(matches, fold), JOBS_PER_STEP):
                yield await self._views_of(rows)
                await self._store.give_way()

    async def _candidates(self, *, newest_first: bool) -> AsyncIterator[list[int]]:
        wanted = await self._store.read(stored.conditions, self._selection, self._owners, self._before)
        last, size = None, min(self._limit or NUMBERS_PER_STEP, NUMBERS_PER_STEP)
        while True:
            numbers = await self._store.read(
                stored.next_numbers, wanted, last, size, newest_first=newest_first
            )
            for part in batched(numbers, SUBMISSIONS_PER_STEP):
                yield part
            if len(numbers) < size:
                return
            last, size = numbers[-1], NUMBERS_PER_STEP

    async def _newest(self, limit: int) -> list[int]:
        found: list[int] = []
        async for part in self._candidates(newest_first=True):
            found += [each.submission.number for each in await self._matches_among(part, {})]
            if len(found) >= limit:
                break
        return sorted(found[:limit])

    async def _matches_among(self, numbers: Sequence[int], named: dict[int, Indices]) -> list[Match]:
        await self._store.give_way()
        matches = []
        for submission, indices in await self._store.read(stored.members, numbers, self._selection):
            if self._owners and submission.owner not in self._owners:
                continue
            members = named.get(submission.number)
            described = await self._described(submission, members & indices if members else indices)
            unsplit = submission.indices if self._selection.cause else indices
            if described:
                matches.append(Match(submission, described, bool(members) or described != unsplit))
        return matches

    async def _described(self, submission: Submission, indices: Indices) -> Indices:
        """Keep the jobs that have a selected name and labels."""
        selection = self._selection
        if not (selection.name or selection.label):
            return indices
        names = JobNames(submission.spec)
        # An array's name as `ps` shows it, with its placeholders, selects all of its jobs.
        by_name = bool(selection.name) and names.name_varies and names.title not in selection.name
        by_labels = bool(selection.label) and names.labels_vary
        if not (by_name or selection.takes_name(names.title)):
            return Indices()
        if not (by_labels or selection.takes_labels(names.common_labels)):
            return Indices()
        if not (by_name or by_labels):
            return indices
        if (key := (submission.number, indices)) in self._compared:
            return self._compared[key]
        runs: list[tuple[int, int]] = []
        for part in batched(indices, NAMES_PER_STEP):
            jobs: Iterable[JobId] = map(submission.job_id, part)
            if by_name:
                jobs = (job for job in jobs if selection.takes_name(names.name(job)))
            if by_labels:
                jobs = (job for job in jobs if selection.takes_labels(names.labels(job)))
            runs += Indices.of(job.member or 0 for job in jobs).runs
            await self._store.give_way()
        return self._compared.setdefault(key, Indices() | Indices(tuple(runs)))

    async def _views_of(self, rows: list[tuple[Submission, int | None]]) -> list[JobView]:
        folded = [submission.number for submission, index in rows if index is None]
        placed: dict[int, list[int]] = {}
        for submission, index in rows:
            if index is not None and not any(index in each for each in submission.unplaced.values()):
                placed.setdefault(submission.number, []).append(index)
        summaries = await self._store.read(stored.summaries, folded) if folded else {}
        records = await self._store.read(stored.records, placed) if placed else {}
        viewer, states, views = self._viewer, self._selection.states, []
        for submission, index in rows:
            if index is None:
                views += (
                    [viewer.folded(summaries[submission.number])] if submission.number in summaries else []
                )
                continue
            view = viewer.member(
                submission, index, records.get(submission.job_id(index)) if records else None
            )
            if view and view.state in states:
                views.append(view)
        return views


def _members_named(ids: Sequence[JobId]) -> dict[int, Indices]:
    """Return the indices that were named in each array, unless the whole array was named too."""
    members: dict[int, list[int]] = {}
    whole = {number for number, member in ids if member is None}
    for number, member in ids:
        if member is not None and number not in whole:
            members.setdefault(number, []).append(member)
    return {number: Indices.of(its) for number, its in members.items()}


def _rows(matches: Iterable[Match], fold: bool) -> Iterator[tuple[Submission, int | None]]:
    """An array that takes one row has no index."""
    for submission, indices, is_split in matches:
        if fold and submission.spec.array and not is_split:
            yield submission, None
        else:
            yield from ((submission, index) for index in indices)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
