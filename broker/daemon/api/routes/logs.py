"""The route for a job's output."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from msgspec import Meta

from broker.daemon.api.job_logs import read_piece
from broker.daemon.api.own_jobs import find_own
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.states import AT_SITE
from broker.store import queries

routes = Routes()

FOLLOW_S = 0.5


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
                while piece := await read_piece(
                    daemon, submission, job, attempt, stream, offset, patient=follow and not ended
                ):
                    offset += len(piece)
                    yield piece
            if ended or not follow:
                return
            await subscription.wait(FOLLOW_S if job and job.state in AT_SITE else None)
