"""Work out one site's offer for a shape.

Offers are cached, so `SiteChangeTracker` must compare every site field that this module reads.
"""

import math

from broker.engine.placement import locality
from broker.engine.state.cached_offers import CachedOffer
from broker.engine.state.shape_queue import Fit, ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.usage import highest_cost
from broker.engine.state.world import World
from broker.matching.estimates import Amount, Supply
from broker.matching.feasibility import Candidate, Rejection, assess_queues, clear_of, site_rejection
from broker.matching.history import TYPICAL_RUN_S
from broker.matching.policies import Prospect
from broker.matching.ranking import Offer, usual_queues
from broker.model.inventory import Inventory
from broker.model.resources import Shape
from broker.model.views import Verdict


def make_offer(world: World, site: Site, shape_queue: ShapeQueue) -> CachedOffer:
    shape, refusal = shape_queue.shape, shape_queue.refusals.get((site.name, None))
    scheduler = site.settings.scheduler or site.record.scheduler
    if reason := refusal.reason if refusal else site_rejection(shape, site.settings, scheduler):
        return CachedOffer([Verdict(site=site.name, fit="never", reason=reason)])
    if not site.record.inventory:
        reason = site.obstacle() or "its inventory is being read"
        return CachedOffer([Verdict(site=site.name, fit="unknown", reason=reason)])
    if not (fit := shape_queue.fits.get(site.name)):
        fit = shape_queue.fits[site.name] = _fit(site, shape_queue, site.record.inventory)
    verdicts = [
        Verdict(site=site.name, queue=each.queue, fit="never", reason=each.reason) for each in fit.rejections
    ]
    cached_offers, no_data = [], locality.out_of_reach(world, shape_queue.data_sets)
    for candidate, supply in (_clear_of_maintenance(world, site, shape, *option) for option in fit.options):
        if obstacle := site.obstacle() or no_data or _obstacle(world, site, candidate, supply):
            verdicts.append(Verdict(site=site.name, queue=candidate.queue.name, fit="later", reason=obstacle))
        else:
            cached_offers.append(_queue_offer(world, site, shape_queue, candidate, supply))
    if not cached_offers:
        return CachedOffer(verdicts)
    # A site's queues share machines, so only one of them takes part in a round.
    best, *others = sorted(cached_offers, key=lambda cached: _order_in_site(site, shape, cached))
    best.verdicts += [other.verdicts[0] for other in others] + verdicts
    return best


def _order_in_site(site: Site, shape: Shape, cached: CachedOffer) -> tuple[float, ...]:
    """A queue without room is passed over. So, among equals, is one that the shape has just had to leave."""
    offer = cached.offer
    assert offer, "only queues with an offer are ordered"
    was_left = offer.prospect.queue in site.load.passed_over.get(shape, ())
    return not offer.room, *offer.order_in_site(was_left)


def _fit(site: Site, shape_queue: ShapeQueue, inventory: Inventory) -> Fit:
    candidates, rejections = [], []
    for result in assess_queues(shape_queue.shape, site.settings, site.record.scheduler or "", inventory):
        if isinstance(result, Rejection):
            rejections.append(result)
        elif refusal := shape_queue.refusals.get((site.name, result.queue.name)):
            rejections.append(Rejection(result.queue.name, refusal.reason))
        else:
            candidates.append(result)
    usual = usual_queues(shape_queue.shape, candidates)
    for candidate in candidates:
        if not any(candidate is each for each in usual):
            reason = "a more usual queue fits; name this one with --queue, or give --time"
            rejections.append(Rejection(candidate.queue.name, reason))
    return Fit([(candidate, Supply.of(candidate)) for candidate in usual], rejections)


def _clear_of_maintenance(
    world: World, site: Site, shape: Shape, candidate: Candidate, supply: Supply
) -> tuple[Candidate, Supply]:
    windows = [window for window in site.maintenance if window.name != shape.needs.reservation]
    clear = clear_of(candidate, windows, world.now) if windows else candidate
    return clear, supply if clear.machines is candidate.machines else Supply.of(clear)


def _obstacle(world: World, site: Site, candidate: Candidate, supply: Supply) -> str | None:
    if not supply.capacity:
        return candidate.obstacle or "the machines that the job needs are down or draining"
    avoided = site.penalties.avoided
    if avoided and all(machine.name in avoided for machine in candidate.machines):
        return avoided[candidate.machines[0].name].reason
    if _affordable(world, site, candidate) < 1:
        cost = highest_cost(site, candidate.queue.name, candidate.layout)
        spent = world.usage.spent[site.settings.title]
        return (
            f"the job may cost {cost:.2f}, and of its `budget` of {site.settings.budget:.2f}, {spent:.2f} is "
            f"spent and {max(world.usage.budget_left(site) or 0, 0):.2f} not committed; "
            "raise that, or give a shorter --time"
        )
    return candidate.obstacle


def _affordable(world: World, site: Site, candidate: Candidate) -> float:
    left = world.usage.budget_left(site)
    if left is None or not (cost := highest_cost(site, candidate.queue.name, candidate.layout)):
        return math.inf
    return math.floor(round(left / cost, 6))


