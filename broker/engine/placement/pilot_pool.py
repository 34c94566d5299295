"""Many short jobs in a few allocations: hire pilots by the backlog, and keep each site's pilots supplied."""

import math
from dataclasses import dataclass, field

from broker.engine.lifecycle import pilots
from broker.engine.lifecycle.recall import take_back
from broker.engine.placement import offers, priority, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.pilot_sizes import SMALL_CREW, size_pilot, workers_wanted
from broker.matching.ranking import Offer
from broker.model.records import Allocation, Ending, Job, Pilot, Role
from broker.model.resources import Shape
from broker.model.states import ON_THE_WAY, STARTED, Cause, State

DEPTH = 16  # jobs at the site for each worker, so that none idles while the next bundle travels
MAX_BUNDLE = 256
UNSEEN_S = 1  # a job placed this recently may have started without our knowing


@dataclass
class PilotPool:
    """One shape's pilots at one site, and the jobs that are there for them."""

    site: Site
    workers: int = 0  # that still start jobs
    coming: int = 0  # of pilots that are queued
    overdue: int = 0  # those of them that have been queued for long
    queued: list[tuple[Allocation, int]] = field(default_factory=list)
    unstarted: list[Job] = field(default_factory=list)
    running: int = 0

    @property
    def load(self) -> int:
        return len(self.unstarted) + self.running


def tend(world: World) -> None:
    waiting = [shape for shape, line in world.lines.items() if shape.needs.pack and line.ready_count]
    for shape in dict.fromkeys([*world.pools, *waiting]):
        line, crews = world.lines.get(shape), _crews(world, shape)
        ready = line.ready_count if line else 0
        if line and (ready or any(crew.unstarted for crew in crews.values())):
            bids, _ = offers.gather(world, line)
            _hire(world, line, bids, crews)
            _supply(world, line, bids, crews)
            _even_out(world, line, list(crews.values()))
        else:  # those that have started leave by themselves
            for allocation, slot in (each for crew in crews.values() for each in crew.queued):
                pilots.retire(world, allocation, [slot], cancel=True)


def _crews(world: World, shape: Shape) -> dict[str, PilotPool]:
    crews: dict[str, PilotPool] = {}
    for allocation in world.pools.get(shape, {}).values():
        site = world.sites[allocation.site]
        crew = crews.setdefault(site.name, PilotPool(site))
        for slot, pilot in allocation.pilots.items():
            if pilot.started_at is None:
                crew.queued.append((allocation, slot))
                crew.coming += allocation.workers
                crew.overdue += allocation.workers * (
                    world.now - allocation.created_at > site.settings.move_after
                )
            elif world.now <= pilot.started_at + allocation.last_start_s:
                crew.workers += allocation.workers
        for job in site.members[allocation.token].values():
            crew.running += job.state in STARTED
            if job.state in ON_THE_WAY:
                crew.unstarted.append(job)
    return crews


def _hire(world: World, line: ShapeQueue, bids: list[Offer], crews: dict[str, PilotPool]) -> None:
    backlog = line.ready_count + sum(crew.load for crew in crews.values())
    usable = [crew for crew in crews.values() if not crew.site.obstacle()]
    missing = workers_wanted(backlog) - sum(crew.workers + crew.coming - crew.overdue for crew in usable)
    if missing > 0:  # at least double the workers, or a trickle of jobs would get a pilot each
        missing = max(missing, min(sum(crew.workers for crew in usable), SMALL_CREW))
    manned = {crew.site.name for crew in usable if crew.workers or crew.coming}
    shunned = line.first().shunned() if line.ready_count else []
    if left := next((name for name in shunned if manned <= {name}), None):
        # A job that is moved away from the only crew needs a pilot elsewhere.
        missing = max(missing, 1)
    stranded = {name for name, crew in crews.items() if crew.unstarted and not crew.workers}
    for offer in sorted(bids, key=lambda offer: offer.site not in stranded):  # their files are there already
        site = world.sites[offer.site]
        crew = crews.setdefault(site.name, PilotPool(site))
        if site.name == left:
            continue
        if missing <= 0 or crew.coming or not offer.room or crew.workers >= offer.capacity:
            continue
        most = 1 if offer.candidate.queue.name in site.narrow_queues else missing
        size = size_pilot(offer, most, backlog, site.settings.pack_time)
        count = max(min(offer.startable // size.workers, math.ceil(missing / size.workers), offer.room), 1)
        allocation = start_upload.allocate(world, line.shape, offer, count, Role.PILOT)
        allocation.layout, allocation.workers, allocation.last_start_s = (
            size.layout,
            size.workers,
            size.last_start_s,
        )
        allocation.pilots = {slot: Pilot() for slot in range(1, count + 1)}
        site.count_pilots(allocation, 1)
        start_upload.upload(world, allocation, [])
        crew.coming += count * size.workers
        missing -= count * size.workers


def _supply(world: World, line: ShapeQueue, bids: list[Offer], crews: dict[str, PilotPool]) -> None:
    """Bring every crew to the same number of jobs for each worker. One that is queued gets two rounds."""
    manned = [
        (offer, crews[offer.site]) for offer in bids if crews[offer.site].workers + crews[offer.site].coming
    ]
    jobs = line.ready_count + sum(crew.load for _, crew in manned if crew.workers)
    level = min(jobs / max(sum(crew.workers for _, crew in manned), 1), DEPTH)
    for offer, crew in sorted(
        manned, key=lambda each: each[1].load / each[1].workers if each[1].workers else math.inf
    ):
        in_reserve = level >= DEPTH or not any(each.workers for _, each in manned)
        room = (math.ceil(level * crew.workers) or 2 * crew.coming * in_reserve) - crew.load
        count = int(min(room, line.ready_count, MAX_BUNDLE, priority.under_cap(world, line.shape)))
        # By halves, to keep bundles large, unless a worker is idle or nothing is left to add.
        urgent = crew.load < crew.workers or count < room or count == line.ready_count
        worthwhile = count > 0 and (urgent or count >= crew.load)
        if worthwhile and not start_upload.is_uploading(world, crew.site, line.shape):
            crew.unstarted += start_upload.send(world, line, offer, count, Role.BUNDLE)


def _even_out(world: World, line: ShapeQueue, crews: list[PilotPool]) -> None:
    """Fetch back the jobs that no pilot will take, and those that idle workers would start sooner."""
    idle = sum(crew.workers for crew in crews if crew.load < crew.workers and not crew.site.obstacle())
    for crew in crews:
        free = [job for job in crew.unstarted if not job.wish]
        if not crew.workers and not crew.coming:
            _fetch_back(world, free, "its allocation ended before its turn came")
        elif idle and not line.ready_count and len(free) == len(crew.unstarted):
            surplus = min(crew.load - crew.workers, len(free))
            willing = (job for job in reversed(free) if not job.shuns)
            settled = [job for job in willing if _has_had_its_chance(world, job)]
            share = math.ceil(max(surplus, 0) * idle / (idle + crew.workers))
            _fetch_back(world, settled[:share], "another site has idle workers")


def _has_had_its_chance(world: World, job: Job) -> bool:
    """Each move doubles the patience, or a slow upload would chase idle pilots from site to site for ever."""
    return world.now - job.attempt.placed_at > UNSEEN_S << min(job.moves, 12)


def _fetch_back(world: World, jobs: list[Job], reason: str) -> None:
    for job in jobs:
        if job.state in ON_THE_WAY:  # taking one back may have abandoned the upload of the others
            job.moves += 1
            take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, reason))
