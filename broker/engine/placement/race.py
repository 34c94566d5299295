"""Queue a job at several sites. Tickets are held and only one is ever opened, so losers need no claim."""

from broker.engine.placement import offers, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.records import Role
from broker.model.sites import SiteSettings


def send(world: World, line: ShapeQueue, offer: Offer, count: int) -> int:
    """Send jobs to `offer`, and to as many of the other sites as they ask for."""
    entries = {entry for entry, _ in line.pick(offer.site, count)}
    barred = {offer.site, *(site for entry in entries for site in entry.shunned())}
    others = [each for each in offers.gather(world, line)[0] if each.site not in barred and each.room]
    rivals = [each for each in others if _may_race(world.sites[each.site].settings)][
        : line.shape.needs.race - 1
    ]
    if not rivals or not _may_race(world.sites[offer.site].settings):
        return len(start_upload.send(world, line, offer, count))
    jobs = start_upload.send(world, line, offer, count, Role.RACING)
    for rival in rivals:
        if entrants := jobs[: rival.room]:
            allocation = start_upload.allocate(world, line.shape, rival, len(entrants), Role.RACING)
            for slot, job in enumerate(entrants, 1):
                job.rivals.append(attempt := start_upload.attempt_at(world, allocation, slot))
                world.join_rival(job, attempt)
                world.save(job)
            start_upload.upload(world, allocation, entrants)
            world.board.look_at(world.sites[rival.site], world.now)
    return len(jobs)


def _may_race(site: SiteSettings) -> bool:
    return site.allow_race and not site.price  # a loser's allocation would be billed too
