"""The calls of the session manager and of job sessions."""

import time
from importlib.metadata import version

from broker.config.settings import Settings
from broker.daemon.api.drmaa.fields import DrmaaCaller, encode
from broker.daemon.api.drmaa.v2.call import Call
from broker.daemon.api.drmaa.v2.infos import info_of, matches, ref_to
from broker.daemon.api.drmaa.v2.templates import describe
from broker.daemon.api.routes.submit import submit_with
from broker.drmaa import codec
from broker.drmaa.values import ArrayRef, Capability, JobInfo, JobRef, JobTemplate, SessionRef, Version
from broker.model.errors import FitsNowhereError, InvalidError, NotFoundError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Submission
from broker.model.spec import Array
from broker.model.views import SubmitRequest
from broker.store import drmaa, drmaa2, queries
from broker.store.drmaa2 import Session

MAX_NAME_LENGTH = 1024

_ALWAYS_SUPPORTED = {
    *(Capability.CALLBACK, Capability.BULK_JOBS_MAXPARALLEL, Capability.JT_STAGING),
    *(Capability.JT_DEADLINE, Capability.JT_MAXSLOTS, Capability.JT_ACCOUNTINGID),
}


async def drms_version(call: Call) -> Version:
    return Version(*version("gridbroker").split(".", 1))


async def supports(call: Call, capability: int) -> bool:
    if capability == Capability.JT_EMAIL:
        return bool(call.daemon.settings.hook)
    return capability in _ALWAYS_SUPPORTED


async def create_session(call: Call, contact: str) -> SessionRef:
    if max(len(call.session_name), len(contact)) > MAX_NAME_LENGTH:
        raise InvalidError(f"a session's name and contact have at most {MAX_NAME_LENGTH} characters each")
    # A repeated call has the same token, and so makes the same session.
    session = Session(
        call.stored_name if call.session_name else call.token, drmaa.NAMED + call.token, contact or "broker"
    )
    name = call.user.chosen(session.name) or ""
    if not await call.daemon.store.write(drmaa2.create, session):
        raise InvalidError(f"the session {name!r} exists already; open it, or destroy it first")
    return SessionRef(name, session.contact)


async def open_session(call: Call) -> SessionRef:
    if not (session := await call.daemon.store.read(drmaa2.named, call.stored_name)):
        raise _unknown(call)
    return SessionRef(call.session_name, session.contact)


async def destroy_session(call: Call) -> None:
    if session := await call.daemon.store.read(drmaa2.named, call.stored_name):
        await call.daemon.store.write(drmaa2.destroy, session)
        call.daemon.drmaa.close(session.id)
    elif not call.is_repeat:
        raise _unknown(call)


def _unknown(call: Call) -> NotFoundError:
    return NotFoundError(f"there is no session {call.session_name!r:.200}; create it, or list the names")


async def session_names(call: Call) -> list[str]:
    sessions = await call.daemon.store.read(drmaa2.sessions)
    return [name for session in sessions if (name := call.user.chosen(session.name))]


async def categories(call: Call) -> list[str]:
    await call.session()
    return sorted(call.daemon.settings.categories)


async def session_jobs(call: Call, filter: JobInfo) -> list[JobRef]:
    jobs, viewer, takes_all = await call.members(), call.daemon.viewer, filter == JobInfo()
    return [call.ref(job) for job in jobs if takes_all or matches(info_of(job, viewer), filter)]


async def job_array(call: Call, id: str) -> ArrayRef:
    await call.session()
    (found,) = await call.find([id], arrays=True)
    if not found.submission.spec.array or found.id.member is not None:
        raise InvalidError(f"job {id} is not an array; give the id that the bulk submit returned")
    return ArrayRef(str(found.id), call.session_name, list(map(call.ref, await call.members([id]))))


async def run_job(call: Call, caller: DrmaaCaller, template: JobTemplate) -> JobRef:
    submission = await _submit(call, caller, template, None)
    return ref_to(JobId(submission.number), submission, call.session_name)


async def run_bulk_jobs(
    call: Call, caller: DrmaaCaller, template: JobTemplate, begin: int, end: int, step: int, max_parallel: int
) -> ArrayRef:
    if begin < 1:
        raise InvalidError(f"the indices of an array start at 1 or above, not at {begin}")
    if max_parallel < -1:
        raise InvalidError(f"max_parallel is a number of jobs, or unset for any number, not {max_parallel}")
    indices = Indices.span(begin, end, step)
    throttle = max_parallel if 0 < max_parallel < len(indices) else None
    submission = await _submit(call, caller, template, Array(indices, throttle, index_name=None))
    jobs = [ref_to(submission.job_id(index), submission, call.session_name) for index in indices]
    return ArrayRef(str(submission.number), call.session_name, jobs)


async def _submit(call: Call, caller: DrmaaCaller, template: JobTemplate, array: Array | None) -> Submission:
    daemon, session = call.daemon, await call.session()
    key = drmaa.key_of(session.id, call.token)
    settings = daemon.settings
    public = Settings(
        sites={}, categories=settings.categories, hook=settings.hook, portable=settings.portable
    )
    executor = daemon.executor(call.user)
    spec = await executor.in_thread(describe, template, caller, array, public, time.time())
    # The template goes first, so that no crash leaves a job without it.
    fields = encode(codec.write(JobTemplate, template, "the template"))
    await daemon.store.write(drmaa2.keep_template, session, key, fields)
    try:
        number = int((await submit_with(daemon, call.user, SubmitRequest(jobs=[spec], key=key))).ids[0])
    except (InvalidError, NotFoundError, FitsNowhereError):
        await daemon.store.write(drmaa2.drop_template, key)
        raise
    return (await daemon.store.read(queries.by_number, [number]))[number]


CALLS = (
    *(drms_version, supports, create_session, open_session, destroy_session, session_names),
    *(categories, session_jobs, job_array, run_job, run_bulk_jobs),
)
