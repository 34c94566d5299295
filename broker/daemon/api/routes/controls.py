"""The route that cancels, holds, releases, suspends, resumes, migrates and retries jobs."""

import logging
import time
from collections.abc import Sequence

from broker.daemon.api.router import Routes
from broker.daemon.api.routes.retries import retry_jobs
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import InvalidError, WrongStateError
from broker.model.events import ControlAsked
from broker.model.ids import JobId
from broker.model.records import Job
from broker.model.states import AT_SITE, STARTED, Control, State
from broker.model.views import Controlled, ControlRequest
from broker.staging import user_tasks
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
async def control_jobs(
    daemon: Daemon,
    caller: Caller,
    control: Control,
    body: ControlRequest,
    same: bool = False,
    resume: bool = False,
) -> Controlled:
    """Apply a control to those of the jobs that it suits. It is refused if it suits none.

    The request is committed at once. The reply waits a few seconds more for the sites to carry it out.
    A retry takes a fresh snapshot, or with `same` the old one. `resume` adds what the failed attempt wrote.
    """
    if (same or resume) and control is not Control.RETRY:
        raise InvalidError(f"`same` and `resume` are for retry, and not for {control}; leave them out")
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    with daemon.loop.notifier.subscribe([each.number for each in ids]) as subscription:
        done = await apply_control(daemon, caller, control, ids, same=same, resume=resume)
        if not done.count:
            states = (await daemon.store.read(queries.counts, ids[:1]))[ids[0]]
            raise WrongStateError(f"job {ids[0]} is {', '.join(states)}: {_APPLIES_TO[control]}")
        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline:
            found = await daemon.store.read(queries.find, ids, AT_SITE)
            if not any(_is_unsettled(job) for each in found for job in each.jobs):
                break
            await subscription.wait(deadline - time.monotonic())
    return done


async def apply_control(
    daemon: Daemon,
    caller: Caller,
    control: Control,
    ids: Sequence[JobId],
    *,
    same: bool = False,
    resume: bool = False,
) -> Controlled:
    await daemon.agents.enrol(caller)
    if caller.is_admin and not caller.is_personal:
        log.info("administrator %s: %s %s", caller.name, control, " ".join(map(str, ids)))
    if control is Control.RETRY:
        return await retry_jobs(daemon, caller, ids, same=same, resume=resume)
    if control is Control.RELEASE:
        await _accept_changed_inputs(daemon, ids)
    return Controlled(await daemon.loop.ask(ControlAsked(control, tuple(ids))))


async def _accept_changed_inputs(daemon: Daemon, ids: Sequence[JobId]) -> None:
    for number in dict.fromkeys(each.number for each in ids):
        submission, jobs = daemon.loop.queries.submission(number), daemon.loop.queries.jobs(JobId(number))
        if submission and submission.manifests and any(job.state is State.HELD for job in jobs):
            await daemon.agents.executor(submission.owner).run(user_tasks.accept_changes, number)


def _is_unsettled(job: Job) -> bool:
    return job.wish is not None or (job.state in STARTED and job.wanted_marker is not job.attempt.marker)
