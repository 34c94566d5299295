"""Queue a job at several sites. Only the winner's ticket is ever opened, so the losers need no recall."""

from broker.engine.placement import offers, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.records import Role
from broker.model.sites import SiteSettings


def send(world: World, shape_queue: ShapeQueue, offer: Offer, count: int) -> int:
    """Send jobs to `offer`, and to as many of the other sites as they ask for."""
    submissions = {live for live, _ in shape_queue.pick(offer.site, count)}
    excluded = {offer.site, *(site for live in submissions for site in live.shunned())}
    ranked, _ = offers.gather(world, shape_queue)
    others = [each for each in ranked if each.site not in excluded and each.room]
    rivals = [each for each in others if _may_race(world.sites[each.site].settings)]
    if not rivals or not _may_race(world.sites[offer.site].settings):
        return len(start_upload.send(world, shape_queue, offer, count))
    jobs = start_upload.send(world, shape_queue, offer, count, Role.RACING)
    for rival in rivals[: shape_queue.shape.needs.race - 1]:
        if raced := jobs[: rival.room]:
            allocation = start_upload.allocate(world, shape_queue.shape, rival, len(raced), Role.RACING)
            for slot, job in enumerate(raced, 1):
                job.rivals.append(attempt := start_upload.attempt_at(world, allocation, slot))
                world.add_rival(job, attempt)
                world.save_job(job)
            start_upload.upload(world, allocation, raced)
            world.site_changes.check(world.sites[rival.site], world.now)
    return len(jobs)


def _may_race(site: SiteSettings) -> bool:
    return site.allow_race and not site.price  # A paid site would bill for a loser's allocation too.
