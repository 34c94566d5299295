"""Whose jobs go first."""

import pytest

from broker.model import events
from broker.model.errors import FitsNowhereError
from broker.model.scheduling import Scheduling, UserSettings
from broker.model.states import State
from tests.engine.scheduled import Scheduled
from tests.engine.virtual import cluster


def closed(**scheduling):
    """One CPU, which takes no job until it is opened."""
    universe = Scheduled(cluster("a", cpus=1, run_s=1), direct=("a",), **scheduling)
    universe.ask(events.DrainAsked("a"))
    return universe


def order_once_open(universe):
    universe.ask(events.ResumeAsked("a"))
    universe.settle()
    return universe.start_order()


@pytest.mark.parametrize(("waited", "order"), [(50, [2, 1]), (150, [1, 2])])
def test_waiting_makes_up_for_priority(waited, order):
    universe = closed(ageing=100)
    universe.send()
    universe.run(waited)
    universe.send(priority=1)
    universe.restart()
    assert order_once_open(universe) == order


def test_the_job_with_least_time_to_spare_goes_first():
    universe = closed()
    universe.send()
    for time, due in ((60, 7200), (3600, 7200), (60, 30 * 86400)):
        universe.send(time=time, deadline=universe.now + due)
    assert order_once_open(universe) == [3, 2, 1, 4]


def test_an_urgent_job_does_not_take_the_rest_of_its_shape_along():
    universe = Scheduled(cluster("a", run_s=99), direct=("a",))
    universe.ask(events.DrainAsked("a"))
    for time, jobs, priority in ((60, 9, 0), (60, 1, 2), (90, 9, 1)):
        universe.send(jobs=jobs, time=time, priority=priority)
    universe.ask(events.ResumeAsked("a"))
    universe.run(5)
    assert universe.started() == {2: 1, 3: 3}


@pytest.mark.parametrize("direct", [(), ("a",)], ids=["queue", "direct"])
@pytest.mark.parametrize("share", [1, 3])
def test_users_get_cores_by_their_shares_whatever_their_priority(direct, share):
    universe = Scheduled(
        cluster("a", cpus=16, run_s=6), direct=direct, users={"bob": UserSettings(share=share)}
    )
    ann, bob = universe.send("ann", jobs=5000, priority=99), universe.send("bob", jobs=5000)
    universe.run(120)
    assert universe.started()[bob] / universe.started()[ann] == pytest.approx(share, rel=0.2)


def test_the_share_is_of_cores_not_of_jobs():
    universe = Scheduled(cluster("a", cpus=32, run_s=6))
    wide, narrow = universe.send("ann", jobs=5000, cpus=4), universe.send("bob", jobs=5000)
    universe.run(100)
    assert universe.started()[narrow] / universe.started()[wide] == pytest.approx(4, rel=0.25)


def test_users_who_wait_together_split_the_first_room():
    universe = Scheduled(cluster("a", cpus=12, run_s=99))
    universe.ask(events.DrainAsked("a"))
    for owner in ("ann", "bob", "cy"):
        universe.send(owner, jobs=100)
    universe.ask(events.ResumeAsked("a"))
    universe.run(5)
    assert universe.started() == {1: 4, 2: 4, 3: 4}


def test_a_project_answers_for_all_its_members():
    universe = closed()
    universe.send("ann", jobs=3, project="ice")
    order_once_open(universe)
    universe.ask(events.DrainAsked("a"))
    colleague, stranger = universe.send("bob", project="ice"), universe.send("cy", project="fire")
    assert order_once_open(universe)[1:] == [stranger, colleague]


@pytest.mark.parametrize(("days_later", "first"), [(0, "bob"), (28, "ann")])
def test_past_usage_outlives_a_restart_and_decays(days_later, first):
    universe = closed()
    for owner, jobs, pause in (("ann", 8, days_later * 86400), ("bob", 2, 0)):
        universe.send(owner, jobs)
        order_once_open(universe)
        universe.now += pause
    universe.ask(events.DrainAsked("a"))
    numbers = {owner: universe.send(owner) for owner in sorted(("ann", "bob"), key=first.__eq__)}
    universe.restart()
    assert order_once_open(universe)[2] == numbers[first]


