"""Retries after a failure, and the strikes that it gives a node or a site."""

import pytest
from msgspec.structs import replace

from broker.engine import explain
from broker.model.ids import JobId
from broker.model.inventory import MachineState
from broker.model.native import Phase
from broker.model.resources import Needs
from broker.model.states import Cause
from tests.engine.helpers import array, job
from tests.engine.virtual import VirtualGrid, cluster
from tests.engine.virtual.site import Task


@pytest.mark.parametrize(
    ("outcome", "retries", "executions"),
    [
        (1, 0, 1),
        (1, 2, 3),
        (Cause.TIME_LIMIT, 2, 1),
        (Cause.MEMORY, 2, 1),
        (Cause.PREEMPTED, 0, 1),
        (Cause.PREEMPTED, 1, 6),
    ],
)
def test_a_job_runs_again_only_as_it_asked(outcome, retries, executions):
    grid = VirtualGrid(cluster("a", outcome=lambda *_: outcome))
    number = grid.submit(retries=retries)
    grid.settle()
    assert grid.executions[JobId(number)] == len(job(grid, number).attempts) == executions
    assert job(grid, number).cause is (outcome if isinstance(outcome, Cause) else Cause.EXITED)


def test_a_broken_node_is_avoided_but_a_users_mistake_counts_against_nobody():
    site = cluster(
        "a", hosts=("bad", "good"), outcome=lambda job, host: int(host == "bad" or job.number == 1)
    )
    grid = VirtualGrid(site)
    grid.submit(array=array(12), retries=1)
    grid.settle()
    assert not grid.engine.world.sites["a"].penalties.strikes
    grid.submit(array=array(3), retries=1)
    grid.settle()
    later = grid.submit()
    grid.settle()
    assert [(each.host, each.record.code) for each in job(grid, later).attempts] == [("good", 0)]


@pytest.mark.parametrize("state", MachineState)
def test_the_node_of_a_failure_is_shunned_only_while_another_is_up(state):
    site = cluster("a", hosts=("bad", "other"), outcome=lambda job, host: int(host == "bad"))
    bad, other = (inventory := site.inventory()).machines
    site.inventory = lambda: replace(inventory, machines=(bad, replace(other, state=state)))
    grid = VirtualGrid(site)
    number = grid.submit(retries=1)
    grid.settle()
    assert job(grid, number).attempts[1].host == ("other" if state is MachineState.UP else "bad")


def test_a_site_whose_nodes_keep_failing_is_avoided_for_a_while():
    grid = VirtualGrid(
        cluster("a", cpus=16, outcome=lambda *_: Cause.NODE_FAILURE), cluster("b", blocked=True)
    )
    grid.submit(array=array(3))
    grid.settle()
    number = grid.submit(needs=Needs(sites=("a",)))
    grid.run(500)
    assert "jobs keep failing there" in explain.waiting_reason(grid.engine.world, JobId(number))
    grid.run(120)
    assert grid.executions[JobId(number)] == 1


def test_a_stuck_spare_allocation_is_cancelled_when_a_leg_ends():
    grid = VirtualGrid(site := cluster("a"))
    grid.chances["submit times out"] = 1
    grid.submit(continue_until="result", checkpoint=("state",))
    while not grid.executions:
        grid.run(0.5)
    grid.chances["submit times out"] = 0
    site.tasks.append(Task("spare", site.tasks[0].place, 1, Phase.STUCK))
    grid.settle()
    assert not site.live()
