"""Take the snapshots for a retry, and then ask the engine for it."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from broker.daemon.api.routes.files import bring_kept
from broker.daemon.context import Daemon
from broker.model.amendments import AS_SUBMITTED, Amendment
from broker.model.callers import Caller
from broker.model.errors import InvalidError, NotFoundError
from broker.model.events import RetryAsked
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Submission
from broker.model.states import UNSUCCESSFUL, State
from broker.model.views import Controlled
from broker.staging import user_tasks
from broker.staging.snapshot.retry import RetryRequest, RetrySnapshot
from broker.staging.snapshot_cleanup import SnapshotLease
from broker.store import queries


class RetryOptions(NamedTuple):
    same: bool = False
    resume: bool = False
    states: tuple[State, ...] = UNSUCCESSFUL
    change: Amendment = AS_SUBMITTED


PLAIN_RETRY = RetryOptions()


async def retry_jobs(
    daemon: Daemon, caller: Caller, ids: Sequence[JobId], options: RetryOptions
) -> Controlled:
    same, resume, states, change = options
    found = await daemon.store.read(queries.find, ids, states)
    notes: list[str] = []
    if resume:  # Part of what the failed attempts wrote may still be at their sites.
        with suppress(NotFoundError):
            notes += await bring_kept(daemon, caller, found, None, removes=True) or []
    manifests: dict[int, list[tuple[str | None, Indices]]] = {}
    retried = _in_states(found, states)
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
            return replace(
                await daemon.store.read(_retry_event, ids, states), manifests=manifests, change=change
            )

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


def _in_states(found: list[queries.Found], states: Sequence[State]) -> list[tuple[Submission, list[JobId]]]:
    """Return those of the named jobs that are in these states, grouped by submission."""
    submissions, members = dict[int, Submission](), dict[int, set[int]]()
    for each in found:
        submissions[number := each.id.number] = each.submission
        its = members.setdefault(number, set())
        its.update(job.id.member or 0 for job in each.jobs)
        for state in states:
            unplaced = each.submission.unplaced.get(state, Indices())
            if each.id.member is None:
                its.update(unplaced)
            elif each.id.member in unplaced:
                its.add(each.id.member)
    return [
        (submissions[number], list(map(submissions[number].job_id, sorted(its))))
        for number, its in members.items()
        if its
    ]


def _retry_event(connection: Connection, ids: Sequence[JobId], states: tuple[State, ...]) -> RetryAsked:
    found = queries.find(connection, ids, states)
    submissions = {
        each.id.number: each.submission for each in found if set(each.submission.counts) & set(states)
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
        states=states,
    )
