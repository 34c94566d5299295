"""Times to begin and deadlines."""

import random

from broker.engine.state.alarms import Alarms
from broker.model.states import Cause, Control
from tests.engine.helpers import control, job
from tests.engine.virtual import VirtualGrid, cluster


def test_begin_and_deadline_hold_across_a_restart():
    grid = VirtualGrid(cluster("a", run_s=500))
    number = grid.submit(begin=grid.now + 50, deadline=grid.now + 100)
    grid.restart()
    grid.run(49)
    assert not grid.executions
    grid.settle()
    assert (grid.executions.total(), job(grid, number).cause) == (1, Cause.DEADLINE)


def test_a_finished_job_leaves_no_alarm():
    grid = VirtualGrid(cluster("a"))
    held = grid.submit(hold=True, deadline=grid.now + 10**6)
    grid.submit(deadline=grid.now + 10**7)
    control(grid, Control.CANCEL, grid.submit(begin=grid.now + 10**5))
    grid.run(20)
    assert list(grid.engine.world.alarms.times()) == [held]


def test_alarms_fall_due_in_order_whatever_was_added_and_removed():
    rng, alarms, expected = random.Random(0), Alarms(), {}
    for now in range(3000):
        number, time = rng.randrange(200), now + rng.randrange(500)
        if rng.random() < 0.3:
            alarms.remove(number)
            expected.pop(number, None)
        else:
            alarms.add(number, time)
            expected[number] = min(time, expected.get(number, time))
        if now % 25 == 0:
            due = sorted((time, number) for number, time in expected.items() if time <= now)
            assert list(alarms.pop_due(now)) == [number for _, number in due]
            expected = {number: time for number, time in expected.items() if time > now}
        assert alarms.times() == expected


def test_no_operation_compares_more_than_a_few_of_many_alarms():
    class CountedTime(float):
        comparisons = 0

        def __lt__(self, other):
            CountedTime.comparisons += 1
            return float(self) < float(other)

    alarms, numbers = Alarms(), random.Random(0).sample(range(4096), 4096)
    for operation in (lambda number: alarms.add(number, CountedTime(number)), alarms.remove):
        for number in numbers:
            CountedTime.comparisons = 0
            operation(number)
            assert CountedTime.comparisons <= 3 * 12
    assert not alarms.times()


def test_a_deadline_that_passes_while_results_travel_allows_no_retry():
    grid = VirtualGrid(cluster("a", outcome=lambda *_: 1))
    grid.chances["full disk at home"] = 1
    number = grid.submit(deadline=grid.now + 100, retries=3)
    grid.run(110)
    assert job(grid, number).state == "staging-out"
    grid.chances["full disk at home"] = 0
    grid.settle()
    assert (grid.executions.total(), job(grid, number).cause) == (1, Cause.DEADLINE)
