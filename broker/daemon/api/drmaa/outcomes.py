"""Where a single job stands and how it ended, in DRMAA's terms."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from broker.model.records import Attempt, Job
from broker.model.states import Cause, State
from broker.store.queries import Found

_KILLED = {Cause.CANCELLED, Cause.DEADLINE, Cause.MEMORY, Cause.PREEMPTED, Cause.TIME_LIMIT}


class Status(IntEnum):
    QUEUED_ACTIVE = 0x10
    USER_ON_HOLD = 0x12
    RUNNING = 0x20
    SYSTEM_SUSPENDED = 0x21
    USER_SUSPENDED = 0x22
    DONE = 0x30
    FAILED = 0x40


_STATUSES = {
    State.WAITING: Status.QUEUED_ACTIVE,
    State.HELD: Status.USER_ON_HOLD,
    State.STAGING_IN: Status.QUEUED_ACTIVE,
    State.QUEUED: Status.QUEUED_ACTIVE,
    State.RUNNING: Status.RUNNING,
    State.SUSPENDED: Status.SYSTEM_SUSPENDED,
    State.STAGING_OUT: Status.RUNNING,
    State.DONE: Status.DONE,
    State.FAILED: Status.FAILED,
    State.CANCELLED: Status.FAILED,
}


class How(StrEnum):
    EXITED = "exited"
    SIGNALED = "signaled"
    ABORTED = "aborted"  # The job never ran.
    UNKNOWN = "unknown"


class Outcome(NamedTuple):
    how: How
    exit_code: int = 0
    signal: str = ""


def status_of(found: Found) -> Status:
    if found.state is State.SUSPENDED and found.jobs[0].suspended_by_owner:
        return Status.USER_SUSPENDED
    return _STATUSES[found.state]


def outcome_of(found: Found) -> Outcome:
    if not (attempt := _attempt_that_ran(found)):
        return Outcome(How.ABORTED)
    job, record = found.jobs[0], attempt.record
    if record and record.signal:
        return Outcome(How.SIGNALED, signal=record.signal)
    # A job can fail and yet exit with 0. Many programs look at nothing but the code, so they do not get it.
    if record and (record.code or job.state is State.DONE):
        return Outcome(How.EXITED, record.code)
    return Outcome(How.SIGNALED, signal="SIGKILL") if job.cause in _KILLED else Outcome(How.UNKNOWN)


def usage_of(found: Found) -> dict[str, object]:
    """Return the job's usage under the names that programs know from Grid Engine's and LSF's libraries."""
    job: Job | None = found.jobs[0] if found.jobs else None
    usage: dict[str, object] = {"submission_time": round(found.submission.submitted_at)}
    if attempt := _attempt_that_ran(found):
        record = attempt.record
        started, ended = attempt.started_at or 0, attempt.ended_at or attempt.started_at or 0
        seconds = record.walltime_s if record and record.walltime_s is not None else ended - started
        usage |= {
            "start_time": round(started),
            "end_time": round(ended),
            **dict.fromkeys(("wallclock", "ru_wallclock", "walltime"), round(seconds, 3)),
            "cpu": record and record.cpu_s,
            "exit_status": record and record.code,
            "slots": found.submission.spec.resources.total_cpus or 1,
            "site": attempt.site,
            "queue": attempt.queue,
            "hosts": attempt.host,
        }
    ending = found.submission.endings.get(found.state)
    usage["reason"] = job.reason if job else ending and ending.reason
    return {name: value for name, value in usage.items() if value is not None}


def _attempt_that_ran(found: Found) -> Attempt | None:
    attempts = [each for job in found.jobs for each in job.attempts if each.started_at is not None]
    if not attempts or (attempts[-1].ending and attempts[-1].ending.cause is Cause.NOT_STARTED):
        return None
    return attempts[-1]
