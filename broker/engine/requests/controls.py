"""Handle requests to cancel, hold, release, suspend, resume and migrate jobs."""

from collections.abc import Callable

from broker.engine.lifecycle.recall import take_back
from broker.engine.placement import offers
from broker.engine.requests import amend
from broker.engine.requests.submit import HELD_REASON
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World
from broker.model.events import ControlAsked
from broker.model.indices import Indices
from broker.model.records import Ending, Job
from broker.model.states import AT_GATEWAY, ON_THE_WAY, STARTED, Cause, Control, State

CANCELLED = Ending(Cause.CANCELLED, "cancelled on request")


def on_control(world: World, event: ControlAsked) -> int:
    """Return how many jobs the control applied to. Jobs in other states are left alone."""
    count = 0
    for live, indices in amend.named_jobs(world, event.jobs):
        count += _control_unplaced(world, live, event.control, indices)
        count += sum(_CONTROLS[event.control](world, job) for job in amend.records_of(live, indices))
    return count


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
    _, match = offers.gather(world, world.part_of(job.id).shape_queue)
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
}
