"""The calls on jobs and arrays."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from enum import StrEnum

from broker.daemon.api.drmaa.fields import Fields
from broker.daemon.api.drmaa.v2.call import Call
from broker.daemon.api.drmaa.v2.infos import each_job, has_run, info_of
from broker.daemon.api.drmaa.v2.monitoring import outside_job
from broker.daemon.api.routes.controls import control_jobs
from broker.drmaa import codec
from broker.drmaa.values import JobInfo, JobRef, JobTemplate
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.model.states import STARTED, Control, State
from broker.model.views import ControlRequest
from broker.store import drmaa, drmaa2, queries
from broker.store.queries import Found


class Goal(StrEnum):
    STARTED = "started"
    TERMINATED = "terminated"


async def info(call: Call, id: str) -> JobInfo:
    if "/" in id:
        return await outside_job(call, id)
    return info_of((await call.find([id]))[0], call.daemon.viewer)


async def template(call: Call, id: str) -> JobTemplate:
    (found,) = await call.find([id], arrays=True)
    if not (fields := await call.daemon.store.read(drmaa2.template, found.submission.key)):
        raise NotFoundError(f"job {id} has no template in any DRMAA 2 session; see `broker show {id}`")
    kept: JobTemplate = codec.read(JobTemplate, Fields(fields).text, "the template")
    return kept


async def control(call: Call, id: str, action: Control) -> None:
    (found,) = await call.find([id], arrays=True)
    try:
        await control_jobs(call.daemon, call.user, action, ControlRequest(ids=[str(found.id)]))
    except WrongStateError:
        if not call.is_repeat:
            raise
    if action is Control.HOLD:
        states = (await call.daemon.store.read(queries.counts, [found.id]))[found.id]
        if not states.keys() & {State.HELD, State.QUEUED}:
            raise WrongStateError(f"job {id} started before it could be held; it can be suspended")


async def control_array_of(call: Call, id: str, action: Control) -> None:
    await control(call, id.partition(".")[0], action)


async def reap(call: Call, id: str) -> None:
    earlier = await call.daemon.store.read(drmaa.reaped_by, call.token) if call.is_repeat else None
    if earlier:
        return
    if not call.session_name:
        raise InvalidError(f"job {id} came from a monitoring session; reap it through its job session")
    (found,) = await call.find([id], arrays=True)
    if unfinished := next((job for job in each_job(found) if not job.state.is_final), None):
        raise WrongStateError(f"job {unfinished.id} is {unfinished.state}; reap it once it has ended")
    await call.daemon.store.write(drmaa2.reap, found, call.token)


async def wait_any(call: Call, goal: Goal, ids: list[str], timeout: float) -> JobRef:
    if not ids:
        raise InvalidError("the list of jobs to wait for is empty; add one")
    async with aclosing(_as_they_settle(call, goal, ids, timeout)) as settled:
        async for job in settled:
            if goal is Goal.TERMINATED or has_run(job):
                return call.ref(job)
    raise _never_started(job)


async def wait_all(call: Call, goal: Goal, ids: list[str], timeout: float) -> list[JobRef]:
    jobs = []
    async with aclosing(_as_they_settle(call, goal, ids, timeout)) as settled:
        async for job in settled:
            if goal is Goal.STARTED and not has_run(job):
                raise _never_started(job)
            jobs.append(job)
    return [call.ref(job) for job in sorted(jobs, key=lambda job: (job.id.number, job.id.member))]


async def _as_they_settle(
    call: Call, goal: Goal, ids: list[str], timeout: float
) -> AsyncGenerator[Found, None]:
    """Yield each job once it has reached the goal or ended."""
    waiter, pending = await call.waiter(timeout), {job.id: None for job in await call.find(ids)}
    past_start = {*STARTED, State.STAGING_OUT} if goal is Goal.STARTED else set()
    with waiter.watching([job.number for job in pending]) as changes:
        unread = list(pending)
        while pending:
            for job in await call.daemon.store.read(queries.find, unread):
                if job.state.is_final or job.state in past_start:
                    del pending[job.id]
                    yield job
            changed = await changes() if pending else set()
            unread = [job for job in pending if job.number in changed]


def _never_started(job: Found) -> WrongStateError:
    return WrongStateError(f"job {job.id} ended without starting; see `broker show {job.id}`")


CALLS = (info, template, control, control_array_of, reap, wait_any, wait_all)
