"""Pilots and races, against virtual sites."""

from collections import Counter

from broker.model.indices import Indices
from broker.model.native import Advice, Phase, Refused
from broker.model.records import Role
from broker.model.resources import Needs, Resources
from broker.model.spec import Array
from broker.model.states import Cause, Control, State
from tests.engine.test_behaviour import control, counts, job, sites_used
from tests.engine.virtual import Universe, cluster


def pack(universe, size, **fields):
    return universe.submit(array=Array(Indices.span(1, size)), needs=Needs(pack=True), **fields)


def pilots(site):
    return [each for each in site.allocations.values() if each.role is Role.PILOT]


def test_many_jobs_share_a_few_allocations_which_are_given_back():
    universe = Universe(site := cluster("a", cpus=8, hosts=("n1", "n2"), run_s=1))
    number = pack(universe, 600)
    universe.settle()
    assert counts(universe, number) == {State.DONE: 600}
    assert (len(site.tasks), [each.workers for each in pilots(site)]) == (2, [8])
    universe.run(1)
    assert not site.live()


def test_a_small_backlog_gets_a_small_short_allocation():
    universe = Universe(site := cluster("a", cpus=64))
    pack(universe, 3, resources=Resources(walltime_s=60, cpus_per_task=2))
    universe.settle()
    [pilot] = pilots(site)
    assert (pilot.layout.cpus, pilot.layout.walltime_s, pilot.last_start_s) == (6, 180, 110)


def test_a_trickle_of_jobs_shares_few_pilots():
    universe = Universe(site := cluster("a", cpus=64, run_s=100))
    for _ in range(8):
        universe.submit(needs=Needs(pack=True))
        universe.run(4)
        assert not universe.engine.world.at_gateway.total()
    assert [each.workers for each in pilots(site)] == [1, 1, 2, 4]


def test_an_idle_site_takes_over_the_unstarted_jobs_of_a_slow_one():
    universe = Universe(cluster("slow", run_s=200), cluster("fast", run_s=1))
    began = universe.now
    pack(universe, 200)
    universe.settle()
    assert Counter(sites_used(universe))["slow"] <= 8
    assert universe.now - began < 2 * 200 + 30


def test_jobs_that_a_dead_pilot_had_not_started_wait_again():
    universe = Universe(site := cluster("a", run_s=5))
    number = pack(universe, 40)
    universe.run(4)
    site.tasks[0].phase, site.tasks[0].cause = Phase.ENDED, Cause.PREEMPTED
    universe.settle()
    assert counts(universe, number) == {State.DONE: 36, State.FAILED: 4}
    assert {each.cause for each in universe.store.jobs.values()} == {Cause.EXITED, Cause.PREEMPTED}
    assert set(universe.executions.values()) == {1}


def test_a_queued_pilot_is_cancelled_when_others_have_done_its_work():
    universe = Universe(blocked := cluster("a", blocked=True), cluster("b", run_s=1))
    pack(universe, 100)
    universe.settle()
    assert blocked.tasks and not blocked.live()
    assert set(sites_used(universe)) == {"b"}


def test_packed_jobs_fail_when_no_pilot_is_accepted():
    universe = Universe(cluster("a", refusal=Refused(Advice.FAIL, "Invalid account")))
    number = pack(universe, 30)
    universe.settle()
    assert counts(universe, number) == {State.FAILED: 30}


def test_the_first_site_that_is_ready_wins_the_race():
    sites = [cluster(name, blocked=True) for name in "abc"]
    universe = Universe(*sites, cluster("polite", {"allow_race": False}, blocked=True))
    number = universe.submit(needs=Needs(race=4))
    universe.run(100)
    assert [len(site.live()) for site in universe.clusters.values()] == [1, 1, 1, 0]
    universe.restart()
    sites[2].blocked = False
    universe.settle()
    assert [each.site for each in job(universe, number).attempts] == ["c"]
    assert not any(site.live() or site.spool for site in sites)


def test_a_raced_job_does_not_race_at_the_site_that_it_was_moved_from():
    universe = Universe(*(cluster(name, blocked=True) for name in "abc"))
    number = universe.submit(needs=Needs(race=3))
    universe.run(3)
    left = job(universe, number).attempt.site
    assert control(universe, Control.MIGRATE, number) == 1
    universe.run(10)
    assert {name for name, site in universe.clusters.items() if site.live()} == set("abc") - {left}


def test_a_packed_job_that_is_moved_from_a_busy_pilot_gets_one_elsewhere():
    universe = Universe(cluster("a", cpus=16, run_s=1000), other := cluster("b", run_s=1))
    number = pack(universe, 12)
    universe.run(5)
    assert not other.tasks
    assert control(universe, Control.MIGRATE, number, 12) == 1
    universe.run(20)
    assert other.tasks and counts(universe, number) == {State.RUNNING: 8, State.DONE: 4}


def test_idle_workers_do_not_fetch_back_a_job_that_was_moved_away_from_them():
    universe = Universe(first := cluster("a", blocked=True), second := cluster("b", blocked=True))
    number = pack(universe, 2)
    universe.run(3)
    assert control(universe, Control.MIGRATE, number, 2) == 1
    universe.run(3)
    first.blocked = False
    universe.run(25)
    second.blocked = False
    universe.settle()
    assert sites_used(universe) == ["a", "b"]
