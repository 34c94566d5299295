"""Where jobs go, and when they move."""

import random

import pytest
from msgspec.structs import replace

from broker.engine.placement import offers, site_offer
from broker.engine.state.shape_queue import ShapeQueue
from broker.model import events
from broker.model.errors import FitsNowhereError, InvalidError
from broker.model.inventory import Maintenance
from broker.model.resources import Freight
from broker.model.scheduling import UserSettings
from broker.model.spec import JobSpec
from broker.model.states import Health, State
from tests.engine.scheduled import SchedulingGrid
from tests.engine.virtual import cluster


def one_by_one(grid, count, **job):
    sites = ""
    for _ in range(count):
        number = grid.send(**job)
        grid.run(2)
        sites += "".join(grid.sites_of(number))
    return sites


@pytest.mark.parametrize(
    ("policy", "sites"),
    [
        ("earliest-finish", "ccbbbb"),
        ("least-loaded", "abcbbb"),
        ("round-robin", "abcabc"),
        ("preference", "aabbbb"),
        ("cheapest", "aaaaaa"),
    ],
)
def test_each_policy_has_its_order(policy, sites):
    grid = SchedulingGrid(
        cluster("a", cpus=2, run_s=99),
        cluster("b", {"speed": 1.2, "price": 1}, cpus=16, run_s=99),
        cluster("c", {"speed": 1.3, "price": 2}, cpus=2, run_s=99),
        policy=policy,
    )
    assert one_by_one(grid, 6, paid=True) == sites


def test_round_robin_deals_an_array_out_and_goes_on_from_there():
    grid = SchedulingGrid(*(cluster(name, cpus=8, run_s=99) for name in "abc"), policy="round-robin")
    assert sorted(one_by_one(grid, 1, jobs=4)) == list("aabc")
    assert one_by_one(grid, 3) == "bca"


def test_a_much_faster_site_is_worth_a_wait_for_a_long_job_only():
    grid = SchedulingGrid(cluster("s"), cluster("f", {"speed": 4}, blocked=True))
    assert one_by_one(grid, 1, time=2) + one_by_one(grid, 1, time=360000) == "sf"


def test_waits_that_our_jobs_met_count_against_a_full_queue():
    def next_site(slow):
        grid = SchedulingGrid(cluster("a", blocked=True), cluster("b", blocked=True), max_moves=0)
        for name in "ab":
            grid.send(sites=(name,))
        for wait, name in ((20, "b" if slow == "a" else "a"), (200, slow)):
            grid.run(wait)
            grid.clusters[name].blocked = False
        grid.settle()
        for site in grid.clusters.values():
            site.blocked = True
        grid.run(10)
        return one_by_one(grid, 1)

    assert (next_site("a"), next_site("b")) == ("b", "a")


def test_a_site_that_holds_the_inputs_is_preferred():
    grid = SchedulingGrid(cluster("a"), cluster("b"))
    grid.ask(events.Cached("b", frozenset({"genome"})))
    number = grid.submit(JobSpec(("work",), freight=(Freight("genome", 10**9),)))
    assert grid.sites_of(number) == ["b"]


@pytest.mark.parametrize("policy", ["earliest-finish", "preference"])
def test_a_jobs_own_rank_overrules_the_policy(policy):
    grid = SchedulingGrid(cluster("a", {"speed": 9}, cpus=8), cluster("b", cpus=2, run_s=99), policy=policy)
    assert one_by_one(grid, 3, rank="-cpus") == "bba"


def test_a_bad_rank_harms_no_other_job():
    grid = SchedulingGrid(cluster("a", cpus=4), cluster("b", cpus=8))
    with pytest.raises(InvalidError):
        grid.send(rank="cpus +")
    numbers = [grid.send(rank=rank) for rank in ("1 / (cpus - 4)", "no_such_fact", "site * 2", None)]
    grid.settle()
    assert sorted(grid.started()) == numbers


def test_a_paid_site_takes_only_jobs_that_opt_in():
    grid = SchedulingGrid(cluster("free", blocked=True), cluster("paid", {"price": 2}))
    thrifty, lavish = grid.send(), grid.send(paid=True)
    grid.run(100)
    assert (grid.sites_of(thrifty), grid.sites_of(lavish)) == (["free"], ["paid"])
    assert "with --paid, it would start now at paid" in grid.advice(thrifty)
    with pytest.raises(FitsNowhereError, match="costs 2 a core-hour; --paid"):
        grid.send(sites=("paid",))


