"""The routes that cancel, hold, release, suspend, resume, migrate, retry and update jobs."""

import logging
import time
from collections.abc import Sequence

from broker.daemon.api.router import Routes
from broker.daemon.api.routes.retry import PLAIN_RETRY, RetryOptions, retry_jobs
from broker.daemon.context import Daemon
from broker.model.amendments import Amendment, UpdateRequest
from broker.model.callers import Caller
from broker.model.errors import InvalidError, WrongStateError
from broker.model.events import ControlAsked, UpdateAsked, Updated
from broker.model.ids import JobId
from broker.model.records import Job
from broker.model.resources import Bytes, Count
from broker.model.states import AT_SITE, STARTED, UNSUCCESSFUL, Control, State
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
_ONLY_FAILED = "--failed retries only failed jobs; leave it out to retry cancelled ones too"
_ONLY_UNSTARTED = "only a job that has not started can be updated; `broker retry` takes --mem and --time"


@routes.post("/v1/controls/{control}")
async def control_jobs(
    daemon: Daemon,
    caller: Caller,
    control: Control,
    body: ControlRequest,
    same: bool = False,
    resume: bool = False,
    failed: bool = False,
    memory_bytes: Bytes | None = None,
    walltime_s: Count | None = None,
) -> Controlled:
    """Apply a control to those of the jobs that it suits. It is refused if it suits none.

    The request is committed at once. The reply waits a few seconds more for the sites to carry it out.
    A retry takes a fresh snapshot, or with `same` the old one. `resume` adds what the failed attempt wrote.
    `failed` leaves cancelled jobs out of a retry, and `memory_bytes` and `walltime_s` give it new limits.
    """
    change = Amendment(memory_per_node=memory_bytes, walltime_s=walltime_s)
    retry = RetryOptions(same, resume, (State.FAILED,) if failed else UNSUCCESSFUL, change)
    if retry != PLAIN_RETRY and control is not Control.RETRY:
        raise InvalidError(
            "`same`, `resume`, `failed`, `memory_bytes` and `walltime_s` are for retry, "
            f"and not for {control}; leave them out"
        )
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    done = await apply_control(daemon, caller, control, ids, retry)
    if not done.count:
        raise await _wrong_state(daemon, ids[0], _ONLY_FAILED if failed else _APPLIES_TO[control])
    await _settle(daemon, ids)
    return done


@routes.post("/v1/updates")
async def update_jobs(daemon: Daemon, caller: Caller, body: UpdateRequest) -> Controlled:
    """Change what those of the jobs ask for that have not started. It is refused if one would fit no site.

    A job that is queued at a site is taken back first. The notes name those that this has not yet changed.
    """
    if not (change := body.change):
        raise InvalidError("the change is empty; give the memory, time, priority, sites or queues")
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    await _admit(daemon, caller, f"update to {change}", ids)
    updated: Updated = await daemon.loop.ask(UpdateAsked(tuple(ids), change))
    if not updated.count:
        raise await _wrong_state(daemon, ids[0], _ONLY_UNSTARTED)
    await _settle(daemon, updated.recalled)
    jobs = [job for each in await daemon.store.read(queries.find, updated.recalled) for job in each.jobs]
    unchanged = [job for job in jobs if job.amendment.then(change) != job.amendment]
    late = [job.id for job in unchanged if job.pending is None]
    if len(late) == updated.count:
        raise WrongStateError(f"{_named(late)} started before the update arrived: {_ONLY_UNSTARTED}")
    notes = [f"{_named(late)} started before the update arrived"] if late else []
    if awaited := [job.id for job in unchanged if job.pending is not None]:
        notes.append(f"{_named(awaited)} will change once the site answers, unless started by then")
    return Controlled(updated.count - len(late), notes)


def _named(ids: Sequence[JobId]) -> str:
    return f"job {ids[0]}" + (f" and {len(ids) - 1} more" if len(ids) > 1 else "")


async def _wrong_state(daemon: Daemon, id: JobId, rule: str) -> WrongStateError:
    states = (await daemon.store.read(queries.counts, [id]))[id]
    subject = f"job {id} is" if len(states) == 1 else f"the jobs of {id} are"
    return WrongStateError(f"{subject} {' or '.join(states)}: {rule}")


async def _settle(daemon: Daemon, ids: Sequence[JobId]) -> None:
    """Give the sites a few seconds to carry out what has been asked."""
    with daemon.loop.notifier.subscribe([each.number for each in ids]) as subscription:
        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline:
            found = await daemon.store.read(queries.find, ids, AT_SITE)
            if not any(_is_unsettled(job) for each in found for job in each.jobs):
                break
            await subscription.wait(deadline - time.monotonic())


async def _admit(daemon: Daemon, caller: Caller, action: str, ids: Sequence[JobId]) -> None:
    await daemon.agents.enrol(caller)
    if caller.is_admin and not caller.is_personal:
        log.info("administrator %s: %s %s", caller.name, action, " ".join(map(str, ids)))


async def apply_control(
    daemon: Daemon, caller: Caller, control: Control, ids: Sequence[JobId], retry: RetryOptions = PLAIN_RETRY
) -> Controlled:
    await _admit(daemon, caller, control, ids)
    if control is Control.RETRY:
        return await retry_jobs(daemon, caller, ids, retry)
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
