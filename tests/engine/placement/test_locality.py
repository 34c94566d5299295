"""Placement counts what a site lacks."""

import pytest

from broker.engine.queries import Queries
from broker.model import events
from broker.model.environments import Environment
from broker.model.ids import JobId
from broker.model.records import Copy, DataSet
from broker.model.resources import Freight, Needs
from broker.model.spec import Input, JobSpec
from broker.model.states import CopyState, Health
from broker.model.units import GIB, TIB
from tests.engine.helpers import array
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster

READS = (Input("data://ref"),)


def grid_with_data(size, run_s=60, cpus=4, **settings):
    """The site `far` comes first in the config, so only the data speaks for `near`."""
    grid = SchedulingGrid(
        cluster("far", cpus=64, run_s=run_s), cluster("near", cpus=cpus, run_s=run_s), **settings
    )
    grid.run(1)
    record = DataSet(id="d", owner="me", name="ref", origin="", created_at=0, is_incomplete=True)
    grid.ask(events.DataSetAddAsked(record))
    grid.ask(events.CopyChanged("d", "near", Copy("/ref", CopyState.WHOLE)))
    grid.ask(events.DataSetAdded("d", size, 1))
    return grid


def lacks(grid, number):
    verdicts = Queries(grid.engine.world).prospects(JobId(number), is_waiting=True).verdicts
    return {each.site: (each.missing_bytes, each.transfer_s) for each in verdicts}


@pytest.mark.parametrize("direct", [(), ("near",)])
@pytest.mark.parametrize(("size", "sites"), [(TIB, {"near"}), (GIB, {"near", "far"})])
def test_jobs_wait_for_their_data_unless_a_copy_is_quicker(size, sites, direct):
    grid = grid_with_data(size, direct=direct)
    number = grid.submit(inputs=READS, array=array(20))
    grid.settle()
    assert set(grid.sites_of(number)) == sites


@pytest.mark.parametrize("direct", [(), ("near",)])
def test_no_job_waits_much_longer_than_the_copy_would_take(direct):
    grid = grid_with_data(20 * GIB, run_s=9999, cpus=8, direct=direct)
    grid.submit(array=array(8), needs=Needs(sites=("near",)))
    grid.run(15)
    number = grid.submit(inputs=READS)
    grid.run(900)
    assert "far" not in grid.sites_of(number)
    grid.run(250)
    assert grid.sites_of(number)[-1] == "far"


def test_offers_follow_the_measured_rate_and_new_copies():
    grid = grid_with_data(GIB)
    number = grid.submit(inputs=READS, hold=True)
    assert lacks(grid, number) == {"near": (0, None), "far": (GIB, GIB / 20e6)}
    grid.ask(events.Transferred("far", GIB, 8))
    assert lacks(grid, number)["far"] == (GIB, 8)
    grid.restart()
    grid.run(1)
    assert lacks(grid, number)["far"] == (GIB, 8)
    grid.ask(events.CopyChanged("d", "far", Copy("/ref", CopyState.WHOLE)))
    assert lacks(grid, number)["far"] == (0, None)


def test_environments_and_inputs_at_sites_count_too():
    grid = grid_with_data(GIB)
    environment, freight = Environment("python", "r.txt", key="key", size=100), (Freight("site://far", 7),)
    number = grid.submit(JobSpec(("work",), environment=environment, freight=freight, hold=True))
    assert {site: size for site, (size, _) in lacks(grid, number).items()} == {"far": 100, "near": 107}
    grid.ask(events.Cached("near", frozenset({"key"})))
    assert lacks(grid, number)["near"][0] == 7


def test_a_job_waits_while_its_only_copy_is_out_of_reach():
    grid = grid_with_data(GIB)
    grid.ask(events.HealthChanged("near", Health.DOWN, "no route"))
    number = grid.submit(inputs=READS)
    grid.run(2)
    assert not grid.sites_of(number) and "the data set ref is only at near" in grid.reason(number)
    grid.ask(events.DrainAsked("near"))
    grid.ask(events.HealthChanged("near", Health.UP))
    grid.settle()
    assert grid.sites_of(number) == ["far"]


def test_the_last_whole_copy_is_never_evicted():
    grid = grid_with_data(GIB)
    grid.ask(events.CopyChanged("d", "far", Copy("/ref", CopyState.WHOLE)))
    assert grid.ask(events.EvictionAsked("d", "far", spared="near"))
    assert not grid.ask(events.EvictionAsked("d", "near", spared="far"))
