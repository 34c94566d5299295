"""The route for a job's output. It reads at the site while the job is there, and at home afterwards."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from msgspec import Meta

from broker.daemon.api.own_jobs import find_own
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.actions import AttemptSpec
from broker.model.callers import Caller
from broker.model.errors import NotFoundError, UnavailableError
from broker.model.placeholders import expand
from broker.model.records import Attempt, Job, Submission
from broker.model.spec import Workplace
from broker.model.states import AT_SITE, State
from broker.model.units import MIB
from broker.staging.results.destinations import stream_of
from broker.store import queries

routes = Routes()

FOLLOW_S = 0.5
CHUNK_BYTES = 4 * MIB


@routes.get("/v1/jobs/{id}/logs")
async def read_logs(
    daemon: Daemon,
    caller: Caller,
    id: str,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Annotated[int, Meta(ge=0, lt=2**62)] = 0,
    follow: bool = False,
) -> AsyncGenerator[bytes, None]:
    """The output of the latest attempt from `offset` on. With `follow`, until the job has ended."""
    job_id, submission, _ = await find_own(daemon, caller, id)
    reading = None
    with daemon.loop.notifier.subscribe([job_id.number]) as subscription:
        while True:
            [found] = await daemon.store.read(queries.find, [job_id])
            job = found.jobs[0] if found.jobs else None
            ended = found.state.is_final
            started = [each for each in job.attempts if each.started_at] if job else []
            if job and started:
                attempt = started[-1]
                offset, reading = (offset if reading in (None, attempt.place) else 0), attempt.place
                while piece := await _piece(
                    daemon, submission, job, attempt, stream, offset, patient=follow and not ended
                ):
                    offset += len(piece)
                    yield piece
            if ended or not follow:
                return
            await subscription.wait(FOLLOW_S if job and job.state in AT_SITE else None)


async def _piece(
    daemon: Daemon,
    submission: Submission,
    job: Job,
    attempt: Attempt,
    log: str,
    offset: int,
    *,
    patient: bool,
) -> bytes:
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
            file.seek(offset)
            return file.read(CHUNK_BYTES)
    except OSError as error:
        raise NotFoundError(
            f"the log came home to {path}, which cannot be read now ({error.strerror})"
        ) from None
