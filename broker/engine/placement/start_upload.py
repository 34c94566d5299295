"""Open an allocation at a site and start its upload."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec.structs import replace

from broker.engine.lifecycle.checkpoints import requeues, with_checkpoint
from broker.engine.placement import locality, offers
from broker.engine.state.penalties import WHOLE_SITE
from broker.engine.state.shape_queue import LiveSubmission, ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.actions import AttemptSpec, Upload
from broker.model.inventory import MachineState
from broker.model.placeholders import expand
from broker.model.records import Allocation, Attempt, Gate, Job, Role, Stage
from broker.model.resources import Shape
from broker.model.sites import site_name_of
from broker.model.states import LIMITS, State

MAX_UPLOADS = 4
MAX_AWAITING = 32  # This many of one owner's uploads may wait for data sets and environments at a site.
GATHER_S = 1  # Jobs wait at most this long behind an upload and submit of their shape, to go as one array.
_UNANSWERED = (Stage.UPLOADING, Stage.UPLOADED)


def is_uploading(world: World, site: Site, shape: Shape) -> bool:
    """Tell whether jobs of this shape must wait for uploads that are under way.

    Each owner has one allowance for uploads with large inputs and one for the others, so that small jobs can
    pass. Uploads that wait for the same data sets and environment have allowances of their own.
    """
    uploads = [
        other
        for other in site.uploads.values()
        if other.role is not Role.PILOT and other.shape.owner == shape.owner
    ]
    kinds = [(bool(each.shape.freight), locality.awaited_at(world, site, each.shape)) for each in uploads]
    awaited = locality.awaited_at(world, site, shape)
    if awaited and sum(bool(its) for _, its in kinds) >= MAX_AWAITING:
        return True
    alike = kinds.count((bool(shape.freight), awaited))
    recent = takewhile(
        lambda each: world.now - each.created_at < GATHER_S, reversed(site.allocations.values())
    )
    return alike >= MAX_UPLOADS or any(
        other.shape == shape and other.role is not Role.PILOT and other.stage in _UNANSWERED
        for other in recent
    )


def send(
    world: World, shape_queue: ShapeQueue, offer: Offer, count: int, role: Role = Role.NATIVE
) -> list[Job]:
    """Send the next jobs of the shape queue as one allocation."""
    picked = shape_queue.pick(offer.site, count)
    if not picked:
        return []
    match = offers.match_to_record(world, shape_queue)
    jobs = [world.ensure_record(job_id) for _, job_id in picked]
    submissions = {live: None for live, _ in picked}
    allocation = allocate(world, shape_queue.shape, offer, len(jobs), role, jobs)
    _set_limit_for_alert(allocation, offer, submissions)
    note = _memory_note(shape_queue.shape, offer)
    for slot, job in enumerate(jobs, 1):
        job.attempts.append(attempt_at(world, allocation, slot))
        job.cause = None
        if note and note not in job.notes:
            job.notes.append(note)
        # A packed job keeps this until it starts, or idle workers could take it back.
        if role is not Role.BUNDLE:
            job.shuns = None
        world.add_attempt(job)
        world.transition(job, State.STAGING_IN, f"its files are on their way to {offer.site}")
    for live in submissions:
        live.match = match
        shape_queue.set_ready(live, live.ready_count(world.now))
    upload(world, allocation, jobs)
    return jobs


def send_rivals(world: World, shape: Shape, offer: Offer, jobs: Sequence[Job]) -> None:
    """Queue jobs that are at another site here too, with held tickets."""
    allocation = allocate(world, shape, offer, len(jobs), Role.RACING, jobs)
    _set_limit_for_alert(allocation, offer, (world.submissions[job.id.number] for job in jobs))
    for slot, job in enumerate(jobs, 1):
        job.rivals.append(attempt := attempt_at(world, allocation, slot))
        world.add_rival(job, attempt)
        world.save_job(job)
    upload(world, allocation, jobs)
    world.site_changes.check(world.sites[offer.site], world.now)


def _set_limit_for_alert(allocation: Allocation, offer: Offer, submissions: Iterable[LiveSubmission]) -> None:
    """The runner can only warn of a limit that it knows."""
    if not allocation.layout.walltime_s and any(live.submission.spec.alert for live in submissions):
        allocation.layout = replace(allocation.layout, walltime_s=offer.candidate.queue.max_walltime_s)


def _memory_note(shape: Shape, offer: Offer) -> str | None:
    queue = offer.candidate.queue
    if queue.schedules_memory or not shape.resources.total_memory:
        return None
    return (
        f"{site_name_of(offer.site)}/{queue.name} does not schedule memory, so none was reserved for the job"
    )


def allocate(
    world: World, shape: Shape, offer: Offer, tasks: int, role: Role, jobs: Sequence[Job] = ()
) -> Allocation:
    site = world.sites[offer.site]
    allocation = Allocation(
        token=world.random_name(),
        site=site.name,
        queue=offer.candidate.queue.name,
        shape=shape,
        layout=offer.candidate.layout,
        tasks=tasks,
        created_at=world.now,
        avoid_hosts=_hosts_to_avoid(site, offer, jobs),
        role=role,
    )
    world.add_allocation(allocation)
    site.uploads[allocation.token] = allocation
    return allocation


def attempt_at(world: World, allocation: Allocation, slot: int) -> Attempt:
    gate = Gate.HELD if allocation.role is Role.RACING else Gate.OPEN
    return Attempt(
        site=allocation.site,
        queue=allocation.queue,
        place=allocation.place(slot),
        placed_at=world.now,
        asked_memory_bytes=allocation.layout.memory_per_node or allocation.shape.resources.memory_per_node,
        asked_walltime_s=allocation.layout.walltime_s,
        gate=gate,
    )


def upload(world: World, allocation: Allocation, jobs: Sequence[Job]) -> None:
    attempts = []
    for slot, job in enumerate(jobs, 1):
        submission = world.submissions[job.id.number].submission
        spec = with_checkpoint(expand(world.spec_of(job), job.id), job)
        place, manifest = allocation.place(slot), submission.manifest_of(job.id)
        attempts.append(AttemptSpec(place, job.id, spec, manifest, requeues=requeues(job)))
    world.save_allocation(allocation)
    alike = None if jobs else world.shape_queues[allocation.shape].latest_spec
    environment = alike.environment if alike else None
    world.actions.append(Upload(allocation.site, allocation, tuple(attempts), environment))


def _hosts_to_avoid(site: Site, offer: Offer, jobs: Sequence[Job]) -> tuple[str, ...]:
    """Return the avoided hosts and those on which these jobs have failed, if enough others are up."""
    shunned = set(site.penalties.avoided) - {WHOLE_SITE}
    failed_on = {
        each.host
        for job in jobs
        if not job.legs
        for each in job.attempts
        if each.site == site.name and not (each.ending and each.ending.cause in LIMITS)
    }
    if not shunned and not failed_on:
        return ()
    names = {machine.name for machine in offer.candidate.machines}
    up = {machine.name for machine in offer.candidate.machines if machine.state is MachineState.UP}
    for hosts in (names & (shunned | failed_on), names & shunned):
        if len(up - hosts) >= offer.candidate.layout.nodes:
            return tuple(sorted(hosts))
    return ()
