"""Carry a long job from one allocation to the next. Each of its attempts is called a leg."""

from posixpath import dirname, join

from msgspec.structs import replace

from broker.model.ids import JobId
from broker.model.records import Ending, Job
from broker.model.spec import IfExists, Input, JobSpec, Output, Stream, Workplace
from broker.model.states import Cause

MAX_LEGS = 200


def directory_of(job: JobId) -> str:
    return f"broker-{job}.checkpoint"


def continues(spec: JobSpec, job: Job, ending: Ending) -> bool:
    """Tell whether another leg follows: this one ended by itself, was warned, timed out or was requeued."""
    record = job.attempt.record
    if job.wish or job.legs + 1 >= MAX_LEGS:
        return False
    if record and record.requeued:
        return ending.cause is not Cause.CANCELLED
    if not spec.continue_until or (record and not record.unfinished):
        return False
    if not record:
        return ending.cause is Cause.TIME_LIMIT
    by_itself = ending.cause in (Cause.EXITED, Cause.SIGNAL) and (record.code == 0 or record.warned)
    return by_itself or ending.cause in (Cause.TIME_LIMIT, Cause.PREEMPTED)


def requeues(job: Job) -> int:
    return sum(bool(each.record and each.record.requeued) for each in job.attempts)


def with_checkpoint(spec: JobSpec, job: Job) -> JobSpec:
    """Add the last checkpoint to the inputs, in place of any input of the same name."""
    if not job.legs or not carried(spec, job):
        return spec
    others = tuple(each for each in spec.inputs if (each.name or each.source) not in spec.checkpoint)
    saved = Input(join(spec.out_dir or "", directory_of(job.id)), name=".", late=True)
    return replace(spec, inputs=(*others, saved))


def carried(spec: JobSpec, job: Job) -> tuple[Output, ...]:
    """Return the checkpoint's files as outputs. Only the first leg must write them."""
    outputs = []
    for name in spec.checkpoint if spec.workplace is Workplace.STAGED else ():
        is_pattern = any(wildcard in name for wildcard in "*?[")
        target = f"{directory_of(job.id)}/{dirname(name) if is_pattern else name.rstrip('/')}"
        outputs.append(Output(name, target, is_pattern, IfExists.OVERWRITE, optional=job.legs > 0))
    return tuple(outputs)


def as_leg(spec: JobSpec, job: Job) -> JobSpec:
    """Return the spec for collecting an unfinished leg: all outputs are optional, and it has its own logs."""

    def log(stream: Stream | None, suffix: str) -> Stream:
        kept = stream and (stream.at_site or stream.append)
        return stream if stream and kept else Stream(f"broker-{job.id}.attempt-{len(job.attempts)}.{suffix}")

    outputs, record = spec.outputs, job.attempt.record
    if record and record.requeued and spec.workplace is Workplace.STAGED:
        outputs = None  # A requeued job may go on from any of its files.
    elif outputs is not None:
        outputs = tuple(replace(each, optional=True) for each in (*outputs, *carried(spec, job)))
    return replace(spec, outputs=outputs, stdout=log(spec.stdout, "out"), stderr=log(spec.stderr, "err"))