def _queue_offer(
    world: World, site: Site, shape_queue: ShapeQueue, candidate: Candidate, supply: Supply
) -> CachedOffer:
    history, shape, queue = world.history, shape_queue.shape, candidate.queue.name
    missing = locality.missing_at(world, site, shape, shape_queue.data_sets)
    prospect = Prospect(
        site=site.settings,
        queue=queue,
        position=site.position,
        last_turn=site.last_turn,
        cpus=supply.need.cpus,
        capacity=supply.capacity,
        startable=_startable(site, shape, candidate, supply),
        run_s=shape_queue.run_s,
        turnover_s=TYPICAL_RUN_S,
        past_wait_s=history.wait_s(site.name, queue, candidate.layout.cpus),
        transfer_s=missing.seconds,
        gaps=_gaps(site, shape, queue, supply),
        limit_s=shape.resources.walltime_s,
        missing_bytes=missing.size,
        is_run_learnt=history.knows_run(shape),
    )
    room, most_ready = _room(world, site, shape_queue, prospect)
    room = max(int(min(room, _room_under_limits(site, shape, queue), _affordable(world, site, candidate))), 0)
    offer = Offer(site.name, candidate, supply.capacity, prospect.startable, room, prospect, world.policy)
    order = (*offer.order(prospect), site.position)
    return CachedOffer([_verdict(site, shape, offer)], offer, order, most_ready)


def _startable(site: Site, shape: Shape, candidate: Candidate, supply: Supply) -> int:
    queue = candidate.queue
    added = Amount.total(site.load.queues[name].added() for name in site.load.neighbours[queue.name])
    if site.siblings:
        added = added.plus(site.taken_by_siblings())
    if site.reserved and site.reserved.shape != shape:
        added = added.plus(site.reserved.need)
    backlog_cpus = max(queue.pending_cpus - site.load.queues[queue.name].queued_cpus_at_survey, 0)
    startable = supply.startable(added, backlog_cpus)
    if queue.hides_backlog and startable <= 0:
        startable -= supply.capacity  # A full queue is taken to have one round of jobs waiting.
    if site.load.is_limited(queue.name, shape):
        startable = min(startable, 0) - supply.capacity  # One round of the owner's jobs must end first.
    if site.load.is_stalled(queue.name, shape):
        return min(startable, -site.load.on_the_way[shape])
    return startable


def _gaps(site: Site, shape: Shape, queue: str, supply: Supply) -> int:
    """Count the jobs that idle CPUs would hold if the scheduler let them pass its backlog."""
    if (
        not supply.idle
        or not site.record.has_queue
        or site.load.is_stalled(queue, shape)
        or site.load.is_limited(queue, shape)
        or shape in site.load.passed_over
    ):
        return 0
    loads = [site.load.queues[name] for name in site.load.neighbours[queue]]
    taken = sum(load.added().cpus - load.queued_cpus_at_survey for load in loads)
    return max(min((supply.free.cpus - taken) // supply.need.cpus, supply.idle), 0)


def _room(world: World, site: Site, shape_queue: ShapeQueue, prospect: Prospect) -> tuple[int, float]:
    """Return how many jobs to send, and `CachedOffer.most_ready`."""
    at_once = max(prospect.startable, 0)
    if not site.record.has_queue:
        return at_once, math.inf
    # All shapes share the depth. If each had its own, the site's scheduler would decide their order.
    ours = min(site.load.queued, site.load.queues[prospect.queue].on_the_way.cpus // prospect.cpus)
    own, backlog = site.load.on_the_way[shape_queue.shape], max(-prospect.startable, 0)
    depth = min(world.policy.depth(prospect), site.settings.max_queued)
    spare = max(depth - min(max(ours, own), backlog), 0)
    spare = min(spare, site.settings.max_queued - site.load.queued - at_once)
    if at_once or spare >= depth // 2 or (spare and world.is_starving(shape_queue)):
        return at_once + spare, math.inf
    if depth and not own and site.load.queued < site.settings.max_queued:
        return max(spare, 1), math.inf  # Only the site knows whether this shape could slip past the others.
    return spare, spare  # A queue is refilled once it is half empty, which keeps arrays large.


def _room_under_limits(site: Site, shape: Shape, queue: str) -> int:
    inventory = site.record.inventory
    limits = [site.settings.max_array, site.settings.max_queued - site.load.queued]
    if inventory and inventory.max_array_size is not None:
        limits.append(max(inventory.max_array_size, 1))
    if limit := site.penalties.limit_for(site.settings, queue, shape):
        limits.append(limit.jobs - site.load.queues[queue].jobs)
    return min(limits)


def _verdict(site: Site, shape: Shape, offer: Offer) -> Verdict:
    starts, queue = offer.startable > 0 and offer.room > 0, offer.candidate.queue.name
    limit = site.penalties.limit_for(site.settings, queue, shape)
    if starts:
        reason = f"it has room for {offer.startable}"
    elif limit and _room_under_limits(site, shape, queue) <= 0:
        reason = limit.reason
    elif site.load.queued >= site.settings.max_queued:
        reason = f"{site.load.queued} of our jobs are queued there, which is its `max_queued`"
    elif site.reserved and site.reserved.shape != shape:
        reason = "what comes free is kept for a job that has waited for long"
    elif site.load.is_limited(queue, shape):
        reason = "a limit on the user or group holds your jobs back there"
    elif offer.candidate.queue.boots_nodes:
        reason = "no machine that is switched on has room"
    elif offer.candidate.queue.hides_backlog:
        reason = "it is full, and does not show how many wait"
    elif offer.startable < 0 and site.record.has_queue:
        reason = f"it is full, with {-offer.startable} in line"
    else:
        reason = "it is full"
    return Verdict(
        site=site.name,
        queue=queue,
        fit="now" if starts else "later",
        reason=reason,
        expected_wait_s=offer.policy.wait_s(offer.prospect),
        score=offer.policy.score(offer.prospect),
        rank=offer.candidate.rank,
        missing_bytes=offer.prospect.missing_bytes,
        transfer_s=offer.prospect.transfer_s if offer.prospect.missing_bytes else None,
    )
