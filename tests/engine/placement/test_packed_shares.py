"""Packed jobs take their turns, and are charged, as other jobs are."""

import pytest

from broker.model import events
from broker.model.states import Health
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster


def drained(**traits):
    grid = SchedulingGrid(cluster("a", **traits), direct=("a",))
    grid.ask(events.DrainAsked("a"))
    return grid


def spent(grid, owner):
    return grid.engine.world.usage.shares.users[owner].spent(grid.now, grid.scheduling.half_life)


@pytest.mark.parametrize(("ann_packs", "bob_packs"), [(True, False), (False, True), (True, True)])
def test_users_split_the_first_room_whether_they_pack_or_not(ann_packs, bob_packs):
    grid = drained(cpus=8, run_s=99)
    ann, bob = grid.send("ann", jobs=100, pack=ann_packs), grid.send("bob", jobs=100, pack=bob_packs)
    grid.ask(events.ResumeAsked("a"))
    grid.run(8)
    assert grid.started() == {ann: 4, bob: 4}


def test_a_light_user_who_packs_goes_before_a_heavy_one_who_does_not():
    grid = SchedulingGrid(cluster("a", cpus=1, run_s=5), direct=("a",))
    grid.send("heavy")
    grid.settle()
    grid.ask(events.DrainAsked("a"))
    heavy, light = grid.send("heavy", jobs=3), grid.send("light", pack=True)
    grid.ask(events.ResumeAsked("a"))
    grid.settle()
    assert grid.start_order()[1:] == [light, heavy]


def test_idle_workers_are_charged_to_their_owner():
    grid = SchedulingGrid(cluster("a", cpus=4, run_s=10))
    grid.linger_s = 20
    grid.send("ann", jobs=4, pack=True)
    grid.settle()
    assert spent(grid, "ann") == pytest.approx(4 * (10 + 20), rel=0.25)
    assert not grid.engine.world.usage.unused_s


def test_an_outage_is_not_charged_as_idle_time():
    grid = SchedulingGrid(site := cluster("a", cpus=4, run_s=10))
    grid.send("ann", jobs=4, pack=True)
    grid.run(5)
    site.down_until = grid.now + 100
    grid._reached.clear()
    grid.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    grid.settle()
    assert 0 < spent(grid, "ann") < 4 * (10 + grid.linger_s)
