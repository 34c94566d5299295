"""Change jobs."""

import logging
import time
from collections.abc import Sequence

from sqlalchemy import Connection

from broker.daemon.context import Daemon
from broker.daemon.routes.routing import Routes
from broker.engine.dependencies import parent_of
from broker.model.callers import Caller
from broker.model.errors import WrongStateError
from broker.model.events import ControlAsked, RetryAsked
from broker.model.ids import JobId
from broker.model.records import Job
from broker.model.states import AT_SITE, STARTED, Control
from broker.model.views import Controlled, ControlRequest
from broker.store import queries

log = logging.getLogger(__name__)

routes = Routes()

SETTLE_S = 3

_APPLIES_TO = {
    Control.CANCEL: "only a job that has not ended can be cancelled",
    Control.HOLD: "only a job that has not started can be held; one that runs can be suspended",
    Control.RELEASE: "only a held job can be released",
    Control.SUSPEND: "only a running job can be suspended; one that has not started can be held",
    Control.RESUME: "only a job that you have suspended can be resumed",
    Control.MIGRATE: "only a job that is queued at a site, and fits another, can be moved",
    Control.RETRY: "only a failed or cancelled job can be retried",
}


@routes.post("/v1/controls/{control}")
async def control_jobs(daemon: Daemon, caller: Caller, control: Control, body: ControlRequest) -> Controlled:
    """Apply a control to those of the jobs that it suits. It is refused if it suits none.

    The request is committed at once. The reply waits a few seconds more for the sites to carry it out.
    """
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    with daemon.loop.bells.on([each.number for each in ids]) as bell:
        count = await apply_control(daemon, caller, control, ids)
        if not count:
            states = (await daemon.store.read(queries.counts, ids[:1]))[ids[0]]
            raise WrongStateError(f"job {ids[0]} is {', '.join(states)}: {_APPLIES_TO[control]}")
        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline:
            found = await daemon.store.read(queries.find, ids, AT_SITE)
            if not any(_is_unsettled(job) for each in found for job in each.jobs):
                break
            await bell.wait(deadline - time.monotonic())
    return Controlled(count)


async def apply_control(daemon: Daemon, caller: Caller, control: Control, ids: Sequence[JobId]) -> int:
    """The number of jobs that it applied to."""

    await daemon.agents.enrol(caller)

    async def retry() -> RetryAsked:
        return await daemon.store.read(_retry_event, ids)

    if caller.is_admin and not caller.is_alone:
        log.info("administrator %s: %s %s", caller.name, control, " ".join(map(str, ids)))
    count: int = await daemon.loop.ask(
        retry if control is Control.RETRY else ControlAsked(control, tuple(ids))
    )
    return count


def _retry_event(connection: Connection, ids: Sequence[JobId]) -> RetryAsked:
    found = queries.find(connection, ids, queries.UNSUCCESSFUL)
    submissions = {
        each.id.number: each.submission
        for each in found
        if set(each.submission.counts) & set(queries.UNSUCCESSFUL)
    }
    parents = {
        parent_of(each).number for submission in submissions.values() for each in submission.spec.after
    }
    jobs = {job.id: job for each in found for job in each.jobs}
    return RetryAsked(
        tuple(ids), tuple(submissions.values()), tuple(jobs.values()), queries.standings(connection, parents)
    )


def _is_unsettled(job: Job) -> bool:
    return job.wish is not None or (job.state in STARTED and job.wanted_marker is not job.attempt.marker)
