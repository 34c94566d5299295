"""Sites that become unreachable or leave the config."""

import pytest

from broker.engine import explain
from broker.model import events
from broker.model.errors import WrongStateError
from broker.model.ids import JobId
from broker.model.resources import Needs, Resources
from broker.model.states import Health, State
from tests.engine.helpers import array, counts
from tests.engine.virtual import VirtualGrid, cluster


def test_a_job_whose_site_was_removed_says_so():
    grid = VirtualGrid(cluster("a"), b := cluster("b"))
    grid.ask(events.DrainAsked("a"))
    number = grid.submit(needs=Needs(sites=("a",)))
    grid.ask(events.Configured((b.settings,)))
    assert explain.waiting_reason(grid.engine.world, JobId(number)).startswith("the config no longer has a;")


def test_an_unreachable_site_keeps_its_jobs_while_others_carry_on():
    grid = VirtualGrid(cluster("a", cpus=8, blocked=True), cluster("b"))
    there = grid.submit(needs=Needs(sites=("a", "b")), resources=Resources(cpus_per_task=8))
    grid.run(3)
    grid.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    elsewhere, waits = grid.submit(), grid.submit(needs=Needs(sites=("a",)))
    grid.run(600)
    assert [set(counts(grid, n)) for n in (there, elsewhere, waits)] == [
        {"queued"},
        {"done"},
        {"waiting"},
    ]
    assert explain.waiting_reason(grid.engine.world, JobId(waits)) == "a/q: no route"


def test_a_site_with_jobs_can_only_be_removed_once_it_is_abandoned():
    grid = VirtualGrid(cluster("a", run_s=900), b := cluster("b"))
    grid.ask(events.DrainAsked("b"))
    number = grid.submit(array=array(6))
    grid.run(3)
    with pytest.raises(WrongStateError, match="still has 6"):
        grid.ask(events.Configured((b.settings,)))
    grid.ask(events.HealthChanged("a", Health.DOWN))
    grid.ask(events.AbandonAsked("a"))
    grid.ask(events.Configured((b.settings,)))
    grid.ask(events.ResumeAsked("b"))
    grid.settle()
    assert counts(grid, number) == {State.FAILED: 4, State.DONE: 2}
