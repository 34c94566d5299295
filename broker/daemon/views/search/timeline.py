"""Work out from a job's record when it waited, was queued and ran."""

from collections.abc import Iterator

from broker.model.records import Attempt, Job, Submission
from broker.model.search import Span
from broker.model.states import AT_GATEWAY, Cause, State

_NOT_THE_JOBS_FAULT = (Cause.CANCELLED, Cause.PREEMPTED, Cause.TAKEN_BACK)


def timeline(submission: Submission, state: State, job: Job | None) -> list[Span]:
    """A job that was never placed has no record."""
    spans = (
        _spans(submission, state, job)
        if job
        else [_at_gateway(state, submission.submitted_at, submission.ended_at)]
    )
    return [Span(phase, round(start, 1), end and round(end, 1)) for phase, start, end in spans]


def run_time(job: Job, now: float) -> float | None:
    """Add the job's latest run to the legs before it. A run that had to be repeated does not count."""
    runs = [_run(each) for each in job.attempts if _is_leg(each) or _is_current(job, each)]
    lengths = [(end or now) - start for start, end in filter(None, runs)]
    return round(sum(lengths), 1) if lengths else None


def _spans(submission: Submission, state: State, job: Job) -> Iterator[Span]:
    back_at = submission.submitted_at
    for attempt in job.attempts:
        left_at = attempt.ended_at or job.ended_at
        run = _run(attempt)
        yield Span(State.WAITING, back_at, attempt.placed_at)
        yield Span(State.QUEUED, attempt.placed_at, run[0] if run else left_at)
        if run:
            yield _run_span(job, attempt, *run)
        back_at = left_at or attempt.placed_at
    if not job.attempts or state in AT_GATEWAY:
        yield _at_gateway(state, back_at, job.ended_at)


def _at_gateway(state: State, start: float, end: float | None) -> Span:
    return Span(State.HELD if state is State.HELD else State.WAITING, start, end)


def _run(attempt: Attempt) -> tuple[float, float | None] | None:
    """The daemon may have seen the start and the end late, so the job's own clock gives the run's length."""
    if attempt.started_at is None:
        return None
    if not attempt.record or attempt.record.walltime_s is None or attempt.ended_at is None:
        return attempt.started_at, attempt.ended_at
    start = min(attempt.started_at, attempt.ended_at - attempt.record.walltime_s)
    return start, start + attempt.record.walltime_s


def _run_span(job: Job, attempt: Attempt, start: float, end: float | None) -> Span:
    if _is_leg(attempt):
        return Span("leg", start, end)
    if _is_current(job, attempt):
        return Span(State.RUNNING if job.state is State.STAGING_OUT else job.state, start, end)
    was_stopped = attempt.ending and attempt.ending.cause in _NOT_THE_JOBS_FAULT
    return Span(State.CANCELLED if was_stopped else State.FAILED, start, end)


def _is_leg(attempt: Attempt) -> bool:
    return attempt.ending is not None and attempt.ending.cause is Cause.CONTINUED


def _is_current(job: Job, attempt: Attempt) -> bool:
    return attempt is job.attempt and job.state not in AT_GATEWAY
