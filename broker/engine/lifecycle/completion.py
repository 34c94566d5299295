"""Handle the collected results of an attempt, and decide whether its job is done, failed or tried again."""

from broker.engine.lifecycle.checkpoints import continues, directory_of
from broker.engine.lifecycle.evidence import end_as_vanished
from broker.engine.lifecycle.recall import apply_ending
from broker.engine.state.penalties import WHOLE_SITE
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.events import Collected, Delivery
from broker.model.evidence import Place, Stop
from broker.model.records import Attempt, DataSet, Ending, Job
from broker.model.spec import JobSpec, Workplace
from broker.model.spool import MIN_ORPHAN_DAYS, kept_name
from broker.model.states import LIMITS, Cause, State

MAX_INTERRUPTIONS = 5
QUICK_FAILURE_S = 10

_INTERRUPTIONS = {Cause.NODE_FAILURE, Cause.PREEMPTED}
_FUTILE_TO_REPEAT = {Cause.CANCELLED, Cause.DEADLINE}
_NODE_FAULTS = {Cause.NODE_FAILURE, Cause.LOST}


def will_repeat(world: World, job: Job, ending: Ending) -> bool:
    """A job runs again only if it asked for retries. Interruptions have a budget of their own."""
    if ending.cause in LIMITS:
        return job.pending is not None and not job.wish  # Only a job that grows can do better.
    spec = world.submissions[job.id.number].submission.spec
    retries = spec.retries
    if (
        not (retries or spec.continue_until)
        or job.wish
        or _succeeded(job.attempt, ending)
        or ending.cause in _FUTILE_TO_REPEAT
    ):
        return False
    if ending.cause in _INTERRUPTIONS:
        return job.interruptions < MAX_INTERRUPTIONS
    return job.retries_used < retries


def _succeeded(attempt: Attempt, ending: Ending) -> bool:
    return ending.cause is Cause.EXITED and attempt.record is not None and attempt.record.code == 0


def finished_well(attempt: Attempt, ending: Ending) -> bool:
    """Tell whether the job is done, provided that its outputs are there."""
    return _succeeded(attempt, ending) and not (attempt.record and attempt.record.unfinished)


def on_collected(world: World, event: Collected) -> None:
    site = world.sites[event.site]
    for delivery in event.deliveries:
        job = site.job_at(delivery.place)
        if not job or not (ending := job.attempt.ending):
            continue
        job.notes += [note for note in delivery.notes if note not in job.notes]
        if delivery.refusal and not _succeeded(job.attempt, ending):
            job.notes.append(f"a result came home instead of going to {delivery.refusal}")
        _note_successors(site, job)
        job.attempt.logs |= delivery.logs
        world.save_job(job)
        if delivery.problem:
            _handle_failed_delivery(world, site, job, delivery.problem)
        elif (delivery.lagging or delivery.vanished) and not lag_is_over(site, delivery.place):
            observed = site.polling.observations[delivery.place]
            observed.incomplete_since = observed.incomplete_since or world.now
            site.work.collects.failed([delivery.place], world.now)
        elif delivery.vanished:
            end_as_vanished(world, site, job)
        elif continues(spec := world.submissions[job.id.number].submission.spec, job, ending):
            _end_leg(world, site, job, delivery)
        else:
            _finish(world, site, job, _with_outputs(spec, job, ending, delivery), delivery)


def _note_successors(site: Site, job: Job) -> None:
    if job.attempt.record and (directory := job.attempt.record.shared_directory):
        note = (
            f"it submitted jobs of its own at {site.name}, which broker does not follow. Copy their results "
            f"from {directory} there, which stays for at least {MIN_ORPHAN_DAYS} days after its last change"
        )
        job.notes += [] if note in job.notes else [note]


def _end_leg(world: World, site: Site, job: Job, delivery: Delivery) -> None:
    if delivery.not_produced:
        reason = f"it is unfinished and wrote no {', '.join(delivery.not_produced)} to continue from"
        ending = Ending(Cause.MISSING_OUTPUT, f"{reason}; check --checkpoint and --signal")
        _finish(world, site, job, ending, delivery)
        return
    _cancel_leftover_task(world, job)
    job.legs += 1
    job.suspended_by_owner = False
    job.notes = [note for note in job.notes if directory_of(job.id) not in note]
    job.attempt.ending = Ending(Cause.CONTINUED, f"leg {job.legs} ended unfinished")
    world.transition(job, State.WAITING, f"to be continued, after leg {job.legs}")


def _handle_failed_delivery(world: World, site: Site, job: Job, problem: str) -> None:
    if job.wish and job.wish.kills and job.wish.made_at > (job.attempt.ended_at or 0):
        job.notes.append(f"its results were given up: {problem}")
        if world.submissions[job.id.number].submission.spec.workplace is Workplace.STAGED:
            _keep_directory(world, job)
        apply_ending(world, job, job.wish.state, job.wish.ending)
        return
    site.work.collects.failed([job.attempt.place], world.now)
    world.transition(
        job, State.STAGING_OUT, f"not transferred: {problem}. Its results stay at {site.name} meanwhile"
    )


def lag_is_over(site: Site, place: Place) -> bool:
    """Tell whether lagging outputs have had their `grace`.

    The time counts until the site was asked, because a slow reply gives its file system no more time.
    """
    observed = site.polling.observations.get(place)
    if not observed or observed.incomplete_since is None:
        return False
    return (site.work.collects.asked_at(place) or 0) > observed.incomplete_since + site.settings.grace


