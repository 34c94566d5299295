"""Handle the answers to an allocation's upload, submit, cancel and sweep."""

from broker.engine.lifecycle import pilots, refusals, stale_tasks
from broker.engine.lifecycle.recall import abandon_upload, drop_pilots_and_rivals, take_back
from broker.engine.state.site import Site
from broker.engine.state.work_queue import backoff
from broker.engine.state.world import World, rival_at
from broker.model.events import (
    Cached,
    Cancelled,
    InputsUnreadable,
    SiteUnsuitable,
    SubmitAnswered,
    Swept,
    Uploaded,
)
from broker.model.native import Accepted, Advice, Doubtful, Refused
from broker.model.records import Allocation, Ending, Job, Role, Stage, Wish
from broker.model.sites import site_name_of
from broker.model.states import ON_THE_WAY, Cause, State

MAX_DOUBTS = 4
MAX_FETCHES = 66  # With the back-off, these tries take an hour.


def on_uploaded(world: World, event: Uploaded) -> None:
    site = world.sites[event.site]
    if allocation := _end_upload(world, site, event.token):
        site.penalties.upload_failures = 0
        allocation.stage = Stage.UPLOADED
        world.save_allocation(allocation)


def on_inputs_unreadable(world: World, event: InputsUnreadable) -> None:
    site = world.sites[event.site]
    if allocation := _end_upload(world, site, event.token):
        for slot, reason in event.reasons.items():
            state = State.HELD if slot in event.changed else State.FAILED
            wish = Wish(state, Ending(Cause.MISSING_INPUT, reason), world.now)
            if job := site.jobs[event.token].get(slot):
                job.wish = _retry_fetch(world, job, wish) if slot in event.passing else wish
        abandon_upload(world, allocation, "its upload was stopped for another job's sake")


def _retry_fetch(world: World, job: Job, failure: Wish) -> Wish:
    """Delay the whole submission, because its other jobs are likely to need the same server."""
    live, index = world.submissions[job.id.number], job.id.member or 0
    failures = live.fetch_failures.pop(index, 0) + 1
    if failures >= MAX_FETCHES:
        reason = f"{failure.ending.reason}, on the last of {failures} tries; `broker retry` tries again"
        return Wish(State.FAILED, Ending(Cause.MISSING_INPUT, reason), world.now)
    live.fetch_failures[index] = failures
    if (until := world.now + backoff(failures + 2)) > live.rests_until:
        live.rests_until = until
        world.alarms.add(job.id.number, until)
    return Wish(State.WAITING, failure.ending, world.now)


def on_site_unsuitable(world: World, event: SiteUnsuitable) -> None:
    if allocation := _end_upload(world, world.sites[event.site], event.token):
        refusals.rule_out(world, allocation, None, event.reason)
        note = f"{site_name_of(event.site)}: {event.reason}"  # The job may end well elsewhere.
        for job in world.sites[event.site].jobs[event.token].values():
            job.notes += [note] * (note not in job.notes)
        abandon_upload(world, allocation, event.reason)


def on_cached(world: World, event: Cached) -> None:
    world.sites[event.site].cached_inputs = event.keys


def upload_failed(world: World, site: Site, token: str, reason: str) -> None:
    if allocation := _end_upload(world, site, token):
        reason = f"an upload failed: {reason}"
        site.penalties.add_upload_failure(reason, world.now)
        abandon_upload(world, allocation, reason)


def _end_upload(world: World, site: Site, token: str) -> Allocation | None:
    """Note that an upload is over. Return its allocation, unless that has been abandoned meanwhile."""
    world.needs_placement = True
    allocation = site.uploads.pop(token, None)
    if allocation and allocation.stage is not Stage.UPLOADING:
        world.save_allocation(allocation)
        return None
    return allocation


