"""Packed jobs, and the pilots that run them."""

from collections import Counter

from broker.model.indices import Indices
from broker.model.native import Advice, Phase, Refused
from broker.model.records import Role
from broker.model.resources import Needs, Resources
from broker.model.spec import Array
from broker.model.states import Cause, Control, State
from tests.engine.helpers import control, counts, sites_used
from tests.engine.virtual import VirtualGrid, cluster


def pack(grid, size, **fields):
    return grid.submit(array=Array(Indices.span(1, size)), needs=Needs(pack=True), **fields)


def pilots(site):
    return [each for each in site.allocations.values() if each.role is Role.PILOT]


def test_many_jobs_share_a_few_allocations_which_are_given_back():
    grid = VirtualGrid(site := cluster("a", cpus=8, hosts=("n1", "n2"), run_s=1))
    number = pack(grid, 600)
    grid.settle()
    assert counts(grid, number) == {State.DONE: 600}
    assert (len(site.tasks), [each.workers for each in pilots(site)]) == (2, [8])
    grid.run(1)
    assert not site.live()


def test_a_small_backlog_gets_a_small_short_allocation():
    grid = VirtualGrid(site := cluster("a", cpus=64))
    pack(grid, 3, resources=Resources(walltime_s=60, cpus_per_task=2))
    grid.settle()
    [pilot] = pilots(site)
    assert (pilot.layout.cpus, pilot.layout.walltime_s, pilot.last_start_s) == (6, 180, 110)


def test_a_trickle_of_jobs_shares_few_pilots():
    grid = VirtualGrid(site := cluster("a", cpus=64, run_s=100))
    for _ in range(8):
        grid.submit(needs=Needs(pack=True))
        grid.run(4)
        assert not grid.engine.world.at_gateway.total()
    assert [each.workers for each in pilots(site)] == [1, 1, 2, 4]


def test_an_idle_site_takes_over_the_unstarted_jobs_of_a_slow_one():
    grid = VirtualGrid(cluster("slow", run_s=200), cluster("fast", run_s=1))
    began = grid.now
    pack(grid, 200)
    grid.settle()
    assert Counter(sites_used(grid))["slow"] <= 8
    assert grid.now - began < 2 * 200 + 30


def test_jobs_that_a_dead_pilot_had_not_started_wait_again():
    grid = VirtualGrid(site := cluster("a", run_s=5))
    number = pack(grid, 40)
    grid.run(4)
    site.tasks[0].phase, site.tasks[0].cause = Phase.ENDED, Cause.PREEMPTED
    grid.settle()
    assert counts(grid, number) == {State.DONE: 36, State.FAILED: 4}
    assert {each.cause for each in grid.store.jobs.values()} == {Cause.EXITED, Cause.PREEMPTED}
    assert set(grid.executions.values()) == {1}


def test_a_queued_pilot_is_cancelled_when_others_have_done_its_work():
    grid = VirtualGrid(blocked := cluster("a", blocked=True), cluster("b", run_s=1))
    pack(grid, 100)
    grid.settle()
    assert blocked.tasks and not blocked.live()
    assert set(sites_used(grid)) == {"b"}


def test_packed_jobs_fail_when_no_pilot_is_accepted():
    grid = VirtualGrid(cluster("a", refusal=Refused(Advice.FAIL, "Invalid account")))
    number = pack(grid, 30)
    grid.settle()
    assert counts(grid, number) == {State.FAILED: 30}


def test_a_packed_job_that_is_moved_from_a_busy_pilot_gets_one_elsewhere():
    grid = VirtualGrid(cluster("a", cpus=64, run_s=1000), other := cluster("b", run_s=1))
    number = pack(grid, 36)
    grid.run(5)
    assert not other.tasks
    assert control(grid, Control.MIGRATE, number, 36) == 1
    grid.run(20)
    assert other.tasks and counts(grid, number) == {State.RUNNING: 32, State.DONE: 4}


def test_idle_workers_do_not_fetch_back_a_job_that_was_moved_away_from_them():
    grid = VirtualGrid(first := cluster("a", blocked=True), second := cluster("b", blocked=True))
    number = pack(grid, 2)
    grid.run(3)
    assert control(grid, Control.MIGRATE, number, 2) == 1
    grid.run(3)
    first.blocked = False
    grid.run(25)
    second.blocked = False
    grid.settle()
    assert sites_used(grid) == ["a", "b"]
