"""Gather every site's offer for a shape. Each is cached until its site changes, and also explains a wait."""

from operator import attrgetter

from msgspec.structs import replace

from broker.engine.placement import locality
from broker.engine.placement.site_offer import make_offer
from broker.engine.state.shape_queue import CachedOffer, Match, ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.views import Verdict

_ORDER = attrgetter("order")
_FIT_ORDER = {"now": 0, "later": 1, "unknown": 2, "never": 3}
# Each job's end changes the estimate of run time, and a new estimate invalidates every cached offer.
# So with many sites, an estimate is kept for a while.
FEW_SITES, ESTIMATE_S_PER_SITE = 10, 0.1
VERDICTS_KEPT = 50  # A placed job keeps this many verdicts for `broker why`.


def gather(world: World, shape_queue: ShapeQueue) -> tuple[list[Offer], Match]:
    """Return the best offer of each site that takes jobs, best first, and all the verdicts."""
    note_site_changes(world)
    found = match(world, shape_queue)
    return [_as_batched(shape_queue, offer, cached) for offer, cached in _best_first(shape_queue)], found


def note_site_changes(world: World) -> None:
    """Find the sites that have changed. The other functions here see the sites as of the last call."""
    for site in world.sites.values():
        if site.has_changed:
            world.site_changes.check(site, world.now)


def with_room(world: World, shape_queue: ShapeQueue) -> list[Offer]:
    """Return the offers that have room, best first. This is cheap while no site changes."""
    _refresh(world, shape_queue)
    cached_offers = sorted(shape_queue.with_room.values(), key=_ORDER)
    found = [
        each.offer for each in cached_offers if each.offer and shape_queue.ready_count <= each.most_ready
    ]
    return [each for each in locality.without_needless_copies(world, shape_queue, found) if each.room]


def match(world: World, shape_queue: ShapeQueue) -> Match:
    _refresh(world, shape_queue)
    if not shape_queue.match:
        best = [cached.verdicts[0] for _, cached in _best_first(shape_queue)]
        others = [
            verdict
            for cached in filter(None, map(shape_queue.cached_offers.get, world.sites))
            for verdict in cached.verdicts[bool(cached.offer) :]
        ]
        others.sort(key=lambda verdict: _FIT_ORDER[verdict.fit])
        shape_queue.match = Match(world.now, best + others)
    return shape_queue.match


def match_to_record(world: World, shape_queue: ShapeQueue) -> Match:
    """Return the verdicts to keep with placed jobs. With many sites, the jobs of one round share them."""
    if len(world.sites) <= FEW_SITES:
        return match(world, shape_queue)
    if not shape_queue.placed_by or shape_queue.placed_by.time != world.now:
        shape_queue.placed_by = Match(world.now, match(world, shape_queue).verdicts[:VERDICTS_KEPT])
    return shape_queue.placed_by


def could_ever_run(world: World, shape_queue: ShapeQueue) -> bool:
    # A fit is dropped as soon as it may be out of date, so any one of them settles the question.
    if any(fit.options for fit in shape_queue.fits.values()):
        return True
    note_site_changes(world)
    _refresh(world, shape_queue)
    cached_offers = shape_queue.cached_offers.values()
    return any(verdict.fit != "never" for cached in cached_offers for verdict in cached.verdicts)


def _refresh(world: World, shape_queue: ShapeQueue) -> None:
    """Make new offers for the sites that have changed, or for all if the offers' other inputs have."""
    if abs(world.now - shape_queue.run_s_since) >= ESTIMATE_S_PER_SITE * (len(world.sites) - FEW_SITES):
        shape_queue.run_s, shape_queue.run_s_since = world.history.run_s(shape_queue.shape), world.now
    offer_inputs: tuple[object, ...] = (
        shape_queue.run_s,
        world.is_starving(shape_queue),
        tuple(shape_queue.refusals),
    )
    if shape_queue.shape.data_sets:
        shape_queue.data_sets = data_sets = locality.next_data_sets(world, shape_queue)
        offer_inputs += (data_sets, locality.out_of_reach(world, data_sets))
    if offer_inputs != shape_queue.offer_inputs:
        shape_queue.offer_inputs, shape_queue.sites_version = offer_inputs, 0
    for name in world.site_changes.changed_since(shape_queue.sites_version):
        site = world.sites.get(name)
        if site and site.configured and site.settings.admits(shape_queue.shape.owner):
            shape_queue.cached_offers[name] = cached = make_offer(world, site, shape_queue)
            shape_queue.with_room.pop(name, None)
            if cached.offer and cached.offer.room:
                shape_queue.with_room[name] = cached
            shape_queue.match = None
    shape_queue.sites_version = world.site_changes.version


def _best_first(shape_queue: ShapeQueue) -> list[tuple[Offer, CachedOffer]]:
    cached_offers = sorted(shape_queue.cached_offers.values(), key=_ORDER)
    return [(each.offer, each) for each in cached_offers if each.offer]


def _as_batched(shape_queue: ShapeQueue, offer: Offer, cached: CachedOffer) -> Offer:
    return offer if shape_queue.ready_count <= cached.most_ready else replace(offer, room=0)


def fits_nowhere(match: Match) -> bool:
    return all(verdict.fit == "never" for verdict in match.verdicts)


def summary(match: Match) -> str:
    hopeful = [verdict for verdict in match.verdicts[:3] if verdict.fit != "never"]
    said = "; ".join(map(describe, hopeful or match.verdicts[:3]))
    return said if hopeful else f"it fits no site at present: {said}"


def describe(verdict: Verdict) -> str:
    return f"{verdict.site}{'/' + verdict.queue if verdict.queue else ''}: {verdict.reason}"
