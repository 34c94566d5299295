"""When the scheduler's word counts for more than an exit code of 0."""

import pytest

from broker.model.ids import JobId
from broker.model.native import Phase
from broker.model.resources import Resources
from broker.model.states import Cause, State
from tests.engine.helpers import job
from tests.engine.virtual import VirtualGrid, cluster


@pytest.mark.parametrize(("cause", "state"), [(Cause.CANCELLED, State.CANCELLED), (None, State.DONE)])
def test_a_job_on_several_nodes_is_done_only_if_the_scheduler_did_not_end_it(cause, state):
    grid = VirtualGrid(site := cluster("a", hosts=("node1", "node2")))
    number = grid.submit(resources=Resources(nodes=2))
    while not site.tasks or site.tasks[0].phase is not Phase.ENDED:
        grid.run(0.5)
    site.tasks[0].cause = cause or site.tasks[0].cause
    grid.settle()
    assert grid.store.jobs[JobId(number)].state is state


@pytest.mark.parametrize(("waits", "state"), [(False, State.DONE), (True, State.FAILED)])
def test_a_site_chooses_whether_the_schedulers_verdict_overrules_exit_0(waits, state):
    grid = VirtualGrid(site := cluster("a", {"wait_for_verdict": waits}))
    number = grid.submit()
    while not site.tasks or site.tasks[0].phase is not Phase.ENDED:
        grid.run(0.5)
    site.tasks[0].cause = Cause.MEMORY
    grid.settle()
    assert job(grid, number).state is state


def test_a_job_that_the_scheduler_does_not_list_lives_while_its_runner_does():
    grid = VirtualGrid(site := cluster("a", run_s=300))
    number = grid.submit()
    grid.run(3)
    site.tasks[0].id = "an id that the claim does not name"
    grid.settle()
    assert job(grid, number).state is State.DONE


def test_a_removed_spool_is_a_named_outcome_and_no_rerun():
    grid = VirtualGrid(site := cluster("a", run_s=50))
    number = grid.submit(retries=3)
    grid.run(5)
    site.spool.clear()
    grid.settle()
    assert (job(grid, number).cause, grid.executions.total()) == (Cause.VANISHED, 1)
