"""Which site a job goes to, and how many jobs are sent there."""

from broker.engine import explain
from broker.model import events
from broker.model.ids import JobId
from broker.model.resources import Resources
from broker.model.states import State
from broker.model.units import GIB
from tests.engine.helpers import array, counts, job, sites_used
from tests.engine.virtual import VirtualGrid, cluster


def test_a_job_goes_only_where_it_fits():
    grid = VirtualGrid(cluster("small", cpus=64), cluster("large", memory=64 * GIB))
    grid.submit(resources=Resources(memory_per_node=48 * GIB))
    grid.settle()
    assert sites_used(grid) == ["large"]


def test_jobs_just_placed_count_against_a_site():
    grid = VirtualGrid(cluster("a"), cluster("b"))
    for _ in range(8):
        grid.submit()
    grid.settle()
    assert sorted(sites_used(grid)) == list("aaaabbbb")


def test_queues_stay_shallow_and_an_array_stays_a_range():
    grid = VirtualGrid(cluster("a", run_s=100))
    number = grid.submit(array=array(1_000_000))
    grid.run(30)
    assert counts(grid, number) == {State.RUNNING: 4, State.QUEUED: 4, State.WAITING: 999_992}
    assert len(grid.store.jobs) == 8
    assert "a/q: it is full" in explain.waiting_reason(grid.engine.world, JobId(number, 99))


def test_max_queued_and_max_array_are_kept():
    grid = VirtualGrid(cluster("a", {"max_queued": 5, "max_array": 2}, cpus=50, blocked=True))
    grid.submit(array=array(40))
    grid.run(20)
    assert 4 <= len(grid.clusters["a"].live()) <= 5
    assert max(each.tasks for each in grid.store.allocations.values()) == 2


def test_a_throttle_holds_across_sites():
    grid = VirtualGrid(cluster("a"), cluster("b"))
    number = grid.submit(array=array(20, throttle=3))
    most = 0
    while State.WAITING in counts(grid, number):
        grid.run(0.5)
        most = max(most, sum(len(site.live()) for site in grid.clusters.values()))
    assert most == 3


def test_priority_orders_jobs_at_the_gateway():
    grid = VirtualGrid(cluster("a"))
    grid.ask(events.DrainAsked("a"))
    grid.submit(array=array(30))
    urgent = grid.submit(priority=1)
    grid.ask(events.ResumeAsked("a"))
    grid.run(2)
    assert counts(grid, urgent) == {State.RUNNING: 1}


def test_a_job_stuck_behind_a_stale_inventory_moves():
    grid = VirtualGrid(cluster("a", cpus=8), cluster("b"))
    grid.run(1)
    grid.clusters["a"].blocked = True
    number = grid.submit()
    grid.settle()
    assert [each.site for each in job(grid, number).attempts] == ["a", "b"]
    assert not grid.clusters["a"].live()
