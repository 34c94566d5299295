"""Gather every site's offer for a shape. Each is cached until its site changes, and also explains a wait."""

import math
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from broker.engine.placement import locality
from broker.engine.placement.site_offer import make_offer
from broker.engine.state.cached_offers import CachedOffer
from broker.engine.state.shape_queue import Match, ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.views import Verdict

_ORDER = attrgetter("order")
_FIT_ORDER = {"now": 0, "later": 1, "unknown": 2, "never": 3}
# Each job's end changes the estimate of run time, and a new estimate invalidates every cached offer.
# So with many sites, an estimate is kept for a while.
FEW_SITES, ESTIMATE_S_PER_SITE = 10, 0.1
# With many sites, most changes only alter how much room a site has to spare. A placement makes this many
# of those offers again, the oldest first, besides those that it is about to take.
RENEWED_AT_ONCE = 2
VERDICTS_KEPT = 50  # A placed job keeps this many verdicts for `broker why`.


def gather(world: World, shape_queue: ShapeQueue) -> tuple[list[Offer], Match]:
    """Return the best offer of each site that takes jobs, best first, and all the verdicts."""
    note_site_changes(world)
    found = match(world, shape_queue)
    return [_as_batched(shape_queue, offer, cached) for offer, cached in _best_first(shape_queue)], found


def note_site_changes(world: World) -> None:
    """Find the sites that have changed. The other functions here see the sites as of the last call."""
    marked = world.marked_sites.for_offers
    for site in filter(None, map(world.sites.get, marked)):
        world.site_changes.check(site, world.now)
    marked.clear()


def with_room(world: World, shape_queue: ShapeQueue, jobs: float = math.inf) -> list[Offer]:
    """Return the offers that have room, best first. With many sites, return only enough for so many jobs."""
    if len(world.sites) <= FEW_SITES or jobs >= len(world.sites):
        refresh(world, shape_queue)
        shape_queue.weighed = _first_with_room(shape_queue, None)
    else:
        shape_queue.weighed = _best_of_many(world, shape_queue, int(jobs))
    found = [each.offer for each in shape_queue.weighed if each.offer]
    return [each for each in locality.without_needless_copies(world, shape_queue, found) if each.room]


def _first_with_room(shape_queue: ShapeQueue, count: int | None) -> list[CachedOffer]:
    ranked = shape_queue.cached_offers.with_room
    return list(islice((each for each in ranked if shape_queue.ready_count <= each.most_ready), count))


def _best_of_many(world: World, shape_queue: ShapeQueue, count: int) -> list[CachedOffer]:
    """Return current offers. An outdated one can be passed over only for others that start jobs at once."""
    cached_offers, shape = shape_queue.cached_offers, shape_queue.shape
    # The emptiest sites may not be those that have the job's data, or may be the one that it is to leave.
    if shape.data_sets or shape.freight or shape.environment or shape_queue.first().shunned():
        refresh(world, shape_queue)
        return _first_with_room(shape_queue, None)
    _note_outdated(world, shape_queue)
    best = [each.site for each in _first_with_room(shape_queue, count + RENEWED_AT_ONCE)]
    names = dict.fromkeys([*best, *islice(cached_offers.outdated, RENEWED_AT_ONCE)])
    _renew(world, shape_queue, [name for name in names if name in cached_offers.outdated])
    prompt = [cached_offers[name] for name in names if cached_offers[name].starts_at_once]
    if len(prompt) >= count and all(cached_offers[name].starts_at_once for name in best[:count]):
        return sorted(prompt, key=_ORDER)
    refresh(world, shape_queue)
    return _first_with_room(shape_queue, count + RENEWED_AT_ONCE)


def match(world: World, shape_queue: ShapeQueue) -> Match:
    refresh(world, shape_queue)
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
        ranked = shape_queue.cached_offers.with_room
        if len(ranked) < VERDICTS_KEPT or shape_queue.shape.needs.pack:
            verdicts = match(world, shape_queue).verdicts
        else:
            best = {each.site: each for each in (*shape_queue.weighed, *ranked[:VERDICTS_KEPT])}
            verdicts = [each.verdicts[0] for each in best.values()]
        shape_queue.placed_by = Match(world.now, verdicts[:VERDICTS_KEPT])
    return shape_queue.placed_by


def could_ever_run(world: World, shape_queue: ShapeQueue) -> bool:
    # A fit is dropped as soon as it may be out of date, so any one of them settles the question.
    if any(fit.options for fit in shape_queue.fits.values()):
        return True
    note_site_changes(world)
    refresh(world, shape_queue)
    return bool(shape_queue.cached_offers.reach)


def refresh(world: World, shape_queue: ShapeQueue) -> None:
    """Make all the shape's offers current."""
    _note_outdated(world, shape_queue)
    _renew(world, shape_queue, list(shape_queue.cached_offers.outdated))


def _note_outdated(world: World, shape_queue: ShapeQueue) -> None:
    """Renew the offers of changed sites, or of all if their other inputs have changed.

    An offer that could start a job at once is only marked as outdated.
    """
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
    cached_offers, version = shape_queue.cached_offers, shape_queue.sites_version
    shape_queue.sites_version = world.site_changes.version
    urgent = []
    for name in world.site_changes.changed_since(version):
        if version and (cached := cached_offers.get(name)) and cached.starts_at_once:
            cached_offers.outdated[name] = None
        else:
            urgent.append(name)
    _renew(world, shape_queue, urgent)


def _renew(world: World, shape_queue: ShapeQueue, names: list[str]) -> None:
    cached_offers = shape_queue.cached_offers
    for site in filter(None, map(world.sites.get, names)):
        if site.configured and site.settings.admits(shape_queue.shape.owner):
            cached_offers.put(make_offer(world, site, shape_queue))
            shape_queue.match = None
    if cached_offers.reach is None:
        cached_offers.reach = cached_offers.possible_sites()
        shape_queue.on_change(shape_queue)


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
