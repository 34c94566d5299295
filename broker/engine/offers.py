"""Ask every site what it would do for a shape, keeping the answers as the explanation."""

from collections.abc import Iterator

from broker.engine.line import Fit, Line, Match
from broker.engine.site import Site
from broker.engine.world import World
from broker.matching.estimates import Amount, Supply
from broker.matching.feasibility import Candidate, Rejection, assess_queues, site_rejection
from broker.matching.policies import Prospect
from broker.matching.ranking import Offer, best_of_site, customary
from broker.model.inventory import Inventory
from broker.model.views import Verdict

_FIT_ORDER = {"now": 0, "later": 1, "unknown": 2, "never": 3}


def gather(world: World, line: Line) -> tuple[list[Offer], Match]:
    """The best offer of each site that takes jobs, best first."""
    offers, verdicts = [], []
    for site in world.sites.values():
        site_offers = []
        for answer in _ask(world, site, line) if site.configured else ():
            if isinstance(answer, Offer):
                site_offers.append(answer)
            else:
                verdicts.append(answer)
        if site_offers:
            best = best_of_site(site_offers)
            offers.append(best)
            verdicts += [_verdict(site, offer) for offer in site_offers if offer is not best]
    offers.sort(key=lambda offer: offer.order(offer.prospect))
    verdicts.sort(key=lambda verdict: _FIT_ORDER[verdict.fit])
    return offers, Match(world.now, [_verdict(world.sites[offer.site], offer) for offer in offers] + verdicts)


def fits_nowhere(match: Match) -> bool:
    return all(verdict.fit == "never" for verdict in match.verdicts)


def summary(match: Match) -> str:
    """The best few verdicts in one line."""
    hopeful = [verdict for verdict in match.verdicts if verdict.fit != "never"]
    said = "; ".join(describe(verdict) for verdict in (hopeful or match.verdicts)[:3])
    return said if hopeful else f"it fits no site at present: {said}"


def describe(verdict: Verdict) -> str:
    return f"{verdict.site}{'/' + verdict.queue if verdict.queue else ''}: {verdict.reason}"


def _ask(world: World, site: Site, line: Line) -> Iterator[Offer | Verdict]:
    refusal = line.refusals.get((site.name, None))
    scheduler = site.settings.scheduler or site.record.scheduler
    if reason := refusal.reason if refusal else site_rejection(line.shape, site.settings, scheduler):
        yield Verdict(site=site.name, fit="never", reason=reason)
        return
    if not site.record.inventory:
        yield Verdict(site=site.name, fit="unknown", reason=site.obstacle() or "its inventory is being read")
        return
    fit = line.fits.get(site.name) or line.fits.setdefault(site.name, _fit(site, line, site.record.inventory))
    for rejection in fit.rejections:
        yield Verdict(site=site.name, queue=rejection.queue, fit="never", reason=rejection.reason)
    for candidate, supply in fit.options:
        if obstacle := site.obstacle() or _obstacle(site, candidate, supply):
            yield Verdict(site=site.name, queue=candidate.queue.name, fit="later", reason=obstacle)
        else:
            yield _offer(world, site, line, candidate, supply)


def _fit(site: Site, line: Line, inventory: Inventory) -> Fit:
    candidates, rejections = [], []
    for result in assess_queues(line.shape, site.settings, site.record.scheduler or "", inventory):
        if isinstance(result, Rejection):
            rejections.append(result)
        elif refusal := line.refusals.get((site.name, result.queue.name)):
            rejections.append(Rejection(result.queue.name, refusal.reason))
        else:
            candidates.append(result)
    usual = customary(line.shape, candidates)
    for candidate in candidates:
        if not any(candidate is each for each in usual):
            reason = "a more usual queue fits; name this one with --queue, or give --time"
            rejections.append(Rejection(candidate.queue.name, reason))
    return Fit([(candidate, Supply.of(candidate)) for candidate in usual], rejections)


def _obstacle(site: Site, candidate: Candidate, supply: Supply) -> str | None:
    if not supply.capacity:
        return candidate.obstacle or "the machines that the job needs are down or draining"
    if site.avoided and all(machine.name in site.avoided for machine in candidate.machines):
        return site.avoided[candidate.machines[0].name].reason
    return candidate.obstacle


def _offer(world: World, site: Site, line: Line, candidate: Candidate, supply: Supply) -> Offer:
    queue = candidate.queue
    added = Amount.total(site.tallies[name].added() for name in site.neighbours[queue.name])
    backlog = max(queue.pending_cpus - site.tallies[queue.name].queued_at_survey, 0)
    startable = supply.startable(added, backlog)
    ours = site.on_the_way[line.shape]
    if line.shape in site.stalled:
        startable = min(startable, -ours)
    history, cpus = world.history, supply.need.cpus
    prospect = Prospect(
        site=site.settings,
        queue=queue.name,
        position=site.position,
        last_turn=site.last_turn,
        cpus=cpus,
        capacity=supply.capacity,
        startable=startable,
        run_s=history.run_s(line.shape),
        turnover_s=history.turnover_s(site.name),
        past_wait_s=history.wait_s(site.name, queue.name, candidate.layout.cpus),
        transfer_s=history.transfer_s(line.shape, site.name),
    )
    room = max(startable, 0)
    if site.record.has_queue:
        # Shallow: one more round of jobs than it can start. Topped up by halves, to keep arrays large.
        depth = min(world.policy.depth(prospect), site.settings.max_queued)
        spare = min(depth - min(ours, max(-startable, 0)), site.settings.max_queued - site.queued - room)
        if room or spare >= min(line.ready_count, depth // 2):
            room += spare
    room = max(min(room, _allowance(site, queue.name)), 0)
    return Offer(site.name, candidate, supply.capacity, startable, room, prospect, world.policy)


def _allowance(site: Site, queue: str) -> int:
    inventory = site.record.inventory
    limits = [site.settings.max_array, site.settings.max_queued - site.queued]
    if inventory and inventory.max_array_size is not None:
        limits.append(max(inventory.max_array_size, 1))
    if ceiling := site.ceilings.get(queue):
        limits.append(ceiling.jobs - site.tallies[queue].jobs)
    return min(limits)


def _verdict(site: Site, offer: Offer) -> Verdict:
    starts, queue = offer.startable > 0 and offer.room > 0, offer.candidate.queue.name
    if starts:
        reason = f"it has room for {offer.startable}"
    elif queue in site.ceilings and _allowance(site, queue) <= 0:
        reason = site.ceilings[queue].reason
    elif site.queued >= site.settings.max_queued:
        reason = f"{site.queued} of our jobs are queued there, which is its `max_queued`"
    else:
        reason = f"it is full, with {-offer.startable} in line" if offer.startable < 0 else "it is full"
    return Verdict(
        site=site.name,
        queue=queue,
        fit="now" if starts else "later",
        reason=reason,
        expected_wait_s=offer.prospect.wait_s,
        score=offer.policy.score(offer.prospect),
        rank=offer.candidate.rank,
    )
