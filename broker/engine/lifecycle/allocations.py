"""From an upload to a scheduler's answer."""

import heapq

from broker.engine.lifecycle import pilots, refusals
from broker.engine.lifecycle.recall import abandon, disband, take_back
from broker.engine.state.site import Pause, Site
from broker.engine.state.work_queue import backoff
from broker.engine.state.world import World
from broker.model.events import Cached, Cancelled, InputsUnreadable, SubmitAnswered, Swept, Uploaded
from broker.model.native import Accepted, Advice, Doubtful, Refused
from broker.model.records import Allocation, Ending, Job, Role, Stage, Wish
from broker.model.states import ON_THE_WAY, Cause, State

MAX_DOUBTS = 4
MAX_FETCHES = 66  # an hour's worth


def on_uploaded(world: World, event: Uploaded) -> None:
    site = world.sites[event.site]
    if allocation := _end_upload(world, site, event.token):
        site.upload_failures = 0
        allocation.stage = Stage.UPLOADED
        world.save_allocation(allocation)


def on_inputs_unreadable(world: World, event: InputsUnreadable) -> None:
    site = world.sites[event.site]
    if allocation := _end_upload(world, site, event.token):
        for slot, reason in event.reasons.items():
            state = State.HELD if slot in event.changed else State.FAILED
            wish = Wish(state, Ending(Cause.MISSING_INPUT, reason), world.now)
            if job := site.members[event.token].get(slot):
                job.wish = _try_again(world, job, wish) if slot in event.passing else wish
        abandon(world, allocation, "its upload was stopped for another job's sake")


def _try_again(world: World, job: Job, failure: Wish) -> Wish:
    """The whole submission rests, since its jobs are likely to need the same server."""
    entry, index = world.entries[job.id.number], job.id.member or 0
    failures = entry.fetch_failures.pop(index, 0) + 1
    if failures >= MAX_FETCHES:
        reason = f"{failure.ending.reason}, on the last of {failures} tries; `broker retry` tries again"
        return Wish(State.FAILED, Ending(Cause.MISSING_INPUT, reason), world.now)
    entry.fetch_failures[index] = failures
    if (until := world.now + backoff(failures + 2)) > entry.rests_until:
        entry.rests_until = until
        heapq.heappush(world.alarms, (until, job.id.number))
    return Wish(State.WAITING, failure.ending, world.now)


def on_cached(world: World, event: Cached) -> None:
    world.sites[event.site].cached = event.keys


def upload_failed(world: World, site: Site, token: str, reason: str) -> None:
    if allocation := _end_upload(world, site, token):
        site.upload_failures += 1
        reason = f"an upload failed: {reason}"
        site.pause = Pause(world.now + backoff(site.upload_failures + 2), reason)
        abandon(world, allocation, reason)


def _end_upload(world: World, site: Site, token: str) -> Allocation | None:
    """The allocation, if it is still waiting for this news."""
    world.stirred = True
    allocation = site.uploads.pop(token, None)
    if allocation and allocation.stage is not Stage.UPLOADING:
        world.save_allocation(allocation)
        return None
    return allocation


def on_submit_answered(world: World, event: SubmitAnswered) -> None:
    site = world.sites[event.site]
    allocation = site.allocations.get(event.token)
    if allocation and allocation.stage is Stage.ABANDONED:
        site.submits.answered(event.token)
        site.review_allocation(allocation)  # now it can be cancelled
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
    """The next submit looks for the receipt and the token before it sends anything."""
    allocation.doubts += 1
    site.submits.failed([allocation.token], world.now)
    world.save_allocation(allocation)
    for job in site.members[allocation.token].values():
        if job.state is State.STAGING_IN and not job.wish:
            world.move(
                job,
                job.state,
                f"{site.name} gave no clear answer to the submit, and is asked again: {reason}",
            )


def _accept(world: World, site: Site, allocation: Allocation, ids: tuple[str, ...]) -> None:
    allocation.stage, allocation.answered_at = Stage.ANSWERED, world.now
    world.save_allocation(allocation)
    refusals.note_acceptance(site, allocation)
    for slot, native_id in enumerate(ids, 1):
        if pilot := allocation.pilots.get(slot):
            pilot.native_id = pilot.native_id or native_id
        elif job := site.rivals.get(place := allocation.place(slot)):
            next(rival for rival in job.rivals if rival.place == place).native_id = native_id or None
            world.save(job)
        elif job := site.job_at(place):
            job.attempt.native_id = job.attempt.native_id or native_id or None
            if job.state is State.STAGING_IN:
                world.move(job, State.QUEUED, job.reason if job.wish else _queued_reason(job, allocation))
            world.save(job)


def _queued_reason(job: Job, allocation: Allocation) -> str:
    if allocation.role is Role.BUNDLE:
        return f"it waits for its turn in a shared allocation at {allocation.site}"
    racing = f", racing with {', '.join(rival.site for rival in job.rivals)}" if job.rivals else ""
    return f"in {allocation.site}'s queue {allocation.queue}{racing}"


def _refuse(world: World, site: Site, allocation: Allocation, refusal: Refused) -> None:
    allocation.stage, allocation.answered_at = Stage.ANSWERED, world.now
    world.save_allocation(allocation)
    jobs = [job for job in site.members[allocation.token].values() if job.state in ON_THE_WAY]
    if refusal.advice is Advice.WAIT:
        refusals.note_limit(world, site, allocation, refusal)
    elif allocation.workers > 1:
        site.narrow_queues.add(allocation.queue)  # it may only lack a way to ask for several CPUs
    else:
        queue = allocation.queue if refusal.advice is Advice.ELSEWHERE else None
        refusals.rule_out(world, allocation, queue, f"it refused the job: {refusal.reason}")
    disband(world, allocation)
    # An earlier, doubted submit may have got through, so even a refused job has to be won back.
    for job in jobs:
        if not job.wish:
            take_back(world, job, State.WAITING, Ending(Cause.REFUSED, f"{site.name} said: {refusal.reason}"))


def on_cancelled(world: World, event: Cancelled) -> None:
    site = world.sites[event.site]
    for sighting in event.at_work:
        pilots.reinstate(world, site, sighting)
    for token, slot in event.places:
        site.cancels.answered(token)
        site.cancel_problems.pop(token, None)
        if allocation := site.allocations.get(token):
            allocation.unwanted.discard(slot)
            world.save_allocation(allocation)


def on_swept(world: World, event: Swept) -> None:
    site = world.sites[event.site]
    for token in event.tokens:
        if allocation := site.allocations.get(token):
            world.close(allocation)
    site.sweeps.failed(event.busy, world.now)
