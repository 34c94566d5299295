"""Jobs that wait for other jobs."""

from broker.model.ids import JobId
from broker.model.spec import Dependency
from broker.model.states import State
from tests.engine.helpers import array, counts
from tests.engine.virtual import VirtualGrid, cluster


def test_children_follow_their_parents_index_by_index_and_can_be_retried():
    broken = {JobId(1, 2)}
    grid = VirtualGrid(cluster("a", outcome=lambda job, _: int(job in broken)))
    grid.submit(array=array(3))
    grid.submit(array=array(3), after=(Dependency("1", by_index=True),))
    grid.submit(after=(Dependency("2"),))
    grid.submit(after=(Dependency("2", any_end=True),))
    grid.settle()
    assert [counts(grid, n) for n in (2, 3, 4)] == [{"done": 2, "failed": 1}, {"failed": 1}, {"done": 1}]
    assert "`broker retry 1 2`" in grid.store.submissions[2].endings[State.FAILED].reason

    broken.clear()
    assert grid.retry(JobId(1), JobId(2), JobId(3)) == 3
    grid.settle()
    assert [counts(grid, n) for n in (1, 2, 3)] == [{"done": 3}, {"done": 3}, {"done": 1}]
    assert {job for job, runs in grid.executions.items() if runs > 1} == {JobId(1, 2)}
