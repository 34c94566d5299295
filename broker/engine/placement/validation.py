"""Recompute the indexes that spare placement from looking at every shape and site. Only tests do this."""

from broker.engine.lifecycle.dependencies import positions_by_parent
from broker.engine.state.shape_queue import ShapeQueue, Turn
from broker.engine.state.site_changes import largest_job
from broker.engine.state.validation import InconsistentStateError
from broker.engine.state.waiting_line import Lane
from broker.engine.state.world import World


def validate_indexes(world: World) -> None:
    _check_line(world)
    _check_sites(world)
    for shape_queue in world.shape_queues.values():
        _check_offers(world, shape_queue)
    for number, live in world.submissions.items():
        for parent_number, positions in positions_by_parent(live.submission.spec).items():
            if (parent := world.submissions.get(parent_number)) and number in parent.children:
                _expect(f"submission {number}, positions of a parent", parent.children[number], positions)


def _check_line(world: World) -> None:
    line = world.line
    found: dict[ShapeQueue, tuple[Lane, Turn]] = {}
    for lane, entries in line.lanes.items():
        _expect("the order of a lane", entries, sorted(entries))
        _expect("an empty lane", bool(entries), True)
        found |= {entry.shape_queue: (lane, entry.turn) for entry in entries}
    _expect("shapes in the lanes", (set(found), sum(map(len, line.lanes.values()))), (set(line), len(line)))
    ready = [each for each in world.shape_queues.values() if each.ready_count and each not in line.changed]
    _expect(
        "the line",
        {each.shape: place for each, place in found.items() if each not in line.changed},
        {each.shape: (Lane.of(each), each.first().turn) for each in ready},
    )
    _expect("ready shapes that do not age", [each.shape for each in ready if each.unserved_since is None], [])
    refused = [each for each in world.shape_queues.values() if each.refusals]
    _expect("refusals that never expire", [each.shape for each in refused if each not in line.refused], [])


def _check_sites(world: World) -> None:
    tracker, marked = world.site_changes, world.marked_sites.for_offers
    for name, site in world.sites.items():
        if name not in marked and not any(each.name in marked for each in site.siblings):
            _expect(f"{name}, has changed unmarked", tracker.has_missed(site, world.now), False)
            _expect(f"{name}, largest job", tracker.open.get(name, 0), largest_job(site))
            _expect(f"{name}, is a plain host", name in tracker.plain_hosts, not site.record.has_queue)


def _check_offers(world: World, shape_queue: ShapeQueue) -> None:
    cached_offers = shape_queue.cached_offers
    with_room = [each for each in cached_offers.values() if each.offer and each.offer.room]
    _expect("offers with room", cached_offers.with_room, sorted(with_room, key=lambda each: each.order))
    if cached_offers.reach is not None:
        _expect("a shape's reach", cached_offers.reach, cached_offers.possible_sites())
    late = [name for name in cached_offers.outdated if not cached_offers[name].starts_at_once]
    _expect("outdated offers of full sites", late, [])
    stale = {*cached_offers.outdated, *world.site_changes.changed_since(shape_queue.sites_version)}
    cpus, most_cpus = shape_queue.shape.resources.cpus, world.site_changes.open
    hidden = [
        each.site for each in with_room if each.site not in stale and most_cpus.get(each.site, 0) < cpus
    ]
    _expect("room at sites that count as full", hidden, [])


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InconsistentStateError(f"{what}: the index has {found}, but a recount gives {expected}")
