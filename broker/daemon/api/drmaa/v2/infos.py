"""Describe a job as DRMAA 2's `JobInfo`, and match it against a filter."""

import socket
from collections.abc import Iterator
from dataclasses import fields
from datetime import datetime, timedelta

from broker.daemon.api.drmaa.outcomes import How, outcome_of
from broker.daemon.views.jobs import JobViewer
from broker.drmaa.values import JobInfo, JobRef, JobState
from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.records import Submission
from broker.model.states import State
from broker.store.queries import Found

_STATES = {
    State.RUNNING: JobState.RUNNING,
    State.SUSPENDED: JobState.SUSPENDED,
    State.STAGING_OUT: JobState.RUNNING,
    State.DONE: JobState.DONE,
    State.FAILED: JobState.FAILED,
    State.CANCELLED: JobState.FAILED,
}
_MEMBERS = [each.name for each in fields(JobInfo)]


def job_state(state: State, ran_before: bool) -> JobState:
    if state is State.HELD:
        return JobState.REQUEUED_HELD if ran_before else JobState.QUEUED_HELD
    return _STATES.get(state, JobState.REQUEUED if ran_before else JobState.QUEUED)


def has_run(found: Found) -> bool:
    return any(attempt.started_at for job in found.jobs for attempt in job.attempts)


def each_job(found: Found) -> Iterator[Found]:
    submission = found.submission
    records = {job.id: [job] for job in found.jobs}
    for job in map(submission.job_id, submission.indices) if found.id.member is None else [found.id]:
        yield Found(job, submission, records.get(job, []))


def ref_to(job: JobId, submission: Submission, session: str | None) -> JobRef:
    spec = submission.spec
    return JobRef(str(job), expand(spec, job).title if "{" in spec.title else spec.title, session)


def info_of(found: Found, viewer: JobViewer) -> JobInfo:
    view, spec = viewer.each(found)[0], found.submission.spec
    info = JobInfo(
        job_id=view.id,
        job_name=view.name,
        annotation=view.reason,
        job_state=job_state(view.state, has_run(found)),
        job_sub_state=view.state.value,
        submission_machine=socket.gethostname(),
        job_owner=view.owner,
        slots=spec.resources.total_cpus or 1,
        queue_name=view.site and f"{view.site}/{view.queue}",
        submission_time=view.submitted_at,
        dispatch_time=view.started_at,
        finish_time=view.ended_at if view.state.is_final else None,
        site=view.site,
        native_id=view.native_id,
    )
    if view.started_at:
        attempt = view.attempts[-1]
        info.allocated_machines = [f"{attempt.site}/{attempt.host}"] if attempt.host else []
        info.wallclock_time = (attempt.ended_at or datetime.now().astimezone()) - view.started_at
        if attempt.walltime_s is not None:
            info.wallclock_time = timedelta(seconds=attempt.walltime_s)
        if attempt.cpu_s is not None:
            info.cpu_time = timedelta(seconds=attempt.cpu_s)
    if found.state.is_final:
        outcome = outcome_of(found)
        info.exit_status = outcome.exit_code if outcome.how is How.EXITED else None
        info.terminating_signal = outcome.signal or None
    return info


def matches(info: JobInfo, wanted: JobInfo) -> bool:
    return all(_agrees(getattr(info, name), getattr(wanted, name)) for name in _MEMBERS)


def _agrees(value: object, wanted: object) -> bool:
    match value, wanted:
        case _, None:
            return True
        case list() as machines, list() as some:
            return set(some) <= set(machines)
        case datetime() as moment, datetime() as earliest:
            return moment >= earliest
        case timedelta() as duration, timedelta() as least:
            return duration >= least
    return value == wanted