def test_a_budget_counts_what_is_committed_and_what_was_spent_before_a_restart():
    # A job may cost 10, and does cost 5.
    grid = SchedulingGrid(site := cluster("a", {"price": 1800, "budget": 32}, cpus=16, run_s=10))
    with pytest.raises(FitsNowhereError, match="give --time"):
        grid.send(paid=True)
    number = grid.send(jobs=20, time=20, paid=True)
    grid.run(5)
    assert len(site.live()) == 3
    for _ in range(10):
        grid.restart()
        grid.run(8)
    assert grid.store.submissions[number].counts == {State.DONE: 5, State.WAITING: 15}
    assert sum(usage.cost for usage in grid.store.usage) == 25
    assert "of its `budget` of 32.00, 25.00 is spent" in grid.reason(number)

    site.settings = replace(site.settings, budget=200)
    grid.ask(events.Configured((site.settings,)))
    grid.settle()


def test_a_job_that_would_run_into_maintenance_goes_elsewhere_or_waits_for_its_end():
    window = Maintenance(name="disks", start=1100, end=1200)
    grid = SchedulingGrid(cluster("a", {"maintenance": (window,)}), cluster("b"), policy="preference")
    assert [one_by_one(grid, 1, time=time) for time in (60, 600, None)] == ["a", "b", "b"]
    tied = grid.send(time=600, sites=("a",))
    assert "maintenance (disks) begins in 1m" in grid.reason(tied)
    grid.run(190)
    assert not grid.sites_of(tied)
    grid.run(10)
    assert grid.sites_of(tied) == ["a"]


def test_maintenance_of_some_machines_leaves_the_others():
    window = Maintenance(start=1100, end=1200, machines=("one",))
    grid = SchedulingGrid(cluster("a", {"maintenance": (window,)}, hosts=("one", "two")))
    number = grid.send(time=600)
    assert grid.engine.world.submissions[number].match.verdicts[0].reason == "it has room for 4"


class Mirage(SchedulingGrid):
    """Every site looks empty, and starts nothing."""

    def _survey(self, name):
        return events.Surveyed(name, "virtual", True, cluster(name).inventory())


@pytest.mark.parametrize(("max_moves", "stays"), [(0, []), (1, [30]), (3, [30, 60, 120])])
def test_each_move_doubles_the_wait_before_the_next_up_to_max_moves(max_moves, stays):
    grid = Mirage(*(cluster(name, {"allow_race": False}, blocked=True) for name in "ab"), max_moves=max_moves)
    grid.send()
    grid.run(600)
    (job,) = grid.store.jobs.values()
    assert [each.ended_at - each.placed_at for each in job.attempts[:-1]] == pytest.approx(stays, abs=6)


@pytest.mark.parametrize(
    ("policy", "other", "moves"),
    [
        ("earliest-finish", {}, True),
        ("earliest-finish", {"speed": 0.1}, False),
        ("round-robin", {}, True),
        ("cheapest", {}, True),
        ("cheapest", {"price": 1}, False),
    ],
)
def test_a_job_moves_only_if_its_policy_gains_by_it(policy, other, moves):
    grid = SchedulingGrid(cluster("a", blocked=True), cluster("b", other), policy=policy)
    grid.ask(events.DrainAsked("b"))
    number = grid.send(paid=True)
    grid.ask(events.ResumeAsked("b"))
    grid.run(100)
    assert grid.sites_of(number) == ["a", "b"][: 1 + moves]


def test_only_a_changed_site_gets_a_new_offer(monkeypatch):
    grid = SchedulingGrid(*(cluster(name, blocked=True) for name in "abc"))
    for cpus in (1, 2):
        grid.send(jobs=100, cpus=cpus)
    grid.run(21)
    asked = []
    monkeypatch.setattr(
        offers, "make_offer", lambda *given: asked.append(given[1].name) or site_offer.make_offer(*given)
    )
    grid.run(2)
    grid.send(cpus=2)
    assert asked == []
    grid.ask(events.HealthChanged("b", Health.DOWN))
    assert asked == ["b", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_cached_offers_equal_fresh_ones(seed):
    chance = random.Random(seed)
    grid = SchedulingGrid(
        cluster("a", {"move_after": 5, "max_queued": 6}, limit=7),
        cluster("b", {"price": 3600, "budget": 400}, cpus=8),
        cluster("c"),
        direct=("c",),
        reserve_after=6,
        users={"ann": UserSettings(max_cpus=8)},
    )
    world, compared = grid.engine.world, 0
    for _ in range(150):
        if chance.random() < 0.25:
            owner, jobs, cpus = chance.choice(["ann", "bob"]), chance.randint(1, 9), chance.choice([1, 4])
            grid.send(owner, jobs, cpus, time=10, paid=True, race=chance.choice([1, 1, 2]))
        grid.clusters["a"].blocked ^= chance.random() < 0.1
        grid.run(0.5)
        for shape_queue in world.shape_queues.values():
            fresh = ShapeQueue(
                shape_queue.shape,
                ready_count=shape_queue.ready_count,
                unserved_since=shape_queue.unserved_since,
            )
            assert offers.gather(world, shape_queue)[0] == offers.gather(world, fresh)[0]
            compared += 1
    assert compared > 100
