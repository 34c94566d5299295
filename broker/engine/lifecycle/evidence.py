"""Update attempts from what the spool and the scheduler say. Being unlisted once never ends an attempt."""

from collections import defaultdict
from collections.abc import Iterable

from broker.engine.lifecycle import growth, pilots, refusals, stale_tasks
from broker.engine.lifecycle.end_reason import IMPOSED, awaits_verdict, ending_of
from broker.engine.lifecycle.recall import apply_ending, choose_standby, complete_recall, take_back
from broker.engine.state.penalties import WHOLE_SITE
from broker.engine.state.site import Site
from broker.engine.state.world import World, rival_at
from broker.model.events import Chosen, Marked, Polled, Recalled, Sighted
from broker.model.evidence import AttemptStatus, Marker, Place
from broker.model.native import NativeJob, Phase
from broker.model.records import Allocation, Attempt, Ending, Gate, Job, Role, Stage
from broker.model.states import STARTED, Cause, State

MARKER_PATIENCE_S = 20  # After this, a cancel that the runner has not obeyed goes to the scheduler.
KILLED_GRACE_S = 5  # If the scheduler has killed a job, its exit record is not worth a longer wait.

_SUSPENDED_BY_OWNER = "suspended on request; `broker resume` lets it go on"
_OVER = (Phase.ENDED, Phase.STUCK)


def on_sighted(world: World, event: Sighted) -> None:
    site = world.sites[event.site]
    for sighting in event.sightings:
        job = site.job_at(sighting.place)
        if sighting.waiting:
            raced = job or site.rivals.get(sighting.place)
            if raced and raced.attempt.gate is Gate.HELD and not raced.wish:
                world.choose_winner(raced, sighting.place)
            elif raced and not job and not raced.wish:
                choose_standby(world, raced, sighting.place)
        elif job and not job.attempt.ending:
            _apply_sighting(world, site, job, sighting)
        elif allocation := _pilot_allocation(site, sighting.place):
            pilots.apply_sighting(world, site, allocation, sighting)


def _pilot_allocation(site: Site, place: Place) -> Allocation | None:
    allocation = site.allocations.get(place.token)
    return allocation if allocation and place.slot in allocation.pilots else None


def on_chosen(world: World, event: Chosen) -> None:
    for job in filter(None, map(world.sites[event.site].job_at, event.places)):
        job.attempt.gate = Gate.OPEN
        world.save_job(job)


def on_recalled(world: World, event: Recalled) -> None:
    on_sighted(world, event)
    # A recall that is still pending has shown no winner, so it is tried again.
    world.sites[event.site].work.recalls.failed([sighting.place for sighting in event.sightings], world.now)


def on_marked(world: World, event: Marked) -> None:
    site = world.sites[event.site]
    for place, marker in event.markers:
        site.work.marks.answered(place)
        if job := site.job_at(place):
            job.attempt.marker = marker
            if job.state in STARTED and marker is Marker.SUSPEND:
                world.transition(job, State.SUSPENDED, _SUSPENDED_BY_OWNER)
            elif job.state in STARTED:
                world.transition(job, State.RUNNING)
            world.save_job(job)


def _apply_sighting(world: World, site: Site, job: Job, sighting: AttemptStatus) -> None:
    attempt = job.attempt
    if sighting.recalled_as and sighting.recalled_as == attempt.recall_name:
        complete_recall(world, job)
    elif sighting.recalled_as:
        # We have no record of that name, so the recall was made before the store was restored.
        attempt.ending = Ending(Cause.LOST, "it may have run elsewhere; check, then `broker release` it")
        apply_ending(world, job, State.HELD, attempt.ending)
    elif sighting.claimed_by is not None:
        if attempt.started_at is None:
            _start(world, site, job, sighting)
        if sighting.host and not attempt.host:
            attempt.host = _machine_name(site, sighting.host)
            world.save_job(job)
        if sighting.record and not attempt.record:
            attempt.record, attempt.ended_at = sighting.record, world.now
            if awaits_verdict(site, job):
                reason = f"it has ended, and {site.name}'s scheduler is asked how"
                world.transition(job, State.STAGING_OUT, reason)
            else:
                end_attempt(world, site, job)


