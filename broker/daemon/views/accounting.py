"""Turn job records into lines of accounting."""

from collections.abc import Iterator

from msgspec.structs import replace

from broker.daemon.views.jobs import to_datetime
from broker.daemon.views.names import JobNames
from broker.model.accounting import AccountingLine
from broker.model.records import Attempt, Job, Submission
from broker.model.sites import COMMUNITY, site_name_of
from broker.model.states import AT_SITE
from broker.model.units import HOUR


def lines_of(
    submission: Submission, names: JobNames, index: int, job: Job | None
) -> Iterator[AccountingLine]:
    """Yield a line for each run that is over, or one for a job that has ended without a run."""
    if job:
        state, cause, ended_at = job.state, job.cause, job.ended_at
    elif unplaced := [each for each, indices in submission.unplaced.items() if index in indices]:
        ending = submission.endings.get(state := unplaced[0])
        cause, ended_at = ending.cause if ending else None, submission.ended_at
    else:
        return  # Retention has deleted the job's record.
    job_id = submission.job_id(index)
    line = AccountingLine(
        job=job_id.number,
        index=job_id.member,
        run=0,
        user=submission.owner,
        project=submission.spec.needs.project,
        name=names.name(job_id),
        state=state,
        cause=cause,
        submitted_at=to_datetime(submission.submitted_at),
        ended_at=to_datetime(ended_at or 0.0),
    )
    runs = [each for each in job.attempts if each.started_at is not None] if job else []
    if not runs and state.is_final and ended_at:
        yield line
    for number, attempt in enumerate(runs, 1):
        # A run whose results are on their way has not been charged yet.
        if not (job and attempt is job.attempt and state in AT_SITE):
            yield _with_run(replace(line, run=number), attempt)


def _with_run(line: AccountingLine, attempt: Attempt) -> AccountingLine:
    record, charge = attempt.record, attempt.charge
    return replace(
        line,
        cause=attempt.ending.cause if attempt.ending else None,
        exit_code=record.code if record else None,
        site=site_name_of(attempt.site),
        community=attempt.site.partition(f"@{COMMUNITY}")[2] or None,
        queue=attempt.queue,
        native_id=attempt.native_id,
        started_at=to_datetime(attempt.started_at),
        ended_at=to_datetime(charge.at if charge else attempt.ended_at or attempt.placed_at),
        walltime_s=record.walltime_s if record else None,
        cpu_s=record.cpu_s if record else None,
        peak_memory_bytes=record.peak_memory_bytes if record else None,
        core_hours=charge.core_s / HOUR if charge else None,
        gpu_hours=charge.gpu_s / HOUR if charge else None,
        cost=charge.cost if charge else None,
    )
