"""What clients are told of a job between two steps of the engine."""

from broker.daemon.views.jobs import JobViewer
from broker.engine.queries import Queries
from broker.model.ids import JobId
from broker.model.records import Ending
from broker.model.states import Cause, State
from tests.engine.virtual import VirtualGrid, cluster


def test_a_job_that_its_scheduler_has_killed_says_so_before_it_has_failed():
    grid = VirtualGrid(cluster("a", run_s=60))
    grid.submit()
    grid.run(3)
    viewer, job = JobViewer(Queries(grid.engine.world), "test"), grid.store.jobs[JobId(1)]
    submission = grid.store.submissions[1]
    assert viewer.member(submission, 0, job).reason is None
    job.attempt.verdict = Ending(Cause.MEMORY, "OUT_OF_MEMORY")
    view = viewer.member(submission, 0, job)
    assert view.state is State.RUNNING
    assert view.reason.startswith("its scheduler has ended it (OUT_OF_MEMORY)")