def _start(world: World, site: Site, job: Job, sighting: AttemptStatus) -> None:
    attempt = job.attempt
    attempt.started_at = world.now
    attempt.native_id = sighting.claimed_by or attempt.native_id  # A spare allocation may have won.
    attempt.pilot = sighting.claimant if world.allocation_of(job).role is Role.BUNDLE else None
    attempt.verdict = None
    attempt.gate = Gate.OPEN  # After a restore, the record may not show that it was chosen.
    world.drop_rivals(job)
    site.polling.observations.pop(attempt.place, None)
    site.load.stalled.pop(world.allocation_of(job).shape, None)
    if job.wish and not job.wish.kills:
        if job.wish.state is State.HELD:
            job.notes.append("it started before it could be held")
        job.wish = None
    world.transition(job, State.RUNNING)


def _machine_name(site: Site, host: str) -> str:
    inventory = site.record.inventory
    return inventory.full_names.get(host.partition(".")[0], host) if inventory else host


def end_attempt(world: World, site: Site, job: Job, ending: Ending | None = None) -> None:
    """Fix how the attempt ended, which makes its results due for collection."""
    attempt = job.attempt
    attempt.ending = ending or ending_of(site, job, world.allocation_of(job).layout)
    attempt.ended_at = attempt.ended_at or world.now
    world.transition(job, State.STAGING_OUT, f"its files are on their way from {site.name}")
    growth.plan(world, site, job, attempt.ending)


def on_polled(world: World, event: Polled) -> None:
    site = world.sites[event.site]
    site.polling.answered()
    on_sighted(world, event)
    refusals.note_listing(world, site, event.listed)
    at_limit = {native.name for native in event.listed if native.limit} if site.load.queued else set()
    site.load.set_limited(filter(None, map(site.allocations.get, at_limit)))
    stale_tasks.review(world, site, event.listed)
    listed, history = _NativeJobs(event.listed), _NativeJobs(event.history)
    for sighting in event.sightings:
        job = site.job_at(sighting.place)
        if allocation := _pilot_allocation(site, sighting.place):
            pilots.apply_poll(world, site, allocation, sighting, listed.by_place[sighting.place])
        elif sighting.place in site.rivals:
            _poll_rival(world, site, sighting.place, listed.by_place[sighting.place])
        elif job and not job.attempt.ending and _should_be_listed(world, job, sighting):
            natives = listed.of(job.attempt)
            is_unclaimed = job.attempt.started_at is None and not sighting.vanished
            if is_unclaimed and (said := refusals.never_starts_reason(world, site, natives)):
                _take_back_never_starting(world, site, job, said)
            elif alive := next((native for native in natives if native.phase not in _OVER), None):
                _note_listed(world, site, job, alive, sighting)
                if is_unclaimed and not job.wish:
                    _check_launch(world, site, job, alive)
            else:
                _note_verdict(world, site, job, natives + history.of(job.attempt))
                _note_unlisted(world, site, job, sighting)


def _take_back_never_starting(world: World, site: Site, job: Job, said: str) -> None:
    """The native job is cancelled only once the ticket is ours, since a limit may be raised meanwhile."""
    refusals.note_never_starts(world, site, world.allocation_of(job), said)
    if not job.wish:
        reason = f"{site.name}'s queue {job.attempt.queue} can never start it: {said}"
        take_back(world, job, State.WAITING, Ending(Cause.REFUSED, reason))


