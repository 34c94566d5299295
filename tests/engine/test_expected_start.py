"""What the engine learns of waits and run times, and the expected start that `broker why` gives."""

import pytest

from broker.engine.queries import Queries
from broker.matching import history
from broker.matching.history import SAVE_PERIOD_S, History
from broker.model.ids import JobId
from broker.model.states import Control
from tests.engine.helpers import control
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster


def expected(grid, *job_id):
    return Queries(grid.engine.world).prospects(JobId(*job_id), is_waiting=True).start


def test_past_waits_and_run_times_survive_a_restart_and_give_the_range():
    site = cluster("a", run_s=3)
    grid = SchedulingGrid(site)
    for wait_s in range(50, 90, 5):
        site.blocked = True
        grid.send()
        grid.run(wait_s)
        site.blocked = False
        grid.run(8)
    grid.run(SAVE_PERIOD_S)
    grid.restart()
    site.blocked = True
    number = grid.send()
    grid.run(40)
    start, world = expected(grid, number), grid.engine.world
    assert (start.least_s, start.most_s, start.samples) == pytest.approx((10, 45, 8), abs=2)
    assert world.history.run_s(world.submissions[number].shape_queue.shape) < 10
    grid.run(100)
    overdue = expected(grid, number)
    assert not overdue.samples and overdue.most_s > 140


def test_a_later_job_of_an_array_is_expected_later_and_a_held_one_not_at_all():
    grid = SchedulingGrid(cluster("a", blocked=True))
    number = grid.send(jobs=100)
    grid.run(3)
    early, late = expected(grid, number, 20), expected(grid, number, 100)
    assert 0 < early.least_s < late.least_s and early.most_s < late.most_s
    control(grid, Control.HOLD, number, 100)
    assert expected(grid, number, 100) is expected(grid, number) is None


def test_the_oldest_timing_is_dropped_from_the_store_too(monkeypatch):
    monkeypatch.setattr(history, "MOST_KEYS", 2)
    learnt = History()
    for site in "aba":
        learnt.note_start(site, 1, 100)
    restarted = History(learnt.to_save(100).values())
    restarted.note_start("c", 1, 100)
    assert [restarted.starts(site, 1) for site in "abc"] == [(100, 100), (), (100,)]
    assert list(restarted.to_save(100).values()).count(None) == 1
