"""Learn transfer times, waits and run times from each change of a job's state."""

from collections.abc import Iterator
from itertools import pairwise

from broker.engine.state.site import Site
from broker.matching.history import History
from broker.model.records import Attempt, Job, Role
from broker.model.states import ON_THE_WAY, STARTED, Cause, State

_PAUSE_S = 60  # A job that stays at the gateway for longer between two attempts may have been held.


def learn_timings(history: History, site: Site, job: Job, old: State, now: float) -> None:
    """Tell the history how long the job was in the state that it has just left."""
    attempt = job.attempt
    allocation = site.allocations[attempt.place.token]
    if old in ON_THE_WAY and job.state in STARTED and allocation.role is not Role.BUNDLE:
        for each in _since_last_pause(job):
            history.note_start(each.site, allocation.layout.cpus, now - each.placed_at)
    if old is State.STAGING_IN and job.state is State.QUEUED:
        history.note_transfer(allocation.shape, attempt.site, (now - attempt.placed_at) / allocation.tasks)
    elif old in ON_THE_WAY and allocation.role is not Role.BUNDLE and allocation.answered_at is not None:
        seconds = now - max(allocation.answered_at, attempt.placed_at)
        cpus, started = allocation.layout.cpus, attempt.started_at is not None
        history.note_wait(attempt.site, attempt.queue, cpus, seconds, started=started)
    elif job.state is State.DONE and attempt.record and attempt.record.walltime_s is not None:
        history.note_run(allocation.shape, attempt.record.walltime_s, site.settings.speed)


def _since_last_pause(job: Job) -> Iterator[Attempt]:
    """Yield the present attempt, and those from which the job was moved on without being held."""
    yield job.attempt
    for later, earlier in pairwise(reversed(job.attempts)):
        was_moved = earlier.ending and earlier.ending.cause is Cause.TAKEN_BACK
        if not was_moved or later.placed_at > (earlier.ended_at or 0) + _PAUSE_S:
            return
        yield earlier
