"""A job that keeps its place in one queue while it tries another."""

from itertools import groupby
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from broker.engine.placement.standby import MOST_STANDBYS
from broker.matching.policies import STANDBY_AFTER_S
from broker.model import events
from broker.model.native import Limit
from broker.model.states import Cause, Control, Health, State
from tests.engine.helpers import control, job
from tests.engine.lifecycle.test_refusals import only_in
from tests.engine.placement.test_policies import Mirage
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster
from tests.engine.virtual.runner import RACE_PATIENCE_S


class Crowded(SchedulingGrid):
    """Other people's jobs fill every site."""

    def _survey(self, name):
        inventory = self.clusters[name].inventory()
        machines = tuple(replace(each, free_cpus=0) for each in inventory.machines)
        return events.Surveyed(name, "virtual", True, replace(inventory, machines=machines))


def entries(grid):
    return [len(site.live()) for site in grid.clusters.values()]


def with_standby(**scheduling):
    grid = Crowded(*(cluster(name, blocked=True) for name in "abc"), **scheduling)
    number = grid.send()
    grid.run(STANDBY_AFTER_S - 5)
    assert entries(grid) == [1, 0, 0]
    grid.run(75)
    assert entries(grid) == [1, 1, 0]
    return grid, number


@pytest.mark.parametrize(("opens", "tried"), [("a", ["a"]), ("b", ["a", "b"])])
def test_the_job_runs_once_at_whichever_of_its_two_sites_starts_it(opens, tried):
    grid, number = with_standby()
    grid.restart()
    grid.clusters[opens].blocked = False
    grid.settle()
    assert (job(grid, number).state, grid.sites_of(number)) == (State.DONE, tried)
    assert all(each.ending.cause is Cause.TAKEN_BACK for each in job(grid, number).attempts[:-1])
    assert list(grid.executions.values()) == [1]
    assert not any(site.live() or site.spool for site in grid.clusters.values())


def test_a_standby_that_starts_while_the_daemon_is_away_does_not_cost_the_job_its_place():
    grid, number = with_standby(max_moves=1)
    grid.ask(events.HealthChanged("b", Health.DOWN))
    grid.clusters["b"].blocked = False
    with patch.object(grid, "post"):
        grid.run(RACE_PATIENCE_S + 5)
    grid.restart()
    grid.run(30)
    assert (grid.sites_of(number), job(grid, number).rivals, entries(grid)) == (["a"], [], [1, 0, 0])


def test_a_queue_in_which_a_limit_holds_the_owner_back_is_avoided():
    grid = SchedulingGrid(
        cluster("a", policy=only_in("q", {"limit": Limit.GROUP})), cluster("b"), max_moves=0
    )
    grid.send()
    grid.run(20)
    again, other = grid.send(sites=("a",), time=60), grid.send("other", sites=("a",), time=60)
    reasons = [grid.engine.world.submissions[each].match.verdicts[0].reason for each in (again, other)]
    assert ["a limit on the user" in reason for reason in reasons] == [True, False]


def test_a_hold_removes_both_entries():
    grid, number = with_standby()
    control(grid, Control.HOLD, number)
    grid.run(10)
    assert (job(grid, number).state, entries(grid)) == (State.HELD, [0, 0, 0])


def test_a_standby_gives_its_cpus_back_while_the_first_site_is_out_of_reach():
    grid, number = with_standby()
    grid.ask(events.HealthChanged("a", Health.DOWN))
    grid.clusters["b"].blocked = False
    grid.run(5)
    assert entries(grid) == [1, 0, 0] and not grid.executions and not job(grid, number).wish


@pytest.mark.parametrize(
    ("first", "second", "scheduling"),
    [
        ({"allow_race": False}, {}, {}),
        ({}, {"allow_race": False}, {}),
        ({}, {"price": 1}, {}),
        ({}, {"speed": 0.01}, {}),
        ({}, {}, {"max_moves": 0}),
        ({}, {}, {"policy": "preference"}),
    ],
)
def test_no_standby_is_queued_against_a_setting(first, second, scheduling):
    grid = Crowded(cluster("a", first, blocked=True), cluster("b", second, blocked=True), **scheduling)
    grid.send(paid=True)
    grid.run(STANDBY_AFTER_S + 70)
    assert entries(grid) == [1, 0]


def test_an_owner_has_only_a_few_standbys_at_a_site():
    grid = Crowded(cluster("a", blocked=True), cluster("b", blocked=True))
    grid.ask(events.DrainAsked("b"))
    for at in range(MOST_STANDBYS + 3):
        grid.send(time=600 + at)
    grid.send("other")
    grid.run(5)
    grid.ask(events.ResumeAsked("b"))
    grid.run(STANDBY_AFTER_S + 70)
    assert entries(grid) == [MOST_STANDBYS + 4, MOST_STANDBYS + 1]


def test_a_job_tries_other_sites_one_at_a_time_and_never_leaves_its_place():
    grid = Mirage(*(cluster(name, blocked=True) for name in "abc"))
    number, seen = grid.send(), []
    for _ in range(60):
        grid.run(10)
        seen.append("".join(rival.site for rival in job(grid, number).rivals))
    assert [sites for sites, _ in groupby(seen)] == ["", "b", "c", "b"]
    assert (grid.sites_of(number), entries(grid)) == (["a"], [1, 1, 0])
