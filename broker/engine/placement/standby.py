"""Give a long-queued job a standby: an entry in a second queue, while it keeps its place in the first.

A standby is a rival with a held ticket. `lifecycle/recall.py` opens that ticket once the first one is ours.
"""

from collections import Counter

from broker.engine.placement import locality, offers, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.policies import Prospect
from broker.matching.ranking import Offer
from broker.model.records import Job

MOST_STANDBYS = 4  # One owner has at most this many standbys at a site.
SEARCH_PERIOD_S = 60  # While no site has idle CPUs for a shape, its jobs look for standbys this often.


def is_due(world: World, shape_queue: ShapeQueue) -> bool:
    return abs(world.now - shape_queue.standby_sought_at) >= SEARCH_PERIOD_S


def add(world: World, shape_queue: ShapeQueue, jobs: list[Job]) -> None:
    """Give standbys to these jobs, the oldest first. A job's new standby replaces its old one."""
    shape_queue.standby_sought_at = world.now
    if shape_queue.ready_count:
        return  # The jobs at the gateway need any room more.
    ranked, _ = offers.gather(world, shape_queue)
    here = {offer.site: offer.prospect for offer in ranked}
    room = {offer.site: _room(world.sites[offer.site], shape_queue, offer) for offer in ranked}
    taken: Counter[str] = Counter()
    for job in sorted(jobs, key=lambda job: job.attempt.placed_at):
        if job.wish or job.attempt.site not in here or not world.sites[job.attempt.site].may_race:
            continue
        if not (ranked := [offer for offer in ranked if taken[offer.site] < room[offer.site]]):
            return
        used = {job.attempt.site, job.shuns, *(rival.site for rival in job.rivals)}
        queued_s = world.now - (world.allocation_of(job).answered_at or 0)
        for offer in (each for each in ranked if each.site not in used):
            there = _after(offer.prospect, taken[offer.site])
            is_wanted = world.policy.should_stand_by(
                here[job.attempt.site], there, queued_s, bool(job.rivals)
            )
            if is_wanted and not _lacks_data(world, shape_queue, job, offer.site):
                job.moves += 1
                world.drop_rivals(job)
                start_upload.send_rivals(world, shape_queue.shape, offer, [job])
                taken[offer.site] += 1
                break


def _room(site: Site, shape_queue: ShapeQueue, offer: Offer) -> int:
    """A plain host has no queue to stand in."""
    if not (offer.room and site.may_race and site.record.has_queue):
        return 0
    owned = sum(site.allocations[place.token].shape.owner == shape_queue.shape.owner for place in site.rivals)
    return min(offer.room, MOST_STANDBYS - owned)


def _lacks_data(world: World, shape_queue: ShapeQueue, job: Job, site: str) -> bool:
    """Most standbys never run, so none is worth a large transfer."""
    data_sets = locality.data_sets_of(world, shape_queue.shape, job.id)
    return locality.missing_at(world, world.sites[site], shape_queue.shape, data_sets).size > 0


def _after(prospect: Prospect, jobs: int) -> Prospect:
    return prospect._replace(startable=prospect.startable - jobs, gaps=max(prospect.gaps - jobs, 0))
