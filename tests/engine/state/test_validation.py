"""`Engine.validate` notices each kind of damage to the indexes and counts."""

from operator import setitem

import pytest

from broker.engine.state.validation import InconsistentStateError
from broker.model.evidence import Place
from broker.model.resources import Needs
from broker.model.spec import Dependency
from broker.model.states import State
from tests.engine.helpers import array
from tests.engine.virtual import VirtualGrid, cluster

RACED, ARRAY = 1, 2

# Each function damages the world or its site "a", and its key is part of the complaint.
DAMAGE = {
    "counts": lambda world, site: setitem(world.submissions[ARRAY].submission.counts, State.WAITING, 1),
    "returned": lambda world, site: world.submissions[ARRAY].returned.update(world.submissions[ARRAY].jobs),
    "leaving": lambda world, site: world.submissions[ARRAY].leaving.update(a={1}),
    "known to its parent": lambda world, site: world.submissions[ARRAY].children.clear(),
    "at_gateway": lambda world, site: world.at_gateway.update(["me"]),
    "gateway_states": lambda world, site: world.gateway_states.update([State.HELD]),
    "shape_queues": lambda world, site: world.shape_queues.popitem(),
    "ready jobs": lambda world, site: world.submissions[ARRAY].shape_queue.ready.clear(),
    "ready_count": lambda world, site: setattr(world.submissions[ARRAY].shape_queue, "ready_count", 1),
    "alarms of finished": lambda world, site: world.alarms.add(99, world.now + 1),
    "alarm in time": lambda world, site: world.alarms.remove(ARRAY),
    "users' CPUs": lambda world, site: setattr(world.usage.shares.users["me"], "cpus", 0),
    "pack_allocations": lambda world, site: world.pack_allocations.clear(),
    "a, jobs": lambda world, site: max(site.jobs.values(), key=len).popitem(),
    "rivals": lambda world, site: world.submissions[RACED].jobs[0].rivals.clear(),
    "observations": lambda world, site: site.polling.observations[Place("gone", 1)],
    "states": lambda world, site: site.load.states.update([State.RUNNING]),
    "tasks": lambda world, site: setattr(site.load, "queued", 0),
    "on_the_way": lambda world, site: site.load.on_the_way.clear(),
    "queue q": lambda world, site: setattr(site.load.queues["q"], "jobs", 0),
    "work": lambda world, site: site.work.sweeps.set_pending(next(iter(site.allocations)), True),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_is_noticed(complaint):
    grid = VirtualGrid(cluster("a", blocked=True), cluster("b", blocked=True))
    grid.submit(needs=Needs(race=2))
    grid.submit(array=array(50), deadline=grid.now + 1000)
    grid.submit(after=(Dependency(str(ARRAY)),))
    grid.submit(needs=Needs(pack=True))
    grid.run(4)
    world = grid.engine.world
    DAMAGE[complaint](world, world.sites["a"])
    with pytest.raises(InconsistentStateError, match=f"{complaint}[^:]*: the engine has"):
        grid.engine.validate()
