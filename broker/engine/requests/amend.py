"""Change what jobs ask for before they start. A job that is queued at a site is taken back first."""

from collections.abc import Iterable, Iterator

from broker.engine.lifecycle.recall import take_back
from broker.engine.requests import submit
from broker.engine.state.shape_queue import NONE, LiveSubmission
from broker.engine.state.world import World
from broker.model.amendments import Amendment
from broker.model.events import UpdateAsked, Updated
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Ending, Job, Submission
from broker.model.states import AT_GATEWAY, ON_THE_WAY, Cause, State
from broker.model.validation import validate


def on_update(world: World, event: UpdateAsked) -> Updated:
    """If one job could never run as changed, none is changed."""
    chosen = [
        (live, _unplaced(live) & indices, list(filter(_has_not_started, records_of(live, indices))))
        for live, indices in named_jobs(world, event.jobs)
    ]
    for live, unplaced, jobs in chosen:
        check(world, live.submission, unplaced, jobs, event.change)
    count = 0
    for live, unplaced, jobs in chosen:
        amend_unplaced(world, live, unplaced, event.change)
        for state in sorted(AT_GATEWAY):
            if changed := live.unplaced(state) & unplaced:
                world.log_unplaced(live.submission, changed, state, f"updated to {event.change}")
        for job in jobs:
            _update(world, job, event.change)
        count += len(unplaced) + len(jobs)
    recalled = [job.id for _, _, jobs in chosen for job in jobs if job.pending is not None]
    return Updated(count, tuple(recalled))


def named_indices(ids: Iterable[JobId]) -> dict[int, Indices | None]:
    """Group ids by their submission. None stands for all its jobs."""
    members: dict[int, list[int | None]] = {}
    for number, member in ids:
        members.setdefault(number, []).append(member)
    return {
        number: None if None in its else Indices.of(each or 0 for each in its)
        for number, its in members.items()
    }


def named_jobs(world: World, ids: Iterable[JobId]) -> Iterator[tuple[LiveSubmission, Indices]]:
    for number, indices in named_indices(ids).items():
        if live := world.submissions.get(number):
            yield live, indices or live.submission.indices


def records_of(live: LiveSubmission, indices: Indices) -> list[Job]:
    if len(indices) < len(live.jobs):
        return [job for index in indices if (job := live.jobs.get(index))]
    return [job for index, job in live.jobs.items() if index in indices]


def _unplaced(live: LiveSubmission) -> Indices:
    return live.unplaced(State.WAITING) | live.unplaced(State.HELD)


def _has_not_started(job: Job) -> bool:
    return job.state in AT_GATEWAY or (job.state in ON_THE_WAY and not (job.wish and job.wish.kills))


def check(
    world: World, submission: Submission, unplaced: Indices, jobs: Iterable[Job], change: Amendment
) -> None:
    """Raise if no site could ever run one of these jobs after the change."""
    present = [*submission.by_amendment(unplaced), *(job.next_amendment for job in jobs)]
    for amendment in dict.fromkeys(present):
        validate(spec := amendment.then(change).applied_to(submission.spec))
        submit.check_shape(world, spec.shape(submission.owner))


def amend_unplaced(world: World, live: LiveSubmission, indices: Indices, change: Amendment) -> None:
    if not indices or not change:
        return
    submission, unplaced = live.submission, NONE
    for each in submission.unplaced.values():
        unplaced |= each
    groups = submission.by_amendment(unplaced - indices)
    for amendment, its in submission.by_amendment(indices).items():
        groups[amendment.then(change)] = groups.get(amendment.then(change), NONE) | its
    submission.amendments = tuple((amendment, its) for amendment, its in groups.items() if amendment)
    world.save_submission(live)
    world.needs_placement = True


def _update(world: World, job: Job, change: Amendment) -> None:
    submission, amendment = world.submissions[job.id.number].submission, job.next_amendment.then(change)
    shape = amendment.applied_to(submission.spec).shape(submission.owner)
    # A job keeps its place in a site's queue if it asks the same of the site as before.
    if job.state in AT_GATEWAY or shape == world.allocation_of(job).shape:
        world.amend(job, amendment)
        return
    job.pending = amendment
    if not job.wish:
        take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, f"updated to {change}"))
    world.save_job(job)
