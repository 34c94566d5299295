"""Learn from each step that a job takes at a site."""

from broker.matching.history import History
from broker.model.records import Allocation, Job, Role
from broker.model.sites import SiteSettings
from broker.model.states import ON_THE_WAY, State


def learn(
    history: History, site: SiteSettings, allocation: Allocation, job: Job, old: State, now: float
) -> None:
    """`job` has just left the state `old`."""
    attempt, shape = job.attempt, allocation.shape
    if old is State.STAGING_IN and job.state is State.QUEUED:
        history.note_transfer(shape, site.name, (now - attempt.placed_at) / allocation.tasks)
    elif old in ON_THE_WAY and allocation.role is not Role.BUNDLE and allocation.answered_at is not None:
        waited, started = now - max(allocation.answered_at, attempt.placed_at), attempt.started_at is not None
        history.note_wait(site.name, attempt.queue, allocation.layout.cpus, waited, started=started)
    elif job.state is State.DONE and attempt.record and attempt.record.walltime_s is not None:
        history.note_run(shape, attempt.record.walltime_s, site.speed)
