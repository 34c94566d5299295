"""With `--grow`, a job that reaches a limit runs again with twice as much."""

import pytest

from broker.model.resources import Needs, Resources
from broker.model.states import State
from broker.model.units import GIB
from tests.engine.helpers import job
from tests.engine.virtual import VirtualGrid, cluster

QUEUES = {"short": {"is_default": True, "max_walltime_s": 1000}, "long": {"max_walltime_s": 3000}}


def ended(memory, seconds, **fields):
    grid = VirtualGrid(cluster("a", queues=QUEUES, demand=lambda job: (memory * GIB, seconds)))
    number = grid.submit(resources=Resources(memory_per_node=3 * GIB, walltime_s=900), **fields)
    grid.settle()
    return job(grid, number)


@pytest.mark.parametrize(
    ("demand", "fields", "state", "asked"),
    [
        ((7, 0), {}, State.DONE, [(3, 900), (6, 900), (12, 900)]),
        ((4, 1000), {}, State.DONE, [(3, 900), (6, 900), (6, 1800)]),
        ((99, 0), {"retries": 9}, State.FAILED, [(3, 900), (6, 900), (12, 900), (16, 900)]),
        ((0, 9999), {"retries": 9}, State.FAILED, [(3, 900), (3, 1800), (3, 3000)]),
        ((0, 1500), {"needs": Needs(queue="short")}, State.FAILED, [(3, 900), (3, 1000)]),
        ((7, 0), {"retries": 1}, State.FAILED, [(3, 900), (6, 900)]),
    ],
)
def test_it_doubles_up_to_what_a_queue_and_its_retries_allow(demand, fields, state, asked):
    record = ended(*demand, grow=True, **fields)
    assert [(each.asked_memory_bytes / GIB, each.asked_walltime_s) for each in record.attempts] == asked
    assert record.state is state
    assert ("it stopped growing" in record.notes[-1]) == (state is State.FAILED)


def test_retries_alone_do_not_repeat_a_job_that_reached_a_limit():
    assert len(ended(4, 0, retries=3).attempts) == 1


def test_growth_alone_does_not_repeat_a_job_that_exits_with_an_error():
    grid = VirtualGrid(cluster("a", outcome=lambda job, host: 1))
    grid.submit(grow=True)
    grid.settle()
    assert grid.executions.total() == 1
