"""Whose jobs go first."""

import pytest

from broker.model import events
from broker.model.errors import FitsNowhereError
from broker.model.scheduling import Scheduling, UserSettings
from broker.model.states import State
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster


def closed(**scheduling):
    """One CPU, which takes no job until it is opened."""
    grid = SchedulingGrid(cluster("a", cpus=1, run_s=1), direct=("a",), **scheduling)
    grid.ask(events.DrainAsked("a"))
    return grid


def order_once_open(grid):
    grid.ask(events.ResumeAsked("a"))
    grid.settle()
    return grid.start_order()


@pytest.mark.parametrize(("waited", "order"), [(50, [2, 1]), (150, [1, 2])])
def test_waiting_makes_up_for_priority(waited, order):
    grid = closed(ageing=100)
    grid.send()
    grid.run(waited)
    grid.send(priority=1)
    grid.restart()
    assert order_once_open(grid) == order


def test_the_job_with_least_time_to_spare_goes_first():
    grid = closed()
    grid.send()
    for time, due in ((60, 7200), (3600, 7200), (60, 30 * 86400)):
        grid.send(time=time, deadline=grid.now + due)
    assert order_once_open(grid) == [3, 2, 1, 4]


def test_an_urgent_job_does_not_take_the_rest_of_its_shape_along():
    grid = SchedulingGrid(cluster("a", run_s=99), direct=("a",))
    grid.ask(events.DrainAsked("a"))
    for time, jobs, priority in ((60, 9, 0), (60, 1, 2), (90, 9, 1)):
        grid.send(jobs=jobs, time=time, priority=priority)
    grid.ask(events.ResumeAsked("a"))
    grid.run(5)
    assert grid.started() == {2: 1, 3: 3}


@pytest.mark.parametrize("direct", [(), ("a",)], ids=["queue", "direct"])
@pytest.mark.parametrize("share", [1, 3])
def test_users_get_cores_by_their_shares_whatever_their_priority(direct, share):
    grid = SchedulingGrid(
        cluster("a", cpus=16, run_s=6), direct=direct, users={"bob": UserSettings(share=share)}
    )
    ann, bob = grid.send("ann", jobs=5000, priority=99), grid.send("bob", jobs=5000)
    grid.run(120)
    assert grid.started()[bob] / grid.started()[ann] == pytest.approx(share, rel=0.2)


def test_the_share_is_of_cores_not_of_jobs():
    grid = SchedulingGrid(cluster("a", cpus=32, run_s=6))
    wide, narrow = grid.send("ann", jobs=5000, cpus=4), grid.send("bob", jobs=5000)
    grid.run(100)
    assert grid.started()[narrow] / grid.started()[wide] == pytest.approx(4, rel=0.25)


def test_users_who_wait_together_split_the_first_room():
    grid = SchedulingGrid(cluster("a", cpus=12, run_s=99))
    grid.ask(events.DrainAsked("a"))
    for owner in ("ann", "bob", "cy"):
        grid.send(owner, jobs=100)
    grid.ask(events.ResumeAsked("a"))
    grid.run(5)
    assert grid.started() == {1: 4, 2: 4, 3: 4}


def test_a_project_answers_for_all_its_members():
    grid = closed()
    grid.send("ann", jobs=3, project="ice")
    order_once_open(grid)
    grid.ask(events.DrainAsked("a"))
    colleague, stranger = grid.send("bob", project="ice"), grid.send("cy", project="fire")
    assert order_once_open(grid)[1:] == [stranger, colleague]


@pytest.mark.parametrize(("days_later", "first"), [(0, "bob"), (28, "ann")])
def test_past_usage_outlives_a_restart_and_decays(days_later, first):
    grid = closed()
    for owner, jobs, pause in (("ann", 8, days_later * 86400), ("bob", 2, 0)):
        grid.send(owner, jobs)
        order_once_open(grid)
        grid.now += pause
    grid.ask(events.DrainAsked("a"))
    numbers = {owner: grid.send(owner) for owner in sorted(("ann", "bob"), key=first.__eq__)}
    grid.restart()
    assert order_once_open(grid)[2] == numbers[first]


