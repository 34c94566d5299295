"""Pack many short jobs into a few allocations: add pilots as the backlog grows, and send them bundles."""

import math
from dataclasses import dataclass, field

from broker.engine.lifecycle import pilots
from broker.engine.lifecycle.recall import take_back
from broker.engine.placement import locality, offers, priority, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.pilot_sizes import SMALL_POOL, size_pilot, workers_wanted
from broker.matching.ranking import Offer
from broker.model.records import Allocation, Ending, Job, Pilot, Role
from broker.model.resources import Shape
from broker.model.states import ON_THE_WAY, STARTED, Cause, State

DEPTH = 16  # Each worker has this many jobs at the site, so that none idles while a bundle travels.
MAX_BUNDLE = 256
UNSEEN_S = 1  # A job that was placed this recently may have started without our knowing.


@dataclass
class PilotPool:
    """One shape's pilots at one site, and the jobs that are there for them."""

    site: Site
    workers: int = 0  # the workers that still start jobs
    coming: int = 0  # the workers of queued pilots
    overdue: int = 0  # those of them that have been queued for long
    queued: list[tuple[Allocation, int]] = field(default_factory=list)
    unstarted: list[Job] = field(default_factory=list)
    running: int = 0

    @property
    def load(self) -> int:
        return len(self.unstarted) + self.running


def manage(world: World, shape: Shape, most_workers: float = math.inf) -> None:
    """Bring a shape's pools in line with its backlog. This adds no more than `most_workers`."""
    shape_queue, pools = world.shape_queues.get(shape), _pools_of(world, shape)
    if shape_queue and (shape_queue.ready_count or any(pool.unstarted for pool in pools.values())):
        ranked, _ = offers.gather(world, shape_queue)
        worthwhile = locality.without_needless_copies(world, shape_queue, ranked)
        _add_pilots(world, shape_queue, worthwhile, pools, most_workers)
        _send_bundles(world, shape_queue, ranked, pools)
        _even_out(world, shape_queue, list(pools.values()))
    else:  # Pilots that have started end by themselves once they are idle.
        for allocation, slot in (each for pool in pools.values() for each in pool.queued):
            pilots.retire(world, allocation, [slot], cancel=True)


def _pools_of(world: World, shape: Shape) -> dict[str, PilotPool]:
    pools: dict[str, PilotPool] = {}
    for allocation in world.pack_allocations.get(shape, {}).values():
        site = world.sites[allocation.site]
        pool = pools.setdefault(site.name, PilotPool(site))
        for slot, pilot in allocation.pilots.items():
            if pilot.started_at is None:
                pool.queued.append((allocation, slot))
                pool.coming += allocation.workers
                if world.now - allocation.created_at > site.settings.move_after:
                    pool.overdue += allocation.workers
            elif world.now <= pilot.started_at + allocation.last_start_s:
                pool.workers += allocation.workers
        for job in site.jobs[allocation.token].values():
            pool.running += job.state in STARTED
            if job.state in ON_THE_WAY:
                pool.unstarted.append(job)
    return pools