def _poll_rival(world: World, site: Site, place: Place, natives: list[NativeJob]) -> None:
    job, allocation, observed = site.rivals[place], site.allocations[place.token], site.polling.observations
    if said := refusals.never_starts_reason(world, site, natives):
        refusals.note_never_starts(world, site, allocation, said)
        world.drop_rival(job, rival_at(job, place))
    elif allocation.stage is not Stage.ANSWERED or any(native.phase not in _OVER for native in natives):
        observed.pop(place, None)
    elif site.polling.sent_at > observed[place].note_unlisted("", world.now) + site.settings.grace:
        world.drop_rival(job, rival_at(job, place))  # Its runner has waited for our choice in vain.


def _should_be_listed(world: World, job: Job, sighting: AttemptStatus) -> bool:
    """A packed job is not listed until a pilot has it, nor a race's winner until its submit is answered."""
    allocation = world.allocation_of(job)
    if allocation.role is Role.BUNDLE:
        return job.attempt.started_at is not None or sighting.vanished
    return allocation.stage is Stage.ANSWERED


class _NativeJobs:
    """A scheduler's listing. Native ids are reused, so an id is believed only under its token."""

    def __init__(self, natives: Iterable[NativeJob]) -> None:
        self.by_place: defaultdict[Place, list[NativeJob]] = defaultdict(list)
        self._by_id: defaultdict[tuple[str, str | None], list[NativeJob]] = defaultdict(list)
        for native in natives:
            self.by_place[Place(native.name, native.task)].append(native)
            self._by_id[native.name, native.id].append(native)

    def of(self, attempt: Attempt) -> list[NativeJob]:
        """Return the attempt's native jobs. Once it is claimed, only the one that the claim names counts."""
        if attempt.started_at is None:
            return self.by_place[attempt.place]
        return self._by_id[attempt.pilot or attempt.place.token, attempt.native_id]


def _note_listed(world: World, site: Site, job: Job, native: NativeJob, sighting: AttemptStatus) -> None:
    observed, attempt = site.polling.observations[sighting.place], job.attempt
    observed.scheduler_reason, observed.heartbeat = native.reason, sighting.heartbeat
    observed.is_booting, observed.at_limit = native.is_booting, native.limit is not None
    if attempt.record and native.phase is not Phase.RUNNING:
        end_attempt(world, site, job)  # The scheduler has requeued it, so no verdict will come.
        return
    observed.missing_since = None
    # A task can outlast its job, so the spool must also show a claim without an end.
    is_at_work = native.phase is Phase.RUNNING and sighting.claimed_by is not None and not sighting.record
    if job.restored and job.state in STARTED and is_at_work:
        job.restored = False  # The job has been here all along, so it has not run elsewhere.
        world.save_job(job)
    _note_marker(world, job, sighting)
    if job.wish and job.wish.kills and world.now - job.wish.made_at > MARKER_PATIENCE_S:
        world.cancel_task(job)
    if job.state is State.QUEUED and not job.wish:
        held = "held" if native.phase is Phase.HELD else "queued"
        reason = f"{held} at {site.name}" + (f": {native.reason}" if native.reason else "")
        if reason != job.reason:
            world.transition(job, State.QUEUED, reason)
    elif job.state in STARTED and not job.suspended_by_owner and attempt.marker is Marker.RUN:
        suspended = native.phase is Phase.SUSPENDED
        if suspended != (job.state is State.SUSPENDED):
            reason = f"suspended by {site.name}'s scheduler, and goes on when that resumes it"
            world.transition(job, *((State.SUSPENDED, reason) if suspended else (State.RUNNING,)))


def _check_launch(world: World, site: Site, job: Job, native: NativeJob) -> None:
    observed = site.polling.observations[job.attempt.place]
    if stale_tasks.was_never_launched(site, observed, native, _drops(site, job)):
        _take_back_dropped(world, site, job, "never started it", stale_tasks.NEVER_LAUNCHED)


def _note_verdict(world: World, site: Site, job: Job, natives: list[NativeJob]) -> None:
    over = [native for native in natives if native.phase in _OVER]
    observed = site.polling.observations[job.attempt.place]
    if any(native.phase is Phase.STUCK for native in over):
        observed.was_stuck = True
        world.cancel_task(job)
    elif observed.was_stuck:
        return
    if clearest := next((native for native in over if native.cause), over[0] if over else None):
        job.attempt.verdict = Ending(clearest.cause or Cause.LOST, clearest.reason)
        world.save_job(job)


