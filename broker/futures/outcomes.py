"""Turn what a job has left into results and an exception."""

import io
import pickle
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from broker.model.states import Cause, State
from broker.model.views import JobView
from broker.staging.results.destinations import tagged_names

_LOG_END = 2000


class JobError(Exception):
    """The job ended without an outcome of its call. `job` is its `JobView`."""

    job: JobView


class TimeLimitError(JobError):
    """The job was killed at its time limit."""


class MemoryLimitError(JobError):
    """The job was killed at its memory limit."""


class RemoteError(Exception):
    """This holds a remote traceback. It is an exception's cause, or replaces one that cannot be pickled."""


class Outcome(NamedTuple):
    results: list[Any]  # The calls before the first failure returned these.
    error: BaseException | None


class _Loader(pickle.Unpickler):
    def __init__(self, data: bytes, classes: list[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = classes

    def persistent_load(self, position: int) -> type:
        return self._classes[position]


def delivered(file: Path, job_id: str) -> Path:
    """Return the job's latest version of the file. After a clash or a retry, its name has the job's id."""
    renamed = takewhile(Path.exists, map(Path, tagged_names(str(file), job_id)))
    return max(filter(Path.exists, (file, *renamed)), key=lambda each: each.stat().st_ctime_ns, default=file)


def read_outcome(job: JobView, stem: Path, classes: list[type]) -> Outcome:
    """Read the files that start with `stem`, and pass on what the calls have printed."""
    printed = {}
    for suffix, stream in ((".out", sys.stdout), (".err", sys.stderr)):
        with suppress(OSError, ValueError):  # The log may have gone elsewhere, or the stream may be closed.
            printed[suffix] = delivered(stem.with_suffix(suffix), job.id).read_text(errors="replace")
            print(printed[suffix], end="", file=stream, flush=True)
    file = delivered(stem.with_suffix(".result"), job.id)
    results, failure = pickle.loads(file.read_bytes()) if file.exists() else ([], None)
    # The result may come from an earlier attempt, or the job may have failed after its calls.
    if not file.exists() or (job.state is not State.DONE and not (failure and job.cause is Cause.EXITED)):
        return Outcome([], _job_error(job, printed.get(".err", "")))
    error = _error(job, failure[0], failure[1], classes) if failure else None
    return Outcome([_Loader(each, classes).load() for each in results], error)


def _error(job: JobView, trace: str, forms: list[bytes], classes: list[type]) -> BaseException:
    remote = RemoteError(f"in job {job.id} at {job.site}:\n{trace.rstrip()}")
    for form in forms:
        with suppress(Exception):
            if isinstance(loaded := _Loader(form, classes).load(), tuple):
                kind, args, attributes = loaded
                loaded = kind.__new__(kind)
                loaded.args = args
                vars(loaded).update(attributes)
            error: BaseException = loaded
            error.__cause__ = remote
            return error
    return remote


def _job_error(job: JobView, log: str) -> JobError:
    name = f"job {job.id} at {job.site}" if job.site else f"job {job.id}"
    error: JobError
    if job.cause is Cause.TIME_LIMIT:
        error = TimeLimitError(f"{name} was killed at its time limit ({job.reason}); raise time=")
    elif job.cause is Cause.MEMORY:
        error = MemoryLimitError(f"{name} was killed at its memory limit ({job.reason}); raise mem=")
    else:
        reason = job.reason or f"{job.state}, exit code {job.exit_code}"
        error = JobError(
            f"{name} gave no result ({reason}); see `broker show {job.id}`\n{log[-_LOG_END:]}".strip()
        )
    error.job = job
    return error
