"""Turn stored job records into the views that clients get."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import overload

from broker.daemon.views.names import JobNames
from broker.engine.queries import Queries
from broker.model.ids import JobId
from broker.model.records import Attempt, Job, LogEntry, Submission
from broker.model.sites import site_name_of
from broker.model.spool import directory_name
from broker.model.states import LIMITS, Cause, State
from broker.model.views import AttemptView, JobView, Transition
from broker.store.queries import Found
from broker.store.rows import site_of
from broker.store.selection import Summary

# An array is in the first of these states that any of its jobs is in.
_PRECEDENCE = (
    *(State.RUNNING, State.STAGING_OUT, State.SUSPENDED, State.QUEUED, State.STAGING_IN),
    *(State.WAITING, State.HELD, State.FAILED, State.CANCELLED, State.DONE),
)


@overload
def to_datetime(seconds: float) -> datetime: ...
@overload
def to_datetime(seconds: float | None) -> datetime | None: ...
def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def transition(seq: int, entry: LogEntry) -> Transition:
    return Transition(
        seq=seq,
        time=to_datetime(entry.time),
        job=str(entry.job),
        indices=str(entry.indices) if entry.indices else None,
        state=entry.state,
        reason=entry.reason,
        site=entry.site and site_name_of(entry.site),
    )


class JobViewer:
    """The store says where a job stands. Why it waits changes too often to store, so the engine is asked."""

    def __init__(self, queries: Queries, installation: str) -> None:
        self._queries, self._installation = queries, installation
        self._latest_names: JobNames | None = None

    def each(self, found: Found, states: Collection[State] = tuple(State)) -> list[JobView]:
        """Return one view for every job, in the order of their indices."""
        views = {
            job.id.member or 0: self._placed(found.submission, job)
            for job in found.jobs
            if job.state in states
        }
        for state, indices in found.submission.unplaced.items():
            if state in states:
                wanted = (
                    indices if found.id.member is None else [found.id.member] * (found.id.member in indices)
                )
                views |= {index: self._unplaced(found.submission, index, state) for index in wanted}
        return [views[index] for index in sorted(views)]

    def member(self, submission: Submission, index: int, record: Job | None) -> JobView | None:
        """Return None for a job whose record retention has deleted."""
        if record:
            return self._placed(submission, record)
        for state, indices in submission.unplaced.items():
            if index in indices:
                return self._unplaced(submission, index, state)
        return None

    def one(self, found: Found) -> JobView:
        starts = (job.attempt.started_at for job in found.jobs if site_of(job))
        sites = set(filter(None, map(site_of, found.jobs)))
        return self.folded(Summary(found, sites, min(filter(None, starts), default=None)))

    def folded(self, summary: Summary) -> JobView:
        """Return one view for all that an id names."""
        found, submission = summary.found, summary.found.submission
        if found.id.member is not None or not submission.spec.array:
            return self.each(found)[0]
        state = next(state for state in _PRECEDENCE if state in submission.counts)
        example, names = next(self._examples(found, state)), self._names(submission)
        return JobView(
            id=str(submission.number),
            name=names.title,
            owner=submission.owner,
            state=state,
            reason=example.reason,
            cause=example.cause,
            exit_code=example.exit_code,
            site=",".join(sorted(summary.sites)) or None,
            submitted_at=to_datetime(submission.submitted_at),
            started_at=to_datetime(summary.started_at),
            ended_at=to_datetime(submission.ended_at),
            labels=names.common_labels,
            counts=submission.counts,
        )

    def _examples(self, found: Found, state: State) -> Iterator[JobView]:
        yield from (self._placed(found.submission, job) for job in found.jobs if job.state is state)
        yield from (
            self._unplaced(found.submission, index, state) for index in found.submission.unplaced[state]
        )

    def _base(self, submission: Submission, job_id: JobId, state: State) -> JobView:
        names = self._names(submission)
        return JobView(
            id=str(job_id),
            name=names.name(job_id),
            owner=submission.owner,
            state=state,
            submitted_at=to_datetime(submission.submitted_at),
            labels=names.labels(job_id),
        )

    def _names(self, submission: Submission) -> JobNames:
        if not self._latest_names or self._latest_names.spec is not submission.spec:
            self._latest_names = JobNames(submission.spec)
        return self._latest_names

    def _unplaced(self, submission: Submission, index: int, state: State) -> JobView:
        job_id = submission.job_id(index)
        view = self._base(submission, job_id, state)
        if ending := submission.endings.get(state):
            view.reason, view.cause = ending.reason, ending.cause
            view.ended_at = to_datetime(submission.ended_at)
        else:
            view.reason = self._queries.reason_at_gateway(job_id, state)
        return view

    def _placed(self, submission: Submission, job: Job) -> JobView:
        view = self._base(submission, job.id, job.state)
        view.reason, view.cause, view.notes = job.reason, job.cause, job.notes
        view.attempts, view.ended_at = (
            list(map(self._attempt, job.attempts[:-1] + job.rivals + job.attempts[-1:])),
            to_datetime(job.ended_at),
        )
        if job.state is State.WAITING:
            now = self._queries.reason_at_gateway(job.id, job.state)
            view.reason = now if (job.reason or "") in now else f"{job.reason}; now {now}"
        elif trouble := self._queries.site_trouble(job):
            view.reason = f"{job.reason}; {trouble}" if job.reason else trouble
        elif job.state is State.RUNNING and (verdict := job.attempt.verdict) and verdict.cause in LIMITS:
            view.reason = f"its scheduler has ended it ({verdict.reason}), which the next poll confirms"
        if site_of(job):
            last = view.attempts[-1]
            view.site, view.queue, view.native_id = last.site, last.queue, last.native_id
            view.started_at, view.exit_code = last.started_at, last.exit_code
            view.peak_memory_bytes, view.cpu_seconds = last.peak_memory_bytes, last.cpu_s
        return view

    def _attempt(self, attempt: Attempt) -> AttemptView:
        record, ending = attempt.record, attempt.ending
        ran = record if ending and ending.cause is not Cause.NOT_STARTED else None
        spool = self._queries.spool_of(attempt.site) or "SPOOL"
        return AttemptView(
            site=site_name_of(attempt.site),
            queue=attempt.queue,
            native_id=attempt.native_id,
            host=attempt.host,
            directory="/".join(
                (spool, directory_name(self._installation, attempt.site), *map(str, attempt.place))
            ),
            placed_at=to_datetime(attempt.placed_at),
            started_at=to_datetime(attempt.started_at),
            ended_at=to_datetime(attempt.ended_at),
            cause=ending.cause if ending else None,
            reason=ending.reason if ending else None,
            exit_code=ran.code if ran else None,
            signal=ran.signal if ran else None,
            walltime_s=ran.walltime_s if ran else None,
            cpu_s=ran.cpu_s if ran else None,
            peak_memory_bytes=ran.peak_memory_bytes if ran else None,
            asked_memory_bytes=attempt.asked_memory_bytes,
            asked_walltime_s=attempt.asked_walltime_s,
            verdict=attempt.verdict.reason if attempt.verdict else None,
        )
