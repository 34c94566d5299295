"""Take back queued jobs that would start sooner elsewhere, or give them standbys."""

import heapq
from collections.abc import Iterator
from itertools import islice

from broker.engine.lifecycle.recall import take_back
from broker.engine.placement import locality, offers, standby
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.policies import Prospect
from broker.matching.ranking import Offer, in_turn
from broker.model.records import Allocation, Ending, Job, Role, Stage
from broker.model.resources import Shape
from broker.model.states import Cause, State


def rebalance(world: World) -> None:
    stuck: dict[ShapeQueue, list[Job]] = {}
    for site in world.sites.values():
        stalled: dict[Shape, frozenset[str]] = {}
        for allocation in site.allocations.values() if site.load.queued else ():
            if jobs := _long_queued(world, site, allocation):
                queues = _stalled_queues(site, allocation, jobs)
                stalled[allocation.shape] = queues.union(stalled.get(allocation.shape, ()))
                stuck.setdefault(world.shape_queues[allocation.shape], []).extend(jobs)
        site.load.set_stalled(stalled)
    sites = world.sites.values() if stuck else ()
    # A job queues at two sites at most, so one of these three is the idlest of the others.
    idlest = heapq.nlargest(3, ((site.load.most_idle_cpus(), site.name) for site in sites))
    for shape_queue, jobs in stuck.items():
        roomy = {name for cpus, name in idlest if cpus >= shape_queue.shape.resources.cpus}
        is_due = standby.is_due(world, shape_queue)
        if not (roomy or is_due):
            continue
        movable = [job for job in jobs if _may_move(world, job)]
        hopeful = {job.id for job in movable if _may_gain(world, job, roomy)}
        if seeking := [job for job in movable if job.id in hopeful or (is_due and not job.rivals)]:
            standby.add(world, shape_queue, seeking)
        if left := [job for job in movable if job.id in hopeful and _may_move(world, job)]:
            _move(world, shape_queue, left, shape_queue.ready_count + sum(bool(job.wish) for job in jobs))


def _may_gain(world: World, job: Job, roomy: set[str]) -> bool:
    """Tell whether one of these sites has a queue that the job has not tried in vain."""
    site, tried = world.sites[job.attempt.site], {rival.site for rival in job.rivals}
    if len(site.load.stalled.get(world.allocation_of(job).shape, ())) >= len(site.load.neighbours):
        tried.add(site.name)
    return not roomy <= tried


def _stalled_queues(site: Site, allocation: Allocation, jobs: list[Job]) -> frozenset[str]:
    """Jobs that wait for machines would do no better in another queue of the same machines."""
    own = frozenset({allocation.queue})
    observed = site.polling.observations
    if any((seen := observed.get(job.attempt.place)) and seen.at_limit for job in jobs):
        return own
    return site.load.within.get(allocation.queue, own)


def _long_queued(world: World, site: Site, allocation: Allocation) -> list[Job]:
    answered_at = allocation.answered_at
    # Packed and raced jobs find the first free site in their own ways.
    if allocation.role is not Role.NATIVE:
        return []
    if allocation.stage is not Stage.ANSWERED or world.now - (answered_at or 0) < site.settings.move_after:
        return []
    if (
        allocation.queue in site.load.booting_queues
        and site.polling.listed_at < (answered_at or 0) + site.settings.move_after
    ):
        return []  # Only the next poll tells whether nodes are booting for it.
    queued = [job for job in site.jobs[allocation.token].values() if job.state is State.QUEUED]
    observed = site.polling.observations
    return [job for job in queued if not ((seen := observed.get(job.attempt.place)) and seen.is_booting)]


def _queued_s(world: World, job: Job) -> float:
    return world.now - (world.allocation_of(job).answered_at or 0)


def _may_move(world: World, job: Job) -> bool:
    """Each move doubles the wait, so that stale inventories cannot bounce a job to and fro."""
    if job.wish or job.restored or job.moves >= world.scheduling.max_moves:
        return False
    move_after = world.sites[job.attempt.site].settings.move_after
    settled_s = world.now - job.rivals[0].placed_at if job.rivals else _queued_s(world, job)
    return settled_s >= move_after * (1 << min(job.moves, 10))


def _move(world: World, shape_queue: ShapeQueue, jobs: list[Job], spoken_for: int) -> None:
    ranked, _ = offers.gather(world, shape_queue)
    prospects = {offer.site: offer.prospect for offer in ranked}
    spoken_for += _move_to(world, shape_queue, jobs, prospects, _openings(ranked, spoken_for, len(jobs)))
    # The site that has the data may keep the best offer even when its jobs have waited longer than a copy.
    if farther := [offer for offer in ranked if offer.prospect.missing_bytes]:
        left = [job for job in jobs if not job.wish]
        _move_to(world, shape_queue, left, prospects, _openings(farther, spoken_for, len(left)))


def _move_to(
    world: World,
    shape_queue: ShapeQueue,
    jobs: list[Job],
    prospects: dict[str, Prospect],
    openings: Iterator[Prospect],
) -> int:
    moved, opening = 0, next(openings, None)
    for job in sorted(jobs, key=lambda job: job.attempt.placed_at):
        if opening is None:
            break
        if (opening.site.name, opening.queue) == (job.attempt.site, job.attempt.queue):
            continue
        if job.rivals and (job.rivals[0].site == opening.site.name or not opening.starts_at_once):
            continue  # The job would give up two places for a doubtful one.
        here, there = prospects.get(job.attempt.site), _for_job(world, shape_queue.shape, job, opening)
        if world.policy.should_move(here, there, _queued_s(world, job)) if here else there.starts_at_once:
            job.moves += 1
            if there.missing_bytes and there.site.name != job.attempt.site:
                job.shuns = job.attempt.site  # Its data would otherwise draw it back.
            world.sites[job.attempt.site].load.pass_over(job.attempt.queue, shape_queue.shape)
            ending = Ending(Cause.TAKEN_BACK, "another queue can start it sooner")
            take_back(world, job, State.WAITING, ending)
            moved, opening = moved + 1, next(openings, None)
    return moved


def _for_job(world: World, shape: Shape, job: Job, prospect: Prospect) -> Prospect:
    """The jobs of an array may each have data sets of their own."""
    data_sets = locality.data_sets_of(world, shape, job.id)
    missing = locality.missing_at(world, world.sites[prospect.site.name], shape, data_sets)
    return prospect._replace(missing_bytes=missing.size, transfer_s=missing.seconds)


def _openings(ranked: list[Offer], spoken_for: int, jobs: int) -> Iterator[Prospect]:
    """Return where returning jobs would be placed, after those that are at the gateway already."""
    return (prospect for _, prospect in islice(in_turn(ranked), spoken_for, spoken_for + jobs))
