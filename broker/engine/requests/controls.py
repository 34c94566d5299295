"""Handle requests to cancel, hold, release, suspend, resume, migrate and retry jobs."""

from collections.abc import Callable

from broker.engine.lifecycle import dependencies
from broker.engine.lifecycle.recall import take_back
from broker.engine.placement import offers
from broker.engine.requests import data_sets
from broker.engine.requests.submit import HELD_REASON
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World
from broker.model.data_sets import data_outputs
from broker.model.errors import WrongStateError
from broker.model.events import ControlAsked, ParentProgress, RetryAsked
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Ending, Job, Submission
from broker.model.states import AT_GATEWAY, ON_THE_WAY, STARTED, Cause, Control, State

CANCELLED = Ending(Cause.CANCELLED, "cancelled on request")
UNSUCCESSFUL = (State.FAILED, State.CANCELLED)


def on_control(world: World, event: ControlAsked) -> int:
    """Return how many jobs the control applied to. Jobs in other states are left alone."""
    count = 0
    for job_id in event.jobs:
        if live := world.submissions.get(job_id.number):
            indices = _named(live, job_id)
            count += _control_unplaced(world, live, event.control, indices)
            jobs = live.jobs.values() if job_id.member is None else [live.jobs.get(job_id.member)]
            count += sum(_CONTROLS[event.control](world, job) for job in list(filter(None, jobs)))
    return count


def _named(live: LiveSubmission, job_id: JobId) -> Indices:
    return live.submission.indices if job_id.member is None else Indices.of([job_id.member])


def _control_unplaced(world: World, live: LiveSubmission, control: Control, indices: Indices) -> int:
    count = 0
    for old, new, why in _UNPLACED_MOVES.get(control, ()):
        moving = live.unplaced(old) & indices
        world.transition_unplaced(live, moving, old, new, why)
        count += len(moving)
    return count


def end_all(world: World, live: LiveSubmission, ending: Ending) -> None:
    for state in sorted(AT_GATEWAY):
        world.transition_unplaced(live, live.unplaced(state), state, State.FAILED, ending)
    for job in list(live.jobs.values()):
        if job.state is not State.STAGING_OUT and not _is_being_killed(job):
            take_back(world, job, State.FAILED, ending)


def _is_being_killed(job: Job) -> bool:
    return job.wish is not None and job.wish.kills


def _cancel(world: World, job: Job) -> bool:
    if not _is_being_killed(job) or job.state is State.STAGING_OUT:
        take_back(world, job, State.CANCELLED, CANCELLED)
    if job.state is State.STAGING_OUT:
        world.sites[job.attempt.site].work.collects.retry_now()  # The results get one last try.
    return True


def _hold(world: World, job: Job) -> bool:
    if _is_being_killed(job) or (job.state is not State.WAITING and job.state not in ON_THE_WAY):
        return False
    take_back(world, job, State.HELD, Ending(Cause.TAKEN_BACK, HELD_REASON))
    return True


def _release(world: World, job: Job) -> bool:
    if job.state is not State.HELD and not (job.wish and job.wish.state is State.HELD):
        return False
    if job.state is State.HELD:
        job.restored = False
    take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, "released"))
    return True


def _suspension(suspend: bool) -> Callable[[World, Job], bool]:
    def control(world: World, job: Job) -> bool:
        if job.state not in STARTED or job.suspended_by_owner == suspend:
            return False
        job.suspended_by_owner = suspend
        world.save_job(job)
        return True

    return control


def _migrate(world: World, job: Job) -> bool:
    if job.state not in ON_THE_WAY or job.wish:
        return False
    _, match = offers.gather(world, world.submissions[job.id.number].shape_queue)
    if all(verdict.site == job.attempt.site or verdict.fit == "never" for verdict in match.verdicts):
        return False
    job.shuns = job.attempt.site
    take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, f"moved from {job.shuns} on request"))
    return True


_CONTROLS = {
    Control.CANCEL: _cancel,
    Control.HOLD: _hold,
    Control.RELEASE: _release,
    Control.SUSPEND: _suspension(True),
    Control.RESUME: _suspension(False),
    Control.MIGRATE: _migrate,
}
_UNPLACED_MOVES: dict[Control, list[tuple[State, State, Ending | str]]] = {
    Control.CANCEL: [(State.WAITING, State.CANCELLED, CANCELLED), (State.HELD, State.CANCELLED, CANCELLED)],
    Control.HOLD: [(State.WAITING, State.HELD, HELD_REASON)],
    Control.RELEASE: [(State.HELD, State.WAITING, "released")],
    Control.RETRY: [(state, State.WAITING, "retried on request") for state in UNSUCCESSFUL],
}


def on_retry(world: World, event: RetryAsked) -> int:
    for submission in event.submissions:
        if submission.spec.deadline and submission.spec.deadline <= world.now:
            raise WrongStateError(f"the deadline of job {submission.number} has passed; submit it anew")
    publishing = (each for each in event.submissions if data_outputs(each.spec))
    data_sets.check_retry(world, ((each, _retried(event, each)) for each in publishing))
    parents = dict(event.parents)
    count = 0
    for submission in sorted(event.submissions, key=lambda submission: submission.number):
        number = submission.number
        live = world.submissions.get(number) or world.add_submission(submission)
        live.submission.ended_at = None
        indices = Indices()
        for job_id in event.jobs:
            indices |= _named(live, job_id) if job_id.number == number else Indices()
        jobs = [job for job in event.unsuccessful if job.id.number == number]
        _change_manifests(live.submission, event.manifests.get(number, []))
        count += _control_unplaced(world, live, Control.RETRY, indices) + len(jobs)
        for job in jobs:
            job.cause = job.ended_at = None
            job.retries_used = job.interruptions = job.moves = 0
            job.suspended_by_owner, job.notes = False, []
            world.transition(job, State.WAITING, "retried on request")
        if standing := parents.get(number):
            parents[number] = ParentProgress(
                standing.indices, standing.done, standing.unsuccessful - indices, standing.is_array
            )
        dependencies.resolve_parents(world, live, parents)
        world.save_submission(live)
    return count


def _retried(event: RetryAsked, submission: Submission) -> set[int]:
    named = {job.member for job in event.jobs if job.number == submission.number}
    unplaced = (index for state in UNSUCCESSFUL for index in submission.unplaced.get(state, ()))
    placed = {job.id.member or 0 for job in event.unsuccessful if job.id.number == submission.number}
    return placed | {index for index in unplaced if None in named or index in named}


def _change_manifests(submission: Submission, new: list[tuple[str | None, Indices]]) -> None:
    users = dict(submission.manifests)
    for manifest, retried in new:
        users = {name: indices - retried for name, indices in users.items()}
        if manifest:
            users[manifest] = users.get(manifest, Indices()) | retried
    submission.manifests = tuple((name, indices) for name, indices in users.items() if indices)
