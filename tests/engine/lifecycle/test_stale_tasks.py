"""Schedulers that list a task as running although nothing runs in it."""

import pytest

from broker.engine.lifecycle import pilots
from broker.model.ids import JobId
from broker.model.native import Phase
from broker.model.resources import Needs
from broker.model.states import Cause, State
from tests.engine.helpers import job
from tests.engine.virtual import VirtualGrid, cluster, runner


def lose_the_first_launch(monkeypatch, site):
    start = runner.start

    def start_or_not(grid, task):
        start(grid, task)
        task.is_stale = task is site.tasks[0]

    monkeypatch.setattr(runner, "start", start_or_not)


@pytest.mark.parametrize("pack", [False, True])
def test_a_job_whose_task_was_never_launched_runs_in_another(monkeypatch, pack):
    grid = VirtualGrid(site := cluster("a", cpus=1))
    lose_the_first_launch(monkeypatch, site)
    grid.submit(needs=Needs(pack=pack))
    grid.settle()
    assert (job(grid, 1).state, grid.executions) == (State.DONE, {JobId(1): 1})
    assert site.tasks[0].cause is Cause.CANCELLED


def test_a_prologue_that_outlasts_the_patience_is_given_longer_the_next_time(monkeypatch):
    grid = VirtualGrid(cluster("a"))
    tick, began = runner.tick, {}

    def after_a_prologue(grid, site, task):
        return tick(grid, site, task) if grid.now > began.setdefault(task, grid.now) + 38 else None

    monkeypatch.setattr(runner, "tick", after_a_prologue)
    grid.submit()
    grid.settle()
    assert [each.ending.cause for each in job(grid, 1).attempts] == [Cause.DROPPED, Cause.EXITED]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_task_that_outlasts_its_job_is_cancelled(crashes):
    grid = VirtualGrid(site := cluster("a"))
    grid.submit()
    while job(grid, 1).state is not State.DONE or site.spool:
        grid.run(0.5)
    task = site.tasks[0]
    task.phase, task.cause, task.is_stale = Phase.RUNNING, None, True
    if crashes:
        grid.restart()
    grid.settle()
    assert (task.cause, job(grid, 1).state) == (Cause.CANCELLED, State.DONE)


def test_a_pilot_that_was_retired_by_mistake_finishes_its_job():
    grid = VirtualGrid(site := cluster("a", cpus=1))
    site.run_s = 300
    grid.submit(needs=Needs(pack=True))
    while job(grid, 1).state is not State.RUNNING:
        grid.run(0.5)
    world = grid.engine.world
    pilots.retire(world, world.sites["a"].allocations[job(grid, 1).attempt.pilot], [1], cancel=False)
    grid.settle()
    assert (job(grid, 1).state, grid.executions) == (State.DONE, {JobId(1): 1})
