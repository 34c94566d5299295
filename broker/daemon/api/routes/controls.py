"""The route that cancels, holds, releases, suspends, resumes, migrates and retries jobs."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace
from sqlalchemy import Connection

from broker.daemon.api.router import Routes
from broker.daemon.api.routes.files import bring_kept
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.model.events import ControlAsked, RetryAsked
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Job, Submission
from broker.model.states import AT_SITE, STARTED, Control, State
from broker.model.views import Controlled, ControlRequest
from broker.staging import user_tasks
from broker.staging.snapshot.retry import RetryRequest, RetrySnapshot
from broker.staging.snapshot_cleanup import SnapshotLease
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
        return await _retry_jobs(daemon, caller, ids, same=same, resume=resume)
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


async def _retry_jobs(
    daemon: Daemon, caller: Caller, ids: Sequence[JobId], *, same: bool, resume: bool
) -> Controlled:
    found = await daemon.store.read(queries.find, ids, queries.UNSUCCESSFUL)
    notes: list[str] = []
    if resume:  # Part of what the failed attempts wrote may still be at their sites.
        with suppress(NotFoundError):
            notes += await bring_kept(daemon, caller, found, None, removes=True) or []
    manifests: dict[int, list[tuple[str | None, Indices]]] = {}
    retried = _unsuccessful(found)
    with ExitStack() as leases:
        for submission, jobs in retried:
            lease = leases.enter_context(daemon.snapshots.lease(submission.owner))
            request = RetryRequest(
                submission.spec, [(job, submission.manifest_of(job)) for job in jobs], same, resume
            )
            retaken = await _retake(daemon, submission, request, lease)
            manifests[submission.number] = [
                (name, Indices.of(job.member or 0 for job in its)) for name, its in retaken.manifests
            ]
            notes += [f"job {submission.number}: {note}" for note in retaken.notes]

        async def event() -> RetryAsked:
            return replace(await daemon.store.read(_retry_event, ids), manifests=manifests)

        count = await daemon.loop.ask(event)
    for submission, _ in retried:
        daemon.snapshots.note_replaced(
            submission.owner, submission.number, [name for name, _ in submission.manifests]
        )
    return Controlled(count, notes)


async def _retake(
    daemon: Daemon, submission: Submission, request: RetryRequest, lease: SnapshotLease
) -> RetrySnapshot:
    executor, sites = daemon.agents.executor(submission.owner), list(daemon.settings.sites)
    try:
        retaken = await executor.run(user_tasks.take_retry_snapshot, request, sites, lease.limits)
    except InvalidError as error:
        raise InvalidError(f"job {submission.number} cannot be retried: {error}") from None
    lease.manifests.extend(name for name, _ in retaken.manifests)
    return retaken


def _unsuccessful(found: list[queries.Found]) -> list[tuple[Submission, list[JobId]]]:
    """Return the failed and cancelled jobs among those that were named, grouped by submission."""
    submissions, members = dict[int, Submission](), dict[int, set[int]]()
    for each in found:
        submissions[number := each.id.number] = each.submission
        its = members.setdefault(number, set())
        its.update(job.id.member or 0 for job in each.jobs)
        for state in queries.UNSUCCESSFUL:
            unplaced = each.submission.unplaced.get(state, Indices())
            its.update(unplaced if each.id.member is None else unplaced & Indices.of([each.id.member]))
    return [
        (submissions[number], list(map(submissions[number].job_id, sorted(its))))
        for number, its in members.items()
        if its
    ]


def _retry_event(connection: Connection, ids: Sequence[JobId]) -> RetryAsked:
    found = queries.find(connection, ids, queries.UNSUCCESSFUL)
    submissions = {
        each.id.number: each.submission
        for each in found
        if set(each.submission.counts) & set(queries.UNSUCCESSFUL)
    }
    parents = {
        JobId.parse(each.job or "").number
        for submission in submissions.values()
        for each in submission.spec.after
    }
    jobs = {job.id: job for each in found for job in each.jobs}
    return RetryAsked(
        tuple(ids),
        tuple(submissions.values()),
        tuple(jobs.values()),
        queries.parent_progress(connection, parents),
    )
