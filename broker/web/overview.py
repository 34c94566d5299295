"""Gather everything that the page shows, in a bounded number of calls to the daemon."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from broker.client import AsyncClient
from broker.model.states import State
from broker.model.views import JobView, SiteView

MAX_ROWS = 2000  # This limits the list of unfinished submissions, and that of all.
MAX_MEMBERS = 5000  # This many jobs of arrays are drawn one by one, newest array first.
MAX_WHY_CALLS = 30  # This many rows get a call of their own to find out why they wait.


class Span(NamedTuple):
    state: State
    start: float
    end: float | None  # A span that is still going on has None.


Timeline = list[Span]


class Row(Struct):
    """A row shows a job or a whole array."""

    id: str
    name: str
    state: State
    place: str
    reason: str | None
    counts: dict[State, int] | None
    submitted_at: float
    ended_at: float | None
    timelines: list[Timeline]


class Overview(Struct):
    now: float
    problem: str | None
    sites: list[SiteView]
    rows: list[Row]  # The newest row comes first.
    is_cut: bool  # There may be older jobs than those in `rows`.


class OverviewBuilder:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._drawn: dict[str, tuple[JobView, list[Timeline]]] = {}

    async def overview(self) -> Overview:
        client = self._client
        recent = await client.jobs(all=True, fold=True, limit=MAX_ROWS)
        is_cut = len(recent) == MAX_ROWS
        unfinished = await client.jobs(fold=True, limit=MAX_ROWS) if is_cut else []
        jobs = sorted({job.id: job for job in recent + unfinished}.values(), key=lambda job: -int(job.id))
        await self._draw_arrays(jobs)
        unclear = [job for job in jobs if _hides_a_wait(job)][:MAX_WHY_CALLS]
        reasons = {job.id: await self._reason(job) for job in unclear}
        rows = [self._row(job, reasons.get(job.id, job.reason)) for job in jobs]
        return Overview(time.time(), (await client.status()).problem, await client.sites(), rows, is_cut)

    async def _draw_arrays(self, jobs: list[JobView]) -> None:
        """Fetch the jobs of arrays that have reached a site. An array that has ended is fetched only once."""
        drawn, room = {}, MAX_MEMBERS
        for job in jobs:
            if job.counts and job.site and (size := sum(job.counts.values())) <= room:
                room -= size
                if job.state.is_final and (known := self._drawn.get(job.id)) and known[0] == job:
                    drawn[job.id] = known
                else:
                    drawn[job.id] = job, [timeline(member) for member in await self._client.jobs(job.id)]
        self._drawn = drawn

    async def _reason(self, job: JobView) -> str | None:
        why = await self._client.why(job.id)
        scheduler = why.scheduler_reason and f"the scheduler says: {why.scheduler_reason}"
        return "; ".join(filter(None, (why.reason, scheduler))) or None

    def _row(self, job: JobView, reason: str | None) -> Row:
        return Row(
            id=job.id,
            name=job.name,
            state=job.state,
            place="/".join(filter(None, (job.site, job.queue))).replace(",", ", "),
            reason=reason,
            counts=job.counts,
            submitted_at=job.submitted_at.timestamp(),
            ended_at=job.ended_at.timestamp() if job.ended_at else None,
            timelines=self._drawn[job.id][1] if job.id in self._drawn else [timeline(job)],
        )


def _hides_a_wait(job: JobView) -> bool:
    """A listing gives neither the scheduler's reason, nor why the rest of a running array waits."""
    states = job.counts or [job.state]
    return State.QUEUED in states or (State.WAITING in states and job.state is not State.WAITING)


def timeline(job: JobView) -> Timeline:
    changes = [(state, round(moment.timestamp(), 2)) for state, moment in _changes(job) if moment]
    last_end = round(job.ended_at.timestamp(), 2) if job.ended_at else None
    ends = [*(start for _, start in changes[1:]), last_end]
    return [Span(state, start, end) for (state, start), end in zip(changes, ends, strict=True)]


def _changes(job: JobView) -> Iterator[tuple[State, datetime | None]]:
    """A run is coloured by its outcome, and a run that had to be repeated counts as failed."""
    outcome = job.state if job.state.is_final or job.state is State.SUSPENDED else State.RUNNING
    yield State.WAITING, job.submitted_at
    for attempt in job.attempts:
        counts = attempt is job.attempts[-1] and job.site is not None
        yield State.QUEUED, attempt.placed_at
        yield outcome if counts else State.FAILED, attempt.started_at
        if not counts:
            yield State.WAITING, attempt.ended_at
    if job.counts:
        yield outcome, job.started_at