def test_caps_hold_across_sites_shapes_and_a_restart():
    universe = Scheduled(
        cluster("a", cpus=8, run_s=99),
        cluster("b", cpus=8, run_s=99),
        max_jobs=3,
        users={"bob": UserSettings(max_cpus=5)},
    )
    with pytest.raises(FitsNowhereError, match="needs 6 CPUs, and bob may use 5"):
        universe.send("bob", cpus=6)
    for owner, jobs, cpus in (("ann", 2, 1), ("ann", 9, 2), ("bob", 9, 2)):
        universe.send(owner, jobs, cpus)
    universe.run(5)
    universe.restart()
    universe.run(20)
    assert universe.started() == {1: 2, 2: 1, 3: 2}
    assert universe.reason(2) == "ann has 3 jobs at the sites, and `max_jobs` is 3"
    assert universe.reason(3) == "it needs 2 CPUs, bob has 4 at the sites, and `max_cpus` is 5"


def staggered(universe, owner):
    """Small jobs that never all end together."""
    for _ in range(4):
        universe.send(owner)
        universe.run(3)


@pytest.mark.parametrize("owner", ["me", "another"])
@pytest.mark.parametrize(("reserve_after", "starts"), [(30, True), (10**6, False)])
def test_a_large_job_gets_its_turn_on_a_host_without_a_queue(owner, reserve_after, starts):
    universe = Scheduled(cluster("a", run_s=13), direct=("a",), reserve_after=reserve_after)
    staggered(universe, owner)
    large, small = universe.send(cpus=4), universe.send(owner, jobs=1000)
    universe.run(25)
    assert universe.started()[small] >= 4, "small jobs fill the gaps meanwhile"
    universe.run(35)
    assert (large in universe.started()) == starts
    before = universe.started()[small]
    universe.run(20)
    assert universe.started()[small] >= before + 4


def test_a_large_job_gets_its_turn_under_a_cap():
    universe = Scheduled(cluster("a", cpus=16, run_s=13), max_cpus=4)
    staggered(universe, "me")
    large, small = universe.send(cpus=4), universe.send(jobs=1000)
    universe.run(6)
    assert "kept for an earlier, larger job" in universe.reason(small)
    universe.run(14)
    assert large in universe.started()


def test_a_job_that_a_lowered_cap_shuts_out_holds_up_no_other():
    universe = Scheduled(cluster("a"))
    universe.ask(events.DrainAsked("a"))
    _, small = universe.send(cpus=4), universe.send()
    universe.scheduling = Scheduling(max_cpus=2)
    universe.restart()
    universe.ask(events.ResumeAsked("a"))
    universe.run(5)
    assert universe.start_order() == [small]


def test_a_job_knows_its_place_in_line():
    universe = closed()
    universe.send("heavy")
    order_once_open(universe)
    universe.ask(events.DrainAsked("a"))
    array, single, light = (
        universe.send("heavy", 10),
        universe.send("heavy", time=5),
        universe.send("light", 3),
    )
    assert [universe.ahead(*job) for job in ((light,), (array, 4), (single,))] == [(0, 0), (3, 3), (10, 3)]
    assert universe.advice(single) == ["with --priority 1, it would go before your other jobs"]
    assert universe.ahead(universe.send("heavy", priority=1)) == (0, 3)


def test_advice_names_only_changes_that_would_start_the_job():
    universe = Scheduled(cluster("a", run_s=99), cluster("b", cpus=2), max_moves=0)
    universe.send(cpus=2, sites=("a",))
    universe.run(2)
    wide = universe.send(cpus=4, time=600, sites=("a",))
    universe.run(2)
    assert universe.store.submissions[wide].counts == {State.QUEUED: 1}
    assert universe.advice(wide) == []
    tied = universe.send(cpus=2, sites=("a",))
    assert universe.advice(tied) == ["without --site, it would start now at b"]


def test_a_job_that_took_the_last_room_is_not_told_to_shrink():
    universe = Scheduled(site := cluster("a", {"refresh": 60}, cpus=6))
    universe.run(1)
    site.blocked = True
    job = universe.send(cpus=4)
    universe.run(2)
    assert universe.store.submissions[job].counts == {State.QUEUED: 1}
    assert universe.advice(job) == []


def test_each_run_is_booked_once_with_its_wait():
    universe = Scheduled(site := cluster("a", {"price": 360}, blocked=True, run_s=10, outcome=lambda *_: 1))
    universe.send("ann", cpus=2, project="ice", paid=True)
    universe.run(20)
    site.blocked = False
    universe.run(5)
    universe.restart()
    universe.settle()
    (usage,) = universe.store.usage
    assert (usage.owner, usage.project, usage.site, usage.core_s, usage.cost) == ("ann", "ice", "a", 20, 2)
    assert usage.wait_s == pytest.approx(20, abs=1)
