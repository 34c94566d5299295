"""When the scheduler's word counts for more than an exit code of 0."""

import pytest

from broker.model.ids import JobId
from broker.model.native import Phase
from broker.model.resources import Resources
from broker.model.states import Cause, State
from tests.engine.virtual import Universe, cluster


@pytest.mark.parametrize(("cause", "state"), [(Cause.CANCELLED, State.CANCELLED), (None, State.DONE)])
def test_a_job_on_several_nodes_is_done_only_if_the_scheduler_did_not_end_it(cause, state):
    grid = Universe(site := cluster("a", hosts=("node1", "node2")))
    number = grid.submit(resources=Resources(nodes=2))
    while not site.tasks or site.tasks[0].phase is not Phase.ENDED:
        grid.run(0.5)
    site.tasks[0].cause = cause or site.tasks[0].cause
    grid.settle()
    assert grid.store.jobs[JobId(number)].state is state
