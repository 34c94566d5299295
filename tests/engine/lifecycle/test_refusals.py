"""Queues that refuse a job, never start it, cancel it, or are meant for other jobs."""

import pytest

from broker.engine import explain
from broker.engine.lifecycle import refusals
from broker.model import events
from broker.model.errors import FitsNowhereError
from broker.model.ids import JobId
from broker.model.native import Advice, Doubtful, Limit, NativeJob, Phase, Refused
from broker.model.resources import Needs, Resources
from broker.model.sites import QueueSettings
from broker.model.states import Cause, Control, State
from broker.model.units import GIB
from tests.engine.test_behaviour import array, control, counts, job
from tests.engine.virtual import Universe, batch, cluster
from tests.engine.virtual.batch import NEVER_STARTS

TWO_QUEUES = {"first": {"is_default": True}, "second": {}}
AN_HOUR = Resources(walltime_s=3600)
BARRED = Refused(Advice.WAIT, "AssocMaxSubmitJobLimit", Limit.USER)
AT_USER_LIMIT = {"reason": "QOSMaxCpuPerUserLimit", "limit": Limit.USER}
ALL_WAYS = pytest.mark.parametrize("needs", [Needs(), Needs(pack=True), Needs(race=2)], ids=str)


def only_in(queue, ruling):
    return lambda allocation: ruling if allocation.queue == queue else None


def queues_tried(universe, number):
    return [attempt.queue for attempt in job(universe, number).attempts]


def reasons(universe, number):
    placed = {each.reason for each in universe.store.jobs.values() if each.id.number == number}
    return placed | {ending.reason for ending in universe.store.submissions[number].endings.values()}


def a_native_job(site):
    site.strangers["x"] = NativeJob(id="x", name="by-hand", phase=Phase.RUNNING)


@ALL_WAYS
def test_a_job_that_can_never_start_goes_to_the_next_queue(needs):
    universe = Universe(site := cluster("a", queues=TWO_QUEUES, policy=only_in("first", NEVER_STARTS)))
    number = universe.submit(array=array(6), resources=AN_HOUR, needs=needs)
    universe.settle(patience_s=100)
    assert counts(universe, number) == {State.DONE: 6}
    assert not site.live() and not universe.engine.world.sites["a"].strikes


@ALL_WAYS
def test_with_no_queue_left_it_fails_in_the_schedulers_words(needs):
    sites = [cluster(name, queues=TWO_QUEUES, policy=lambda _: NEVER_STARTS) for name in "ab"]
    universe = Universe(*sites)
    number = universe.submit(array=array(200), needs=needs)
    universe.settle(patience_s=200)
    assert counts(universe, number) == {State.FAILED: 200}
    assert all(
        "never start the job: QOSMaxWallDurationPerJobLimit" in each for each in reasons(universe, number)
    )
    assert not any(site.live() for site in sites)


def test_the_verdict_holds_for_that_shape_alone():
    def policy(allocation):
        return NEVER_STARTS if allocation.layout.walltime_s > 3600 else None

    universe = Universe(cluster("a", policy=policy, run_s=30))
    short = universe.submit(array=array(20), resources=AN_HOUR)
    long = universe.submit(resources=Resources(walltime_s=7200))
    universe.settle()
    assert (counts(universe, long), counts(universe, short)) == ({State.FAILED: 1}, {State.DONE: 20})


def test_slow_polls_do_not_let_a_job_go_round_its_queues_for_ever():
    queues = {name: {} for name in "pqrs"}
    universe = Universe(cluster("a", {"poll": 900}, queues=queues, policy=lambda _: NEVER_STARTS))
    number = universe.submit()
    universe.settle(patience_s=4000)
    assert sorted(queues_tried(universe, number)) == list("pqrs")


def test_a_job_that_starts_while_it_is_being_taken_back_is_left_to_run():
    universe = Universe(site := cluster("a", policy=lambda _: NEVER_STARTS, run_s=20))
    number = universe.submit()
    while not site.calls["Recall"]:
        universe.run(0.5)
    site.tasks[0].shown = {}
    universe.settle()
    assert job(universe, number).state is State.DONE


def test_a_limit_on_the_user_is_waited_out_while_they_run_something():
    universe = Universe(site := cluster("a", policy=lambda _: AT_USER_LIMIT))
    a_native_job(site)
    number = universe.submit()
    universe.run(3 * refusals.IDLE_PATIENCE_S)
    assert job(universe, number).state is State.QUEUED
    site.strangers.clear()
    universe.run(refusals.IDLE_PATIENCE_S - 10)
    assert job(universe, number).state is State.QUEUED
    universe.settle(patience_s=60)
    assert job(universe, number).cause is Cause.REFUSED
    assert "QOSMaxCpuPerUserLimit, though you run nothing there" in job(universe, number).reason


