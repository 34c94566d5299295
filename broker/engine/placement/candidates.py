"""Choose the shapes that a step looks at, since there may be too many to look at them all."""

import heapq
from collections.abc import Iterable
from itertools import islice

from broker.engine.placement import priority
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.waiting_line import Entry, Lane
from broker.engine.state.world import World
from broker.model.resources import Shape

AT_ONCE = 32  # A line of up to this many shapes is matched as a whole.
FRONT = 8  # Of a longer line, each user and project gets at least this many shapes matched.
# A scan of the whole line begins this long after the last one, for each shape. It hurries while a site may
# have room that the front of the line does not take. Otherwise it only finds sites that have come to fit.
URGENT_SCAN_S, ROUTINE_SCAN_S = 0.0005, 0.005
ALL_POOLS_S = 0.2  # Pools age, so even those that no event has touched are looked at this often.


def front(world: World) -> tuple[list[ShapeQueue], bool]:
    """Return each group's first shapes among those that a site may have room for, and whether that is all."""
    lanes = [lane for lane in world.line.lanes if _may_have_room(world, lane)]
    first = _first_of_groups(world, lanes)
    return first, len(first) == sum(len(world.line.lanes[lane]) for lane in lanes)


def further(world: World, *, is_urgent: bool) -> list[ShapeQueue]:
    """Return the next shapes of a scan that goes through the whole line, over many steps."""
    line = world.line
    pause_s = len(line) * (URGENT_SCAN_S if is_urgent else ROUTINE_SCAN_S)
    if not line.to_scan and abs(world.now - line.scanned_at) >= pause_s:
        entries = sorted((entry for lane in line.lanes.values() for entry in lane), reverse=True)
        line.to_scan = [entry.shape_queue for entry in entries]
    if shape_queues := line.to_scan[-AT_ONCE:]:
        del line.to_scan[-AT_ONCE:]
        line.scanned_at = world.now
    return shape_queues


def for_reservations(world: World) -> list[ShapeQueue]:
    """Return each group's first shapes among those that could run on a plain host."""
    hosts = world.site_changes.plain_hosts.keys()
    lanes = [lane for lane in world.line.lanes if hosts and not hosts.isdisjoint(lane.reach or ())]
    heads = [world.line.lanes[lane][0].shape_queue for lane in lanes]
    return list(dict.fromkeys(heads + _first_of_groups(world, lanes)))


def with_pools(world: World) -> list[Shape]:
    """Return the packed shapes whose jobs or allocations this step has changed, and now and then all."""
    if not world.pack_allocations or abs(world.now - world.line.pools_seen_at) >= ALL_POOLS_S:
        world.line.pools_seen_at = world.now
        return list(world.pack_allocations)
    changes = world.changes
    shapes = [each.shape for each in changes.allocations.values() if each]
    shapes += (each.spec.shape(each.owner) for each in changes.submissions.values() if each.spec.needs.pack)
    return [shape for shape in dict.fromkeys(shapes) if shape in world.pack_allocations]


def _may_have_room(world: World, lane: Lane) -> bool:
    most_cpus, reach = world.site_changes.open, lane.reach
    names = reach if reach is not None and len(reach) < len(most_cpus) else most_cpus
    is_open = any(most_cpus.get(name, 0) >= lane.cpus and (reach is None or name in reach) for name in names)
    return is_open and not priority.is_at_cap(world, lane.owner)


def _first_of_groups(world: World, lanes: Iterable[Lane]) -> list[ShapeQueue]:
    groups: dict[tuple[str, str], list[list[Entry]]] = {}
    for lane in lanes:
        groups.setdefault((lane.owner, lane.project), []).append(world.line.lanes[lane])
    most = max(AT_ONCE // max(len(groups), 1), FRONT)
    return [entry.shape_queue for group in groups.values() for entry in islice(heapq.merge(*group), most)]
