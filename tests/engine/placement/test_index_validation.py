"""`Engine.validate` notices damage to the indexes of placement."""

import pytest

from broker.engine.state.validation import InconsistentStateError
from broker.model import events
from broker.model.spec import Dependency
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster

# Each function damages the world or its first shape's queue, and its key is part of the complaint.
DAMAGE = {
    "order of a lane": lambda world, _: next(iter(world.line.lanes.values())).reverse(),
    "shapes in the lanes": lambda world, _: world.line.lanes.clear(),
    "the line": lambda _, first: setattr(first.cached_offers, "reach", frozenset()),
    "do not age": lambda _, first: setattr(first, "unserved_since", None),
    "never expire": lambda _, first: first.refusals.update({("a", None): None}),
    "changed unmarked": lambda world, _: setattr(world.sites["b"], "last_turn", 99),
    "largest job": lambda world, _: world.site_changes.open.clear(),
    "plain host": lambda world, _: world.site_changes.plain_hosts.clear(),
    "offers with room": lambda _, first: first.cached_offers.with_room.append(first.cached_offers["a"]),
    "reach": lambda _, first: first.cached_offers.pop("a"),
    "outdated offers": lambda _, first: first.cached_offers.outdated.update(a=None),
    "positions of a parent": lambda world, _: world.submissions[1].children[3].append(1),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_is_noticed(complaint):
    grid = SchedulingGrid(cluster("a"), cluster("b"), direct=("b",))
    grid.ask(events.DrainAsked("a"))
    grid.send(time=60, sites=("a",))
    grid.send(time=90, sites=("a",))
    grid.submit(after=(Dependency("1"),))
    grid.run(1)
    world = grid.engine.world
    DAMAGE[complaint](world, world.submissions[1].shape_queue)
    with pytest.raises(InconsistentStateError, match=f"{complaint}[^:]*: the index has"):
        grid.engine.validate()