@pytest.mark.parametrize(("limit", "tried"), [(Limit.GROUP, ["first", "second"]), (None, ["first"])])
def test_a_stalled_job_moves_to_a_queue_of_the_same_machines_only_from_a_limit(limit, tried):
    policy = only_in("first", {"limit": limit})
    universe = Universe(cluster("a", queues=TWO_QUEUES, policy=policy))
    number = universe.submit(resources=AN_HOUR)
    universe.run(600)
    assert queues_tried(universe, number) == tried


@pytest.mark.parametrize(
    "refusal",
    [
        BARRED,
        Refused(Advice.WAIT, "AssocGrpSubmitJobsLimit", Limit.GROUP),
        Doubtful("no budget", Limit.UNKNOWN),
    ],
    ids=lambda refusal: refusal.limit,
)
def test_a_refusal_that_lasts_while_the_account_is_empty_ends_in_the_sites_words(refusal):
    universe = Universe(site := cluster("a", {"poll": 20}, refusal=refusal))
    number = universe.submit(array=array(50))
    universe.settle(patience_s=60 * refusals.PATIENCE[refusal.limit])
    assert counts(universe, number) == {State.FAILED: 50}
    assert all(refusal.reason in each for each in reasons(universe, number))
    assert len(site.allocations) <= refusals.PATIENCE[refusal.limit] + 10


def test_further_shapes_of_a_barred_account_fail_at_their_first_refusal():
    universe = Universe(site := cluster("a", refusal=BARRED))
    numbers = [universe.submit(resources=Resources(walltime_s=60 + n)) for n in range(30)]
    universe.settle(patience_s=90)
    assert {job(universe, number).cause for number in numbers} == {Cause.REFUSED}
    assert site.calls["Submit"] < 45


@pytest.mark.parametrize("refusal", [BARRED, Refused(Advice.WAIT, "connect failure")], ids=["full", "outage"])
def test_a_limit_that_other_jobs_fill_and_an_outage_are_waited_out(refusal):
    universe = Universe(site := cluster("a", refusal=refusal))
    if refusal.limit:
        a_native_job(site)
    number = universe.submit()
    universe.run(1000)
    site.refusal = None
    universe.settle()
    assert job(universe, number).state is State.DONE


def test_a_queue_that_takes_no_more_is_passed_over():
    universe = Universe(
        site := cluster("a", {"poll": 60}, queues=TWO_QUEUES, policy=only_in("first", BARRED))
    )
    a_native_job(site)
    number = universe.submit(array=array(8), resources=AN_HOUR)
    universe.run(50)
    assert counts(universe, number) == {State.DONE: 8}


@pytest.mark.parametrize(
    ("fields", "limit"),
    [({"needs": Needs(account="spent")}, Limit.USER), ({"resources": AN_HOUR}, Limit.UNKNOWN)],
)
def test_a_refusal_holds_up_no_job_that_it_does_not_apply_to(fields, limit):
    def policy(allocation):
        is_refused = allocation.shape.needs.account or allocation.layout.walltime_s
        return Refused(Advice.WAIT, "not now", limit) if is_refused else None

    universe = Universe(cluster("a", {"poll": 60}, policy=policy))
    universe.submit(**fields)
    universe.run(5)
    others = universe.submit(array=array(8))
    universe.run(40)
    assert counts(universe, others) == {State.DONE: 8}


def cancel_whatever_is_queued(universe, site, seconds):
    for _ in range(seconds):
        for task in site.live():
            batch.end(universe, site, task, Cause.CANCELLED)
        universe.run(1)


def test_a_queued_job_that_is_cancelled_at_the_site_ends_and_says_so():
    universe = Universe(site := cluster("a", blocked=True))
    number = universe.submit(retries=2)
    cancel_whatever_is_queued(universe, site, 600)
    ended = job(universe, number)
    assert (ended.state, ended.cause, site.calls["Submit"]) == (State.CANCELLED, Cause.CANCELLED, 1)
    assert "cancelled from outside, at a, before it started" in ended.reason


def test_packed_jobs_fail_where_every_allocation_for_them_is_cancelled():
    universe = Universe(site := cluster("a", blocked=True))
    number = universe.submit(array=array(20), needs=Needs(pack=True))
    cancel_whatever_is_queued(universe, site, 2000)
    assert counts(universe, number) == {State.FAILED: 20}
    assert all("end without starting" in each for each in reasons(universe, number))
    assert len(site.tasks) <= 10