def on_submit_answered(world: World, event: SubmitAnswered) -> None:
    site = world.sites[event.site]
    allocation = site.allocations.get(event.token)
    if allocation and allocation.stage is Stage.ABANDONED:
        site.work.submits.answered(event.token)
        site.update_allocation_work(allocation)  # Whatever the submit made can now be cancelled.
    if not allocation or allocation.stage is not Stage.UPLOADED:
        return
    match event.outcome:
        case Accepted(ids):
            _accept(world, site, allocation, ids)
        case Refused() as refusal:
            _refuse(world, site, allocation, refusal)
        case Doubtful(reason, limit) if allocation.doubts >= MAX_DOUBTS:
            _refuse(world, site, allocation, Refused(Advice.WAIT, reason, limit))
        case Doubtful(reason):
            _doubt(world, site, allocation, reason)


def _doubt(world: World, site: Site, allocation: Allocation, reason: str) -> None:
    """Have the submit repeated. The next one looks for the receipt and the token before it sends anything."""
    allocation.doubts += 1
    site.work.submits.failed([allocation.token], world.now)
    world.save_allocation(allocation)
    said = f"{site.name} gave no clear answer to the submit, and is asked again: {reason}"
    for job in site.jobs[allocation.token].values():
        if job.state is State.STAGING_IN and not job.wish:
            world.transition(job, job.state, said)


def _accept(world: World, site: Site, allocation: Allocation, ids: tuple[str, ...]) -> None:
    allocation.stage, allocation.answered_at = Stage.ANSWERED, world.now
    world.save_allocation(allocation)
    refusals.note_acceptance(site, allocation)
    for slot, native_id in enumerate(ids, 1):
        if pilot := allocation.pilots.get(slot):
            pilot.native_id = pilot.native_id or native_id
        elif job := site.rivals.get(place := allocation.place(slot)):
            rival_at(job, place).native_id = native_id or None
            world.save_job(job)
        elif job := site.job_at(place):
            job.attempt.native_id = job.attempt.native_id or native_id or None
            if job.state is State.STAGING_IN:
                reason = job.reason if job.wish else _queued_reason(job, allocation)
                world.transition(job, State.QUEUED, reason)
            world.save_job(job)


def _queued_reason(job: Job, allocation: Allocation) -> str:
    if allocation.role is Role.BUNDLE:
        return f"it waits for its turn in a shared allocation at {allocation.site}"
    racing = f", racing with {', '.join(rival.site for rival in job.rivals)}" if job.rivals else ""
    return f"in {allocation.site}'s queue {allocation.queue}{racing}"


def _refuse(world: World, site: Site, allocation: Allocation, refusal: Refused) -> None:
    allocation.stage, allocation.answered_at = Stage.ANSWERED, world.now
    world.save_allocation(allocation)
    jobs = [job for job in site.jobs[allocation.token].values() if job.state in ON_THE_WAY]
    if refusal.advice is Advice.WAIT:
        refusals.note_limit(world, site, allocation, refusal)
    elif allocation.workers > 1:
        # The queue may only lack a way to ask for several CPUs.
        site.penalties.narrow_queues.add(allocation.queue)
    else:
        queue = allocation.queue if refusal.advice is Advice.ELSEWHERE else None
        refusals.rule_out(world, allocation, queue, f"it refused the job: {refusal.reason}")
    drop_pilots_and_rivals(world, allocation)
    # An earlier, unanswered submit may have got through, so even a refused job has to be recalled.
    for job in jobs:
        if not job.wish:
            take_back(world, job, State.WAITING, Ending(Cause.REFUSED, f"{site.name} said: {refusal.reason}"))


def on_cancelled(world: World, event: Cancelled) -> None:
    site = world.sites[event.site]
    for sighting in event.at_work:
        pilots.reinstate(world, site, sighting)
    for token, slot in event.places:
        site.work.cancels.answered(token)
        site.work.cancel_problems.pop(token, None)
        if allocation := site.allocations.get(token):
            allocation.unwanted.discard(slot)
            world.save_allocation(allocation)


def on_swept(world: World, event: Swept) -> None:
    site = world.sites[event.site]
    for token in event.tokens:
        if allocation := site.allocations.get(token):
            world.remove_allocation(allocation)
            stale_tasks.remember(world, site, allocation)
    site.work.sweeps.failed(event.busy, world.now)
