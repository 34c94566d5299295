"""Send waiting jobs to the sites with room."""

from collections.abc import Generator, Iterator

from broker.engine.lifecycle import pilots
from broker.engine.lifecycle.recall import fail_ready_jobs
from broker.engine.placement import candidates, locality, offers, pilot_pool, priority, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer, share_out
from broker.model.records import Ending, Role
from broker.model.resources import Shape
from broker.model.states import Cause


def place(world: World) -> Iterator[None]:
    """Place what can be placed. This yields wherever the caller may pause and answer queries."""
    yield from world.line.update(world.now)
    offers.note_site_changes(world)
    for shape_queue in list(world.line.refused):
        if shape_queue.ready_count and shape_queue.refusals and not offers.could_ever_run(world, shape_queue):
            _give_up(world, shape_queue)
    managed: set[Shape] = set()  # These packed shapes have had their turns.
    if len(world.line) <= candidates.AT_ONCE:
        world.line.to_scan.clear()
        groups = priority.share_groups(world, world.line)
        yield from _take_turns(world, groups, managed)
    else:
        yield from _place_from_long_line(world, managed)
        groups = priority.share_groups(world, candidates.for_reservations(world))
    for shape in [each for each in candidates.with_pools(world) if each not in managed]:
        pilot_pool.manage(world, shape)
        yield
    pilots.book_idle_time(world)
    priority.reserve(world, groups)


def _place_from_long_line(world: World, managed: set[Shape]) -> Iterator[None]:
    """Serve the front of the line for as long as it takes room, and then a part of the rest."""
    while True:
        front, is_whole = candidates.front(world)
        has_sent = yield from _take_turns(world, priority.share_groups(world, front), managed)
        yield from world.line.update(world.now)
        if is_whole or not has_sent:
            break
    if further := candidates.further(world, is_urgent=not is_whole):
        groups = priority.share_groups(world, dict.fromkeys(front + further))
        yield from _take_turns(world, groups, managed)


def _take_turns(
    world: World, groups: list[priority.ShareGroup], managed: set[Shape]
) -> Generator[None, None, bool]:
    """Return whether anything was sent."""
    actions = len(world.actions)
    for grant in priority.turns(world, groups):
        if not grant:
            yield
        elif not (shape := grant.shape_queue.shape).needs.pack:
            _serve(world, grant.shape_queue, grant.offers, grant.most)
        elif shape not in managed:
            managed.add(shape)
            pilot_pool.manage(world, shape, most_workers=grant.fair_part)
            offers.note_site_changes(world)
    return len(world.actions) > actions


def _serve(world: World, shape_queue: ShapeQueue, ranked: list[Offer], most: int) -> None:
    most = locality.count_alike(world, shape_queue, most)
    shares, turn = share_out(ranked, most), world.turn
    while shares:
        offer, count = shares.pop(0)
        ranked.remove(offer)
        site = world.sites[offer.site]
        if start_upload.is_uploading(world, site, shape_queue.shape):
            continue
        if shape_queue.shape.needs.race > 1:
            sent = _race(world, shape_queue, offer, count)
        else:
            sent = len(start_upload.send(world, shape_queue, offer, count))
        if sent:
            most -= sent
            site.last_turn, world.turn = turn + sent, max(world.turn, turn + sent)
            world.site_changes.check(site, world.now)
        if sent < count:  # Some of the jobs are being moved away from this site.
            shares = share_out(ranked, most)


def _give_up(world: World, shape_queue: ShapeQueue) -> None:
    """Fail the ready jobs of a shape that every queue which fits has refused."""
    reasons = (f"{site}: {each.reason}" for (site, _), each in shape_queue.refusals.items())
    said = "; ".join(dict.fromkeys(reasons))
    for live in shape_queue.ready_submissions():
        fail_ready_jobs(world, live, Ending(Cause.REFUSED, said))
        shape_queue.set_ready(live, live.ready_count(world.now))
    shape_queue.refusals.clear()
    shape_queue.fits.clear()


def _race(world: World, shape_queue: ShapeQueue, offer: Offer, count: int) -> int:
    """Queue jobs at `offer` and at other sites. Only the winner's ticket opens, so losers need no recall."""
    submissions = {live for live, _ in shape_queue.pick(offer.site, count)}
    excluded = {offer.site, *(site for live in submissions for site in live.shunned())}
    ranked, _ = offers.gather(world, shape_queue)
    others = [each for each in ranked if each.site not in excluded and each.room]
    rivals = [each for each in others if world.sites[each.site].may_race]
    if not rivals or not world.sites[offer.site].may_race:
        return len(start_upload.send(world, shape_queue, offer, count))
    jobs = start_upload.send(world, shape_queue, offer, count, Role.RACING)
    for rival in rivals[: shape_queue.shape.needs.race - 1]:
        if raced := jobs[: rival.room]:
            start_upload.send_rivals(world, shape_queue.shape, rival, raced)
    return len(jobs)
