"""An update, or a retry with new resources, changes what exactly the named jobs ask of a site."""

import sys

import pytest

from broker.model import events
from broker.model.amendments import Amendment
from broker.model.errors import FitsNowhereError, InvalidError
from broker.model.ids import JobId
from broker.model.resources import Resources
from broker.model.spec import Alert
from broker.model.states import Cause, Control, State
from broker.model.units import GIB
from tests.engine.helpers import array, control, counts, job
from tests.engine.virtual import VirtualGrid, cluster
from tests.engine.virtual.store import copy

SMALL = Resources(memory_per_node=GIB, walltime_s=600)


def memory_of_runs(grid, number, member=None):
    return [each.asked_memory_bytes // GIB for each in job(grid, number, member).attempts if each.started_at]


def test_one_job_of_an_array_is_updated_and_a_restart_keeps_that():
    grid = VirtualGrid(cluster("a"))
    number = grid.submit(array=array(3, throttle=2), resources=SMALL, hold=True)
    assert grid.update(JobId(number, 2), memory_per_node=3 * GIB).count == 1
    assert grid.update(JobId(number), walltime_s=900).count == 3
    grid.restart()
    control(grid, Control.RELEASE, number)
    grid.run(2)
    assert counts(grid, number)[State.WAITING] == 1
    grid.settle()
    assert [memory_of_runs(grid, number, index) for index in (1, 2, 3)] == [[1], [3], [1]]
    assert {each.attempt.asked_walltime_s for each in grid.store.jobs.values()} == {900}


def test_a_queued_job_is_taken_back_unless_only_its_priority_changes():
    grid = VirtualGrid(a := cluster("a", blocked=True), b := cluster("b", blocked=True))
    number = grid.submit(resources=SMALL)
    grid.run(3)
    first = job(grid, number).attempt
    assert grid.update(JobId(number), priority=3) == events.Updated(1, ())
    other = "b" if first.site == "a" else "a"
    assert grid.update(JobId(number), sites=(other,)) == events.Updated(1, (JobId(number),))
    grid.run(5)
    a.blocked = b.blocked = False
    grid.settle()
    ends = [(each.site, each.ending.cause) for each in job(grid, number).attempts]
    assert ends == [(first.site, Cause.TAKEN_BACK), (other, Cause.EXITED)]


@pytest.mark.parametrize("run_s", [0, 3])
def test_a_job_that_starts_first_runs_once_as_it_was(run_s):
    grid = VirtualGrid(site := cluster("a", blocked=True, run_s=run_s, demand=lambda job: (2 * GIB, 0)))
    number = grid.submit(resources=SMALL)
    grid.run(3)
    site.blocked = False
    assert grid.update(JobId(number), memory_per_node=3 * GIB).recalled
    grid.settle()
    assert (job(grid, number).cause, grid.executions.total()) == (Cause.MEMORY, 1)
    assert job(grid, number).notes == ["it started before it could be updated"]


def test_a_higher_priority_takes_one_job_ahead_of_its_array():
    grid = VirtualGrid(cluster("a"))
    number = grid.submit(array=array(4, throttle=1), hold=True)
    grid.update(JobId(number, 3), priority=1)
    control(grid, Control.RELEASE, number)
    grid.settle()
    assert [each.member for each in grid.executions] == [3, 1, 2, 4]


def test_an_impossible_change_is_refused_and_changes_no_job():
    grid = VirtualGrid(cluster("a"))
    plain = grid.submit(resources=SMALL, hold=True)
    warned = grid.submit(resources=SMALL, alert=Alert("USR1", 300), hold=True)
    with pytest.raises(FitsNowhereError, match="16G"):
        grid.update(JobId(plain), memory_per_node=17 * GIB)
    with pytest.raises(InvalidError, match="--signal"):
        grid.update(JobId(plain), JobId(warned), walltime_s=200)
    assert not any(each.submission.amendments for each in grid.engine.world.submissions.values())


def test_a_retry_of_the_failed_jobs_changes_only_those():
    grid = VirtualGrid(cluster("a", demand=lambda job: (2 * GIB * (job.member == 1), 0)))
    number = grid.submit(array=array(3), resources=SMALL, hold=True)
    control(grid, Control.CANCEL, number, 3)
    control(grid, Control.RELEASE, number)
    grid.settle()
    assert grid.retry(JobId(number), change=Amendment(memory_per_node=2 * GIB), states=(State.FAILED,)) == 1
    grid.settle()
    assert counts(grid, number) == {State.DONE: 2, State.CANCELLED: 1}
    assert grid.retry(JobId(number)) == 1
    grid.settle()
    assert [memory_of_runs(grid, number, index) for index in (1, 2, 3)] == [[1, 2], [1], [1]]


def test_a_retry_of_scattered_jobs_takes_steps_in_proportion_to_their_number():
    def calls(size):
        grid, made = VirtualGrid(cluster("a")), []
        number = grid.submit(array=array(size), hold=True)
        control(grid, Control.CANCEL, number)
        ids = tuple(JobId(number, index) for index in range(1, size, 2))
        submissions = (copy(grid.store.submissions[number]),)
        event = events.RetryAsked(ids, submissions, (), change=Amendment(memory_per_node=GIB))
        sys.setprofile(lambda *_: made.append(None))
        try:
            step = grid.engine.step([event])
        finally:
            sys.setprofile(None)
        assert step.answers == [size // 2]
        return len(made)

    assert calls(4000) < 5 * calls(1000)