def _keep_directory(world: World, job: Job) -> None:
    attempt, allocation = job.attempt, world.allocation_of(job)
    # Jobs that it submitted use the directory, so it stays in place.
    if attempt.record and attempt.record.shared_directory:
        return
    attempt.kept = True
    name = kept_name(allocation.shape.owner, job.id, attempt.place, attempt.ended_at or 0)
    allocation.kept[attempt.place.slot] = name
    world.save_allocation(allocation)
    job.notes.append(f"`broker fetch --all {job.id}` brings the files that did not come home")


def _with_outputs(spec: JobSpec, job: Job, ending: Ending, delivery: Delivery) -> Ending:
    """Turn a success into a failure if an output is missing."""
    if not _succeeded(job.attempt, ending):
        return ending
    if job.attempt.record and job.attempt.record.requeued:
        return Ending(Cause.MISSING_OUTPUT, f"it asked to be requeued once more after {job.legs + 1} legs")
    if job.attempt.record and job.attempt.record.unfinished:
        reason = f"there is still no {spec.continue_until} after {job.legs + 1} legs; check --continue-until"
        return Ending(Cause.MISSING_OUTPUT, reason)
    if delivery.not_produced:
        names = ", ".join(delivery.not_produced)
        return Ending(
            Cause.MISSING_OUTPUT, f"it exited with code 0, but this output was not produced: {names}"
        )
    if delivery.refusal:
        said = f"it exited with code 0, but a result came home instead of going to {delivery.refusal}"
        return Ending(Cause.MISSING_OUTPUT, said)
    if delivery.lagging:
        return Ending(Cause.MISSING_OUTPUT, "some files that it wrote were gone before they could be fetched")
    return ending


def _finish(world: World, site: Site, job: Job, ending: Ending, delivery: Delivery) -> None:
    job.attempt.ending = ending
    job.suspended_by_owner = False
    _update_strikes(world, site, job, ending)
    _cancel_leftover_task(world, job)
    if _succeeded(job.attempt, ending):
        job.cause = Cause.EXITED
        world.transition(job, State.DONE)
        _publish(world, site, job, delivery)
    elif will_repeat(world, job, ending):
        if ending.cause in _INTERRUPTIONS:
            job.interruptions += 1
        else:
            job.retries_used += 1
        reason = f"to be tried again, after {ending.reason}"
        if ending.cause in LIMITS:
            limit = "memory" if ending.cause is Cause.MEMORY else "time"
            reason = f"to be tried again with {job.pending}, after it reached its {limit} limit"
        world.transition(job, State.WAITING, reason)
    else:
        _fail(world, job, ending, delivery)


def _publish(world: World, site: Site, job: Job, delivery: Delivery) -> None:
    for each in delivery.published:
        world.save_data_set(
            DataSet(
                id=each.id,
                owner=world.allocation_of(job).shape.owner,
                name=each.name,
                origin=f"job {job.id}",
                created_at=world.now,
                size=each.size,
                files=each.files,
                copies={site.name: each.copy},
            )
        )


def _cancel_leftover_task(world: World, job: Job) -> None:
    """There may be a spare allocation, or the scheduler may have requeued an interrupted task."""
    interrupted = not job.attempt.record or job.attempt.record.stop is Stop.SIGNAL
    if (world.allocation_of(job).doubts or interrupted) and not job.attempt.pilot:
        world.cancel_task(job)


def _fail(world: World, job: Job, ending: Ending, delivery: Delivery) -> None:
    spec = world.submissions[job.id.number].submission.spec
    may_have_more = spec.outputs is not None or delivery.withheld
    if spec.workplace is Workplace.STAGED and may_have_more and ending.cause is not Cause.NOT_STARTED:
        _keep_directory(world, job)
    if job.wish:
        apply_ending(world, job, job.wish.state, job.wish.ending)
    else:
        apply_ending(world, job, State.CANCELLED if ending.cause is Cause.CANCELLED else State.FAILED, ending)


def _update_strikes(world: World, site: Site, job: Job, ending: Ending) -> None:
    attempt = job.attempt
    if _succeeded(attempt, ending):
        site.penalties.clear_strikes(WHOLE_SITE)
        site.penalties.clear_strikes(attempt.host or WHOLE_SITE)
        # Only now is it clear that this job's quick failures elsewhere were not its own fault.
        for earlier in job.attempts[-1 - job.retries_used : -1]:
            if _failed_quickly(earlier) and (earlier.site, earlier.host) != (attempt.site, attempt.host):
                _add_strike(world, earlier, earlier.host, f"job {job.id} failed there and worked elsewhere")
    elif ending.cause in _NODE_FAULTS:
        _add_strike(world, attempt, attempt.host, ending.reason)
    elif ending.cause is Cause.DISK_FULL or (attempt.record and attempt.record.stop is Stop.SOFTWARE):
        _add_strike(world, attempt, WHOLE_SITE, ending.reason)


def _failed_quickly(attempt: Attempt) -> bool:
    return (
        attempt.record is not None
        and not (attempt.ending and attempt.ending.cause in LIMITS)
        and attempt.record.code != 0
        and (attempt.record.walltime_s or 0) < QUICK_FAILURE_S
    )


def _add_strike(world: World, attempt: Attempt, host: str | None, reason: str) -> None:
    if site := world.sites.get(attempt.site):
        site.penalties.add_strike(host or WHOLE_SITE, reason, world.now)