def _add_pilots(
    world: World,
    shape_queue: ShapeQueue,
    ranked: list[Offer],
    pools: dict[str, PilotPool],
    most_workers: float,
) -> None:
    backlog = shape_queue.ready_count + sum(pool.load for pool in pools.values())
    usable = [pool for pool in pools.values() if not pool.site.obstacle()]
    missing = workers_wanted(backlog) - sum(pool.workers + pool.coming - pool.overdue for pool in usable)
    if missing > 0:  # The pool grows by doubling, or a trickle of jobs would get a pilot each.
        missing = max(missing, min(sum(pool.workers for pool in usable), SMALL_POOL))
    missing = int(min(missing, most_workers))
    with_pilots = {pool.site.name for pool in usable if pool.workers or pool.coming}
    shunned = shape_queue.first().shunned() if shape_queue.ready_count else []
    if left := next((name for name in shunned if with_pilots <= {name}), None):
        # A job that is moved away from the only pool needs a pilot elsewhere.
        missing = max(missing, 1)
    # A site whose jobs have no pilot comes first, because their files are there already.
    stranded = {name for name, pool in pools.items() if pool.unstarted and not pool.workers}
    for offer in sorted(ranked, key=lambda offer: offer.site not in stranded):
        site = world.sites[offer.site]
        pool = pools.setdefault(site.name, PilotPool(site))
        if site.name == left:
            continue
        if missing <= 0 or pool.coming or not offer.room or pool.workers >= offer.capacity:
            continue
        most = 1 if offer.candidate.queue.name in site.penalties.narrow_queues else missing
        size = size_pilot(offer, most, backlog, site.settings.pack_time)
        count = max(min(offer.startable // size.workers, math.ceil(missing / size.workers), offer.room), 1)
        allocation = start_upload.allocate(world, shape_queue.shape, offer, count, Role.PILOT)
        allocation.workers, allocation.layout, allocation.last_start_s = size
        allocation.pilots = {slot: Pilot() for slot in range(1, count + 1)}
        site.load.count_pilots(allocation, 1)
        start_upload.upload(world, allocation, [])
        pool.coming += count * size.workers
        missing -= count * size.workers


def _send_bundles(
    world: World, shape_queue: ShapeQueue, ranked: list[Offer], pools: dict[str, PilotPool]
) -> None:
    """Bring every pool to the same number of jobs for each worker.

    A queued pilot gets only two for each, unless the jobs have no other site to go to.
    """
    reserve = DEPTH if len({offer.site for offer in ranked}) == 1 else 2
    with_pilots = [
        (offer, pools[offer.site]) for offer in ranked if pools[offer.site].workers + pools[offer.site].coming
    ]
    jobs = shape_queue.ready_count + sum(pool.load for _, pool in with_pilots if pool.workers)
    level = min(jobs / max(sum(pool.workers for _, pool in with_pilots), 1), DEPTH)
    for offer, pool in sorted(
        with_pilots, key=lambda each: each[1].load / each[1].workers if each[1].workers else math.inf
    ):
        in_reserve = level >= DEPTH or not any(each.workers for _, each in with_pilots)
        room = (math.ceil(level * pool.workers) or reserve * pool.coming * in_reserve) - pool.load
        allowed = priority.under_cap(world, shape_queue.shape)
        count = int(min(room, shape_queue.ready_count, MAX_BUNDLE, allowed))
        # A pool is refilled once it is half empty, which keeps bundles large, unless the need is urgent.
        urgent = pool.load < pool.workers or count < room or count == shape_queue.ready_count
        worthwhile = count > 0 and (urgent or count >= pool.load)
        if worthwhile and not start_upload.is_uploading(world, pool.site, shape_queue.shape):
            pool.unstarted += start_upload.send(world, shape_queue, offer, count, Role.BUNDLE)


def _even_out(world: World, shape_queue: ShapeQueue, pools: list[PilotPool]) -> None:
    """Take back the jobs that no pilot will run, and those that idle workers elsewhere would start sooner."""
    idle = sum(pool.workers for pool in pools if pool.load < pool.workers and not pool.site.obstacle())
    for pool in pools:
        free = [job for job in pool.unstarted if not job.wish]
        if not pool.workers and not pool.coming:
            _take_back_all(world, free, "its allocation ended before its turn came")
        elif idle and not shape_queue.ready_count and len(free) == len(pool.unstarted):
            packs_to_evict = min(pool.load - pool.workers, len(free))
            willing = (job for job in reversed(free) if not job.shuns)
            settled = [job for job in willing if _has_had_its_chance(world, job)]
            share = math.ceil(max(packs_to_evict, 0) * idle / (idle + pool.workers))
            _take_back_all(world, settled[:share], "another site has idle workers")


def _has_had_its_chance(world: World, job: Job) -> bool:
    """Each move doubles the wait, or a slow upload would chase idle pilots from site to site for ever."""
    return world.now - job.attempt.placed_at > UNSEEN_S << min(job.moves, 12)


def _take_back_all(world: World, jobs: list[Job], reason: str) -> None:
    for job in jobs:
        if job.state in ON_THE_WAY:  # Taking one job back may have abandoned the upload of the others.
            job.moves += 1
            take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, reason))
