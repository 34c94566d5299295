"""Requests about jobs that have been submitted."""

from broker.model.resources import Needs
from broker.model.states import Control
from tests.engine.helpers import control, job
from tests.engine.virtual import VirtualGrid, cluster


def test_migrate_moves_a_queued_job_and_needs_somewhere_to_go():
    grid = VirtualGrid(cluster("a", blocked=True), cluster("b", blocked=True))
    free, tied = grid.submit(), grid.submit(needs=Needs(sites=("b",)))
    grid.run(3)
    first = job(grid, free).attempt.site
    assert (control(grid, Control.MIGRATE, free), control(grid, Control.MIGRATE, tied)) == (1, 0)
    grid.run(3)
    assert job(grid, free).attempt.site != first
