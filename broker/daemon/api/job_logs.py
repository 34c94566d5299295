"""Read a job's output: at the site while the job is there, and at home afterwards."""

import os

from broker.daemon.context import Daemon
from broker.model.actions import AttemptSpec
from broker.model.errors import NotFoundError, UnavailableError
from broker.model.placeholders import expand
from broker.model.records import Attempt, Job, Submission
from broker.model.spec import Workplace
from broker.model.states import AT_SITE, State
from broker.model.units import MIB
from broker.staging.results.destinations import stream_of

CHUNK_BYTES = 4 * MIB


async def read_piece(
    daemon: Daemon,
    submission: Submission,
    job: Job,
    attempt: Attempt,
    log: str,
    offset: int,
    *,
    patient: bool,
) -> bytes:
    """A negative `offset` counts from the end. If `patient`, a log that is out of reach has no news."""
    attempt_spec = AttemptSpec(attempt.place, job.id, expand(submission.spec, job.id))
    stream = stream_of(attempt_spec.spec, log)
    stays_at_site = stream and stream.at_site and attempt_spec.spec.workplace is not Workplace.STAGED
    if attempt is not job.attempt or job.state not in AT_SITE:
        if path := attempt.logs.get(log):
            return await daemon.agents.executor(submission.owner).in_thread(_read_at_home, path, offset)
        if not stays_at_site:
            return b""
    if patient and job.state is State.STAGING_OUT:
        return b""  # The log is on its way home, and is read there next time.
    try:
        return await daemon.agents[attempt.site].spool.read_log(attempt_spec, log, offset, CHUNK_BYTES)
    except UnavailableError:
        if patient:
            return b""
        raise


def _read_at_home(path: str, offset: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset if offset >= 0 else max(os.fstat(file.fileno()).st_size + offset, 0))
            return file.read(CHUNK_BYTES)
    except OSError as error:
        raise NotFoundError(
            f"the log came home to {path}, which cannot be read now ({error.strerror})"
        ) from None
