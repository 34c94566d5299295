"""Run failed and cancelled jobs again, perhaps with other resources."""

from typing import NamedTuple

from msgspec.structs import replace

from broker.engine.lifecycle import dependencies
from broker.engine.requests import amend, data_sets
from broker.engine.state.shape_queue import NONE, LiveSubmission
from broker.engine.state.world import World
from broker.model.data_sets import data_outputs
from broker.model.errors import WrongStateError
from broker.model.events import RetryAsked
from broker.model.indices import Indices
from broker.model.records import Job, Submission
from broker.model.states import State

_REASON = "retried on request"


class _Retried(NamedTuple):
    submission: Submission
    unplaced: Indices
    jobs: list[Job]

    @property
    def indices(self) -> Indices:
        return self.unplaced | Indices.of(job.id.member or 0 for job in self.jobs)


def on_retry(world: World, event: RetryAsked) -> int:
    """Return how many jobs are retried. If one cannot be, none is."""
    retried = _retried(event)
    for submission, unplaced, jobs in retried:
        if submission.spec.deadline and submission.spec.deadline <= world.now:
            raise WrongStateError(f"the deadline of job {submission.number} has passed; submit it anew")
        if event.change:
            amend.check(world, submission, unplaced, jobs, event.change)
    publishing = (each for each in retried if data_outputs(each.submission.spec))
    data_sets.check_retry(world, ((each.submission, set(each.indices)) for each in publishing))
    parents = dict(event.parents)
    for each in retried:
        number = each.submission.number
        live = world.submissions.get(number) or world.add_submission(each.submission)
        _revive(world, live, each, event)
        if standing := parents.get(number):
            parents[number] = replace(standing, unsuccessful=standing.unsuccessful - each.indices)
        dependencies.resolve_parents(world, live, parents)
        world.save_submission(live)
    return sum(len(each.unplaced) + len(each.jobs) for each in retried)


def _retried(event: RetryAsked) -> list[_Retried]:
    """Return the jobs by submission, with parents before their children."""
    named, retried = amend.named_indices(event.jobs), []
    records: dict[int, list[Job]] = {}
    for job in event.unsuccessful:
        if job.state in event.states:
            records.setdefault(job.id.number, []).append(job)
    for submission in sorted(event.submissions, key=lambda submission: submission.number):
        unplaced = NONE
        for state in event.states:
            unplaced |= submission.unplaced.get(state, NONE)
        unplaced &= named[submission.number] or submission.indices
        if (jobs := records.get(submission.number, [])) or unplaced:
            retried.append(_Retried(submission, unplaced, jobs))
    return retried


def _revive(world: World, live: LiveSubmission, retried: _Retried, event: RetryAsked) -> None:
    reason = f"{_REASON}, with {event.change}" if event.change else _REASON
    live.submission.ended_at = None
    _change_manifests(live.submission, event.manifests.get(live.submission.number, []))
    amend.amend_unplaced(world, live, retried.unplaced, event.change)
    for state in event.states:
        world.transition_unplaced(live, live.unplaced(state) & retried.unplaced, state, State.WAITING, reason)
    for job in retried.jobs:
        job.cause = job.ended_at = None
        job.retries_used = job.interruptions = job.moves = 0
        job.suspended_by_owner, job.notes = False, []
        job.amendment = job.amendment.then(event.change)
        world.transition(job, State.WAITING, reason)


def _change_manifests(submission: Submission, new: list[tuple[str | None, Indices]]) -> None:
    users = dict(submission.manifests)
    for manifest, retried in new:
        users = {name: indices - retried for name, indices in users.items()}
        if manifest:
            users[manifest] = users.get(manifest, Indices()) | retried
    submission.manifests = tuple((name, indices) for name, indices in users.items() if indices)