def _note_marker(world: World, job: Job, sighting: AttemptStatus) -> None:
    """Record the marker that is really there, since a request that timed out may have got through."""
    attempt = job.attempt
    if attempt.marker is not Marker.CANCEL and sighting.suspended != (attempt.marker is Marker.SUSPEND):
        attempt.marker = Marker.SUSPEND if sighting.suspended else Marker.RUN
        world.save_job(job)


def _note_unlisted(world: World, site: Site, job: Job, sighting: AttemptStatus) -> None:
    observed, attempt = site.polling.observations[sighting.place], job.attempt
    if sighting.claimed_by is not None and not attempt.record:
        _note_marker(world, job, sighting)
    missing_since = observed.note_unlisted(sighting.heartbeat, world.now)
    killed = attempt.verdict is not None and attempt.verdict.cause in IMPOSED
    grace = min(site.settings.grace, KILLED_GRACE_S) if killed else site.settings.grace
    # The time counts until the poll was sent, because a slow reply gives the file system no more time.
    overdue = site.polling.sent_at > missing_since + grace
    if attempt.record:
        if attempt.verdict or overdue:
            end_attempt(world, site, job)
    elif sighting.vanished:
        if overdue:
            end_as_vanished(world, site, job)
    elif attempt.started_at is not None:
        if overdue:
            attempt.ended_at = missing_since  # The wait for an exit record is not run time.
            end_attempt(world, site, job)
    elif (attempt.verdict or overdue) and not job.wish:
        _note_dropped(world, site, job)


def _note_dropped(world: World, site: Site, job: Job) -> None:
    """Recall an attempt whose allocation has ended without claiming the ticket."""
    attempt = job.attempt
    said = attempt.verdict.reason if attempt.verdict else "it is no longer listed"
    if attempt.verdict and attempt.verdict.cause is Cause.CANCELLED and not job.restored:
        reason = (
            f"it was cancelled from outside, at {site.name}, before it started ({site.name} says: {said})"
        )
        take_back(world, job, State.WAITING, Ending(Cause.CANCELLED, reason))
        return
    _take_back_dropped(world, site, job, "ended without starting it", said)


def _drops(site: Site, job: Job) -> int:
    return sum(
        each.site == site.name and each.ending is not None and each.ending.cause is Cause.DROPPED
        for each in job.attempts
    )


def _take_back_dropped(world: World, site: Site, job: Job, what: str, said: str) -> None:
    attempt, reason = job.attempt, f"its allocation at {site.name} {what} ({said})"
    # A raced runner may have timed out while it waited for our choice.
    raced = world.allocation_of(job).role is Role.RACING
    if not raced and not job.restored:
        hint = "does the queue take such jobs, and do its nodes see the `spool`?"
        site.penalties.add_strike(WHOLE_SITE, f"{reason}; {hint}", world.now)
        if _drops(site, job) + 1 >= refusals.MAX_DROPS:
            refusals.rule_out(
                world, world.allocation_of(job), attempt.queue, f"it keeps dropping the job ({said}); {hint}"
            )
    take_back(world, job, State.WAITING, Ending(Cause.DROPPED, reason))


def end_as_vanished(world: World, site: Site, job: Job) -> None:
    """End an attempt whose directory is gone. Without the ticket, nobody can tell whether the job ran."""
    reason = (
        f"its directory at {site.name} was removed, so it may have run; `broker retry {job.id}` runs it again"
    )
    job.attempt.ending, job.attempt.ended_at = Ending(Cause.VANISHED, reason), world.now
    if job.wish and job.wish.kills:
        apply_ending(world, job, job.wish.state, job.wish.ending)
    else:
        apply_ending(world, job, State.HELD if job.restored else State.FAILED, job.attempt.ending)
