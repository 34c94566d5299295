"""A line of more shapes than one step matches is still served in order, and to its end."""

import random

import pytest

from broker.engine.placement import candidates, offers
from broker.model import events
from broker.model.states import Control, State
from tests.engine.helpers import control
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster

SHAPES = 12


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(candidates, "AT_ONCE", 4)
    monkeypatch.setattr(candidates, "FRONT", 2)


def send_shapes(grid, owner="me", **fields):
    return [grid.send(owner, time=600 + n, **fields) for n in range(SHAPES)]


def test_shapes_go_in_turn():
    grid = SchedulingGrid(cluster("a", cpus=1, run_s=1), direct=("a",))
    grid.ask(events.DrainAsked("a"))
    usual, urgent = send_shapes(grid), grid.send(priority=1)
    grid.ask(events.ResumeAsked("a"))
    grid.settle()
    assert grid.start_order() == [urgent, *usual]


def test_a_user_with_many_shapes_gets_no_more_than_one_with_few():
    grid = SchedulingGrid(cluster("a", cpus=8, run_s=99), direct=("a",))
    grid.ask(events.DrainAsked("a"))
    send_shapes(grid, "ann", jobs=10)
    bob = grid.send("bob", jobs=10, time=600)
    grid.ask(events.ResumeAsked("a"))
    grid.run(5)
    assert (grid.started()[bob], grid.started().total()) == (4, 8)


def test_shapes_that_wait_for_one_site_hold_up_none_for_another():
    grid = SchedulingGrid(cluster("a"), cluster("b"))
    grid.ask(events.DrainAsked("a"))
    send_shapes(grid, sites=("a",))
    last = grid.send()
    assert grid.store.submissions[last].counts == {State.STAGING_IN: 1}


def test_a_small_job_at_the_end_takes_room_that_the_front_cannot_use():
    grid = SchedulingGrid(cluster("a"), direct=("a",))
    send_shapes(grid, requires="free_cpus > 99")
    last = grid.send()
    grid.run(4)
    assert grid.start_order() == [last]


def test_a_site_that_comes_to_fit_is_found():
    grid = SchedulingGrid(cluster("a", cpus=8), small := cluster("b", cpus=2, run_s=1))
    grid.ask(events.DrainAsked("a"))
    numbers = send_shapes(grid, cpus=4)
    grid.run(2)
    small.cpus = 8
    grid.settle()
    assert sorted(grid.start_order()) == numbers


def test_the_jobs_ahead_are_counted_through_the_whole_line():
    grid = SchedulingGrid(cluster("a"))
    grid.ask(events.DrainAsked("a"))
    assert grid.ahead(send_shapes(grid, jobs=2)[-1]) == (2 * SHAPES - 2, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_line_ends_with_each_job_run_once(seed, monkeypatch):
    monkeypatch.setattr(offers, "FEW_SITES", 1)
    monkeypatch.setattr(offers, "RENEWED_AT_ONCE", 1)
    chance, names = random.Random(seed), "abcd"
    sites = (cluster(name, run_s=2) for name in names)
    grid = SchedulingGrid(*sites, direct=("a", "b"), reserve_after=5, max_jobs=chance.choice((3, 99)))
    for n in range(30):
        needs = {"pack": chance.random() < 0.2, "sites": tuple(chance.sample(names, chance.randrange(3)))}
        grid.send(chance.choice(("ann", "bob")), jobs=2, cpus=chance.choice((1, 4)), time=600 + n, **needs)
        if chance.random() < 0.1:
            grid.run(1)
            grid.restart()
    grid.settle()
    assert list(grid.executions.values()) == [1] * 60


def test_among_many_sites_a_moved_job_leaves_the_only_one_that_looks_free():
    free, full = cluster("a"), [cluster(f"b{n}", run_s=99) for n in range(offers.FEW_SITES)]
    grid = SchedulingGrid(free, *full, max_moves=0)
    grid.send(jobs=len(full), cpus=4, sites=tuple(each.settings.name for each in full))
    free.blocked = True  # Its inventory does not show this yet.
    number = grid.send()
    grid.run(3)
    assert grid.sites_of(number) == ["a"]
    control(grid, Control.MIGRATE, number)
    grid.run(3)
    assert [site[0] for site in grid.sites_of(number)] == ["a", "b"]
