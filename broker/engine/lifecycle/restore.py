"""Make a restored backup safe to go on from. Anything may have happened to its jobs since it was taken."""

from broker.engine.lifecycle.recall import take_back
from broker.engine.state.world import RESTORED, World
from broker.matching.policies import BUILT_IN
from broker.model.records import Changes, Gate, Job, LiveRecords, Stage
from broker.model.states import AT_GATEWAY, State

_UNANSWERED = (Stage.UPLOADING, Stage.UPLOADED)


def distrust(snapshot: LiveRecords, *, seed: int, now: float) -> Changes:
    """Hold the jobs at the gateway. A job at a site goes on there, but is never sent anywhere again."""
    world = World(snapshot, seed, now, BUILT_IN.__getitem__)
    # These may since have been submitted, or abandoned with their tickets left. Only a recall can tell.
    unanswered = {each.token: each for each in snapshot.allocations if each.stage in _UNANSWERED}
    for allocation in unanswered.values():
        allocation.stage, allocation.answered_at = Stage.ANSWERED, now
        allocation.doubts += 1
        world.save_allocation(allocation)
    for live in world.submissions.values():
        waiting = live.unplaced(State.WAITING)
        world.transition_unplaced(live, waiting, State.WAITING, State.HELD, RESTORED.reason)
        if live.unplaced(State.HELD):
            live.submission.endings[State.HELD] = RESTORED
            world.save_submission(live)
        for job in list(live.jobs.values()):
            job.restored = True
            if job.state in AT_GATEWAY or _is_undecided(job, job.attempt.place.token in unanswered):
                take_back(world, job, State.HELD, RESTORED)
            world.save_job(job)
    return world.changes


def _is_undecided(job: Job, unanswered: bool) -> bool:
    """Tell whether the job may have gone elsewhere after the backup, with this ticket left as it was."""
    if job.attempt.started_at is not None or (job.wish and job.wish.kills):
        return False
    return unanswered or job.attempt.gate is Gate.HELD