def test_a_cancel_that_fails_is_shown_and_tried_again():
    universe = Universe(site := cluster("a", blocked=True, cancel_problem="Access/permission denied"))
    number = universe.submit()
    universe.run(3)
    control(universe, Control.CANCEL, number)
    universe.run(20)
    universe.restart()
    universe.run(5)
    trouble = explain.site_trouble(universe.engine.world, job(universe, number))
    assert (
        trouble
        == "its native job 0 could not be removed from a (Access/permission denied); that is tried again"
    )
    site.cancel_problem = None
    universe.settle()
    assert not site.live() and not explain.site_trouble(universe.engine.world, job(universe, number))


SPECIAL_QUEUES = {
    "batch": {"is_default": True},
    "spot": {"preemptible": True},
    "whole": {"whole_nodes": True},
}


@pytest.mark.parametrize(
    ("needs", "exclusive", "configured", "queue"),
    [
        (Needs(), False, (), None),
        (Needs(rank="cpus"), False, (), None),
        (Needs(), True, (), "whole"),
        (Needs(queue="a/spot"), False, (), "spot"),
        (Needs(queue="whole"), False, (), "whole"),
        (Needs(requires='queue == "batch" || queue == "spot"'), False, (), "spot"),
        (Needs(), False, ("spot",), "spot"),
    ],
)
def test_special_queues_are_used_only_when_asked_for(needs, exclusive, configured, queue):
    settings = {"queues": dict.fromkeys(configured, QueueSettings())}
    refusal = Refused(Advice.ELSEWHERE, "not here")
    universe = Universe(
        site := cluster("a", settings, queues=SPECIAL_QUEUES, policy=only_in("batch", refusal))
    )
    number = universe.submit(needs=needs, resources=Resources(walltime_s=60, exclusive=exclusive))
    universe.settle()
    assert {each.queue for each in site.allocations.values()} - {"batch"} == ({queue} if queue else set())
    assert job(universe, number).state is (State.DONE if queue else State.FAILED)


def test_a_job_that_fits_only_a_special_queue_is_told_how_to_ask_for_it():
    queues = SPECIAL_QUEUES | {"batch": {"is_default": True, "max_walltime_s": 60}}
    with pytest.raises(FitsNowhereError, match=r"(?s)spot: .* preempted.*--queue.*whole: .*--exclusive"):
        Universe(cluster("a", queues=queues)).submit(resources=AN_HOUR)


def test_the_default_queue_needs_no_asking():
    universe = Universe(
        cluster("a", queues={"q": {"is_default": True, "preemptible": True, "whole_nodes": True}})
    )
    number = universe.submit()
    universe.settle()
    assert job(universe, number).state is State.DONE


def test_memory_is_not_asked_for_where_it_is_not_scheduled():
    universe = Universe(site := cluster("a", memory=None, queues={"q": {"schedules_memory": False}}))
    number = universe.submit(resources=Resources(memory_per_node=GIB))
    universe.settle()
    assert [each.layout.memory_per_node for each in site.allocations.values()] == [None]
    assert job(universe, number).notes == ["a/q does not schedule memory, so none was reserved for the job"]


@pytest.mark.parametrize(("is_booting", "site"), [(True, "a"), (False, "b")])
def test_a_job_is_not_moved_while_its_node_boots(is_booting, site):
    shown = {"is_booting": is_booting}
    cloud = cluster("a", {"poll": 60}, queues={"q": {"boots_nodes": True}}, policy=lambda _: shown, cpus=8)
    universe = Universe(cloud, cluster("b"))
    universe.ask(events.DrainAsked("b"))
    universe.submit(needs=Needs(sites=("a",)))  # the first poll is then over before the next job comes
    universe.run(5)
    number = universe.submit()
    universe.ask(events.ResumeAsked("b"))
    universe.run(300)
    assert job(universe, number).attempt.site == site


def test_a_full_queue_that_hides_its_backlog_is_not_taken_for_empty():
    hiding = cluster("a", blocked=True, queues={"q": {"hides_backlog": True}})
    universe = Universe(hiding, cluster("b", blocked=True))
    number = universe.submit()
    universe.run(3)
    assert job(universe, number).attempt.site == "b"
    universe.ask(events.DrainAsked("b"))
    number = universe.submit(array=array(50))
    universe.run(10)
    assert "does not show how many wait" in explain.waiting_reason(universe.engine.world, JobId(number, 50))
