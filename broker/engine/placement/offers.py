"""What every site would do for a shape. The answers are kept, as the explanation, until a site changes."""

from operator import attrgetter

from msgspec.structs import replace

from broker.engine.placement.site_offer import ask
from broker.engine.state.shape_queue import CachedOffer, Match, ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import Offer
from broker.model.views import Verdict

_ORDER = attrgetter("order")
_FIT_ORDER = {"now": 0, "later": 1, "unknown": 2, "never": 3}
# Each job's end changes the estimate of run time, and a new one has all sites asked again. So with many
# sites, an estimate is kept for a while.
FEW_SITES, ESTIMATE_S_PER_SITE = 10, 0.1
VERDICTS_KEPT = 50  # with a job that has been placed


def gather(world: World, line: ShapeQueue) -> tuple[list[Offer], Match]:
    """The best offer of each site that takes jobs, best first."""
    look_around(world)
    found = match(world, line)
    return [_as_batched(line, offer, answer) for offer, answer in _best_first(line)], found


def look_around(world: World) -> None:
    """What follows sees the sites as they were at the last call of this."""
    for site in world.sites.values():
        if site.has_news:
            world.board.look_at(site, world.now)


def with_room(world: World, line: ShapeQueue) -> list[Offer]:
    """It costs next to nothing while the sites stay as they are."""
    _refresh(world, line)
    answers = sorted(line.with_room.values(), key=_ORDER)
    return [each.offer for each in answers if each.offer and line.ready_count <= each.most_ready]


def match(world: World, line: ShapeQueue) -> Match:
    _refresh(world, line)
    if not line.match:
        best = [answer.verdicts[0] for _, answer in _best_first(line)]
        others = [
            verdict
            for answer in filter(None, map(line.answers.get, world.sites))
            for verdict in answer.verdicts[bool(answer.offer) :]
        ]
        line.match = Match(world.now, best + sorted(others, key=lambda verdict: _FIT_ORDER[verdict.fit]))
    return line.match


def for_the_record(world: World, line: ShapeQueue) -> Match:
    """Why jobs go where they do. With many sites, one round's jobs share the best verdicts of its start."""
    if len(world.sites) <= FEW_SITES:
        return match(world, line)
    if not line.placed_by or line.placed_by.time != world.now:
        line.placed_by = Match(world.now, match(world, line).verdicts[:VERDICTS_KEPT])
    return line.placed_by


def could_ever_run(world: World, line: ShapeQueue) -> bool:
    # A fit is dropped when it may have ceased to hold, so one is enough, and spares asking all sites.
    if any(fit.options for fit in line.fits.values()):
        return True
    look_around(world)
    _refresh(world, line)
    return any(verdict.fit != "never" for answer in line.answers.values() for verdict in answer.verdicts)


def _refresh(world: World, line: ShapeQueue) -> None:
    if abs(world.now - line.run_s_since) >= ESTIMATE_S_PER_SITE * (len(world.sites) - FEW_SITES):
        line.run_s, line.run_s_since = world.history.run_s(line.shape), world.now
    terms = (line.run_s, world.is_starving(line), tuple(line.refusals))
    if terms != line.terms:
        line.terms, line.seen = terms, 0
    for name in world.board.changed_since(line.seen):
        if (site := world.sites.get(name)) and site.configured and site.settings.admits(line.shape.owner):
            line.answers[name] = answer = ask(world, site, line)
            line.with_room.pop(name, None)
            if answer.offer and answer.offer.room:
                line.with_room[name] = answer
            line.match = None
    line.seen = world.board.version


def _best_first(line: ShapeQueue) -> list[tuple[Offer, CachedOffer]]:
    return [(each.offer, each) for each in sorted(line.answers.values(), key=_ORDER) if each.offer]


def _as_batched(line: ShapeQueue, offer: Offer, answer: CachedOffer) -> Offer:
    return offer if line.ready_count <= answer.most_ready else replace(offer, room=0)


def fits_nowhere(match: Match) -> bool:
    return all(verdict.fit == "never" for verdict in match.verdicts)


def summary(match: Match) -> str:
    """The best few verdicts in one line."""
    hopeful = [verdict for verdict in match.verdicts[:3] if verdict.fit != "never"]
    said = "; ".join(map(describe, hopeful or match.verdicts[:3]))
    return said if hopeful else f"it fits no site at present: {said}"


def describe(verdict: Verdict) -> str:
    return f"{verdict.site}{'/' + verdict.queue if verdict.queue else ''}: {verdict.reason}"