def test_caps_hold_across_sites_shapes_and_a_restart():
    grid = SchedulingGrid(
        cluster("a", cpus=8, run_s=99),
        cluster("b", cpus=8, run_s=99),
        max_jobs=3,
        users={"bob": UserSettings(max_cpus=5)},
    )
    with pytest.raises(FitsNowhereError, match="needs 6 CPUs, and bob may use 5"):
        grid.send("bob", cpus=6)
    for owner, jobs, cpus in (("ann", 2, 1), ("ann", 9, 2), ("bob", 9, 2)):
        grid.send(owner, jobs, cpus)
    grid.run(5)
    grid.restart()
    grid.run(20)
    assert grid.started() == {1: 2, 2: 1, 3: 2}
    assert grid.reason(2) == "ann has 3 jobs at the sites, and `max_jobs` is 3"
    assert grid.reason(3) == "it needs 2 CPUs, bob has 4 at the sites, and `max_cpus` is 5"


def staggered(grid, owner):
    """Small jobs that never all end together."""
    for _ in range(4):
        grid.send(owner)
        grid.run(3)


@pytest.mark.parametrize("owner", ["me", "another"])
@pytest.mark.parametrize(("reserve_after", "starts"), [(30, True), (10**6, False)])
def test_a_large_job_gets_its_turn_on_a_host_without_a_queue(owner, reserve_after, starts):
    grid = SchedulingGrid(cluster("a", run_s=13), direct=("a",), reserve_after=reserve_after)
    staggered(grid, owner)
    large, small = grid.send(cpus=4), grid.send(owner, jobs=1000)
    grid.run(25)
    assert grid.started()[small] >= 4, "small jobs fill the gaps meanwhile"
    grid.run(35)
    assert (large in grid.started()) == starts
    before = grid.started()[small]
    grid.run(20)
    assert grid.started()[small] >= before + 4


def test_a_large_job_gets_its_turn_under_a_cap():
    grid = SchedulingGrid(cluster("a", cpus=16, run_s=13), max_cpus=4)
    staggered(grid, "me")
    large, small = grid.send(cpus=4), grid.send(jobs=1000)
    grid.run(6)
    assert "kept for an earlier, larger job" in grid.reason(small)
    grid.run(14)
    assert large in grid.started()


def test_a_job_that_a_lowered_cap_shuts_out_holds_up_no_other():
    grid = SchedulingGrid(cluster("a"))
    grid.ask(events.DrainAsked("a"))
    _, small = grid.send(cpus=4), grid.send()
    grid.scheduling = Scheduling(max_cpus=2)
    grid.restart()
    grid.ask(events.ResumeAsked("a"))
    grid.run(5)
    assert grid.start_order() == [small]


def test_the_jobs_ahead_of_a_waiting_job_are_counted():
    grid = closed()
    grid.send("heavy")
    order_once_open(grid)
    grid.ask(events.DrainAsked("a"))
    array, single, light = (
        grid.send("heavy", 10),
        grid.send("heavy", time=5),
        grid.send("light", 3),
    )
    assert [grid.ahead(*job) for job in ((light,), (array, 4), (single,))] == [(0, 0), (3, 3), (10, 3)]
    assert grid.advice(single) == ["with --priority 1, it would go before your other jobs"]
    assert grid.ahead(grid.send("heavy", priority=1)) == (0, 3)


def test_advice_names_only_changes_that_would_start_the_job():
    grid = SchedulingGrid(cluster("a", run_s=99), cluster("b", cpus=2), max_moves=0)
    grid.send(cpus=2, sites=("a",))
    grid.run(2)
    wide = grid.send(cpus=4, time=600, sites=("a",))
    grid.run(2)
    assert grid.store.submissions[wide].counts == {State.QUEUED: 1}
    assert grid.advice(wide) == []
    tied = grid.send(cpus=2, sites=("a",))
    assert grid.advice(tied) == ["without --site, it would start now at b"]


def test_a_job_that_took_the_last_room_is_not_told_to_shrink():
    grid = SchedulingGrid(site := cluster("a", {"refresh": 60}, cpus=6))
    grid.run(1)
    site.blocked = True
    job = grid.send(cpus=4)
    grid.run(2)
    assert grid.store.submissions[job].counts == {State.QUEUED: 1}
    assert grid.advice(job) == []


def test_each_run_is_booked_once_with_its_wait():
    grid = SchedulingGrid(site := cluster("a", {"price": 360}, blocked=True, run_s=10, outcome=lambda *_: 1))
    grid.send("ann", cpus=2, project="ice", paid=True)
    grid.run(20)
    site.blocked = False
    grid.run(5)
    grid.restart()
    grid.settle()
    (usage,) = grid.store.usage
    assert (usage.owner, usage.project, usage.site, usage.core_s, usage.cost) == ("ann", "ice", "a", 20, 2)
    assert usage.wait_s == pytest.approx(20, abs=1)
