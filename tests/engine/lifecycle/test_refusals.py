"""Queues that refuse a job, never start it, cancel it, or are meant for other jobs."""

import pytest

from broker.engine import explain
from broker.engine.lifecycle import refusals
from broker.engine.state.penalties import limit_keys
from broker.model import events
from broker.model.errors import FitsNowhereError
from broker.model.ids import JobId
from broker.model.native import Advice, Doubtful, Limit, NativeJob, Phase, Refused
from broker.model.resources import Needs, Resources, Shape
from broker.model.sites import QueueSettings, SiteSettings
from broker.model.states import Cause, Control, State
from broker.model.units import GIB
from tests.engine.helpers import array, control, counts, job
from tests.engine.virtual import VirtualGrid, batch, cluster
from tests.engine.virtual.batch import NEVER_STARTS

TWO_QUEUES = {"first": {"is_default": True}, "second": {}}
AN_HOUR = Resources(walltime_s=3600)
BLOCKED = Refused(Advice.WAIT, "AssocMaxSubmitJobLimit", Limit.USER)
AT_USER_LIMIT = {"reason": "QOSMaxCpuPerUserLimit", "limit": Limit.USER}
ALL_WAYS = pytest.mark.parametrize("needs", [Needs(), Needs(pack=True), Needs(race=2)], ids=str)


def only_in(queue, ruling):
    return lambda allocation: ruling if allocation.queue == queue else None


def queues_tried(grid, number):
    return [attempt.queue for attempt in job(grid, number).attempts]


def reasons(grid, number):
    placed = {each.reason for each in grid.store.jobs.values() if each.id.number == number}
    return placed | {ending.reason for ending in grid.store.submissions[number].endings.values()}


def a_native_job(site):
    site.foreign_jobs["x"] = NativeJob(id="x", name="by-hand", phase=Phase.RUNNING)


@ALL_WAYS
def test_a_job_that_can_never_start_goes_to_the_next_queue(needs):
    grid = VirtualGrid(site := cluster("a", queues=TWO_QUEUES, policy=only_in("first", NEVER_STARTS)))
    number = grid.submit(array=array(6), resources=AN_HOUR, needs=needs)
    grid.settle(patience_s=100)
    assert counts(grid, number) == {State.DONE: 6}
    assert not site.live() and not grid.engine.world.sites["a"].penalties.strikes


@ALL_WAYS
def test_with_no_queue_left_it_fails_in_the_schedulers_words(needs):
    sites = [cluster(name, queues=TWO_QUEUES, policy=lambda _: NEVER_STARTS) for name in "ab"]
    grid = VirtualGrid(*sites)
    number = grid.submit(array=array(200), needs=needs)
    grid.settle(patience_s=200)
    assert counts(grid, number) == {State.FAILED: 200}
    assert all("never start the job: QOSMaxWallDurationPerJobLimit" in each for each in reasons(grid, number))
    assert not any(site.live() for site in sites)


def test_a_queue_is_ruled_out_only_for_the_shape_that_it_cannot_start():
    def policy(allocation):
        return NEVER_STARTS if allocation.layout.walltime_s > 3600 else None

    grid = VirtualGrid(cluster("a", policy=policy, run_s=30))
    short = grid.submit(array=array(20), resources=AN_HOUR)
    long = grid.submit(resources=Resources(walltime_s=7200))
    grid.settle()
    assert (counts(grid, long), counts(grid, short)) == ({State.FAILED: 1}, {State.DONE: 20})


def test_slow_polls_do_not_let_a_job_go_round_its_queues_for_ever():
    queues = {name: {} for name in "pqrs"}
    grid = VirtualGrid(cluster("a", {"poll": 900}, queues=queues, policy=lambda _: NEVER_STARTS))
    number = grid.submit()
    grid.settle(patience_s=4000)
    assert sorted(queues_tried(grid, number)) == list("pqrs")


def test_a_job_that_starts_while_it_is_being_taken_back_is_left_to_run():
    grid = VirtualGrid(site := cluster("a", policy=lambda _: NEVER_STARTS, run_s=20))
    number = grid.submit()
    while not site.calls["Recall"]:
        grid.run(0.5)
    site.tasks[0].shown = {}
    grid.settle()
    assert job(grid, number).state is State.DONE


def test_a_limit_on_the_user_is_waited_out_while_they_run_something():
    grid = VirtualGrid(site := cluster("a", policy=lambda _: AT_USER_LIMIT))
    a_native_job(site)
    number = grid.submit()
    grid.run(3 * refusals.IDLE_PATIENCE_S)
    assert job(grid, number).state is State.QUEUED
    site.foreign_jobs.clear()
    grid.run(refusals.IDLE_PATIENCE_S - 10)
    assert job(grid, number).state is State.QUEUED
    grid.settle(patience_s=60)
    assert job(grid, number).cause is Cause.REFUSED
    assert "QOSMaxCpuPerUserLimit, though you run nothing there" in job(grid, number).reason


@pytest.mark.parametrize(("limit", "tried"), [(Limit.GROUP, ["first", "second"]), (None, ["first"])])
def test_a_stalled_job_moves_to_a_queue_of_the_same_machines_only_if_a_limit_holds_it(limit, tried):
    policy = only_in("first", {"limit": limit})
    grid = VirtualGrid(cluster("a", queues=TWO_QUEUES, policy=policy))
    number = grid.submit(resources=AN_HOUR)
    grid.run(600)
    assert queues_tried(grid, number) == tried


@pytest.mark.parametrize(
    "refusal",
    [
        BLOCKED,
        Refused(Advice.WAIT, "AssocGrpSubmitJobsLimit", Limit.GROUP),
        Doubtful("no budget", Limit.UNKNOWN),
    ],
    ids=lambda refusal: refusal.limit,
)
def test_a_refusal_that_lasts_while_the_account_is_empty_ends_in_the_sites_words(refusal):
    grid = VirtualGrid(site := cluster("a", {"poll": 20}, refusal=refusal))
    number = grid.submit(array=array(50))
    grid.settle(patience_s=60 * refusals.MAX_REFUSALS[refusal.limit])
    assert counts(grid, number) == {State.FAILED: 50}
    assert all(refusal.reason in each for each in reasons(grid, number))
    assert len(site.allocations) <= refusals.MAX_REFUSALS[refusal.limit] + 10


def test_further_shapes_of_a_blocked_account_fail_at_their_first_refusal():
    grid = VirtualGrid(site := cluster("a", refusal=BLOCKED))
    numbers = [grid.submit(resources=Resources(walltime_s=60 + n)) for n in range(30)]
    grid.settle(patience_s=90)
    assert {job(grid, number).cause for number in numbers} == {Cause.REFUSED}
    assert site.calls["Submit"] < 45


@pytest.mark.parametrize(
    "refusal", [BLOCKED, Refused(Advice.WAIT, "connect failure")], ids=["full", "outage"]
)
def test_a_limit_that_other_jobs_fill_and_an_outage_are_waited_out(refusal):
    grid = VirtualGrid(site := cluster("a", refusal=refusal))
    if refusal.limit:
        a_native_job(site)
    number = grid.submit()
    grid.run(1000)
    site.refusal = None
    grid.settle()
    assert job(grid, number).state is State.DONE


def test_a_queue_that_takes_no_more_is_passed_over():
    grid = VirtualGrid(
        site := cluster("a", {"poll": 60}, queues=TWO_QUEUES, policy=only_in("first", BLOCKED))
    )
    a_native_job(site)
    number = grid.submit(array=array(8), resources=AN_HOUR)
    grid.run(50)
    assert counts(grid, number) == {State.DONE: 8}


@pytest.mark.parametrize(
    ("fields", "limit"),
    [({"needs": Needs(account="spent")}, Limit.USER), ({"resources": AN_HOUR}, Limit.UNKNOWN)],
)
def test_a_refusal_holds_up_no_job_that_it_does_not_apply_to(fields, limit):
    def policy(allocation):
        is_refused = allocation.shape.needs.account or allocation.layout.walltime_s
        return Refused(Advice.WAIT, "not now", limit) if is_refused else None

    grid = VirtualGrid(cluster("a", {"poll": 60}, policy=policy))
    grid.submit(**fields)
    grid.run(5)
    others = grid.submit(array=array(8))
    grid.run(40)
    assert counts(grid, others) == {State.DONE: 8}


def cancel_whatever_is_queued(grid, site, seconds):
    for _ in range(seconds):
        for task in site.live():
            batch.end(grid, site, task, Cause.CANCELLED)
        grid.run(1)


def test_a_queued_job_that_is_cancelled_at_the_site_ends_and_says_so():
    grid = VirtualGrid(site := cluster("a", blocked=True))
    number = grid.submit(retries=2)
    cancel_whatever_is_queued(grid, site, 600)
    ended = job(grid, number)
    assert (ended.state, ended.cause, site.calls["Submit"]) == (State.CANCELLED, Cause.CANCELLED, 1)
    assert "cancelled from outside, at a, before it started" in ended.reason


def test_packed_jobs_fail_where_every_allocation_for_them_is_cancelled():
    grid = VirtualGrid(site := cluster("a", blocked=True))
    number = grid.submit(array=array(20), needs=Needs(pack=True))
    cancel_whatever_is_queued(grid, site, 2000)
    assert counts(grid, number) == {State.FAILED: 20}
    assert all("end without starting" in each for each in reasons(grid, number))
    assert len(site.tasks) <= 10


def test_a_cancel_that_fails_is_shown_and_tried_again():
    grid = VirtualGrid(site := cluster("a", blocked=True, cancel_problem="Access/permission denied"))
    number = grid.submit()
    grid.run(3)
    control(grid, Control.CANCEL, number)
    grid.run(20)
    grid.restart()
    grid.run(5)
    trouble = explain.site_trouble(grid.engine.world, job(grid, number))
    assert (
        trouble
        == "its native job 0 could not be removed from a (Access/permission denied); that is tried again"
    )
    site.cancel_problem = None
    grid.settle()
    assert not site.live() and not explain.site_trouble(grid.engine.world, job(grid, number))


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
    grid = VirtualGrid(
        site := cluster("a", settings, queues=SPECIAL_QUEUES, policy=only_in("batch", refusal))
    )
    number = grid.submit(needs=needs, resources=Resources(walltime_s=60, exclusive=exclusive))
    grid.settle()
    assert {each.queue for each in site.allocations.values()} - {"batch"} == ({queue} if queue else set())
    assert job(grid, number).state is (State.DONE if queue else State.FAILED)


def test_a_job_that_fits_only_a_special_queue_is_told_how_to_ask_for_it():
    queues = SPECIAL_QUEUES | {"batch": {"is_default": True, "max_walltime_s": 60}}
    with pytest.raises(FitsNowhereError, match=r"(?s)spot: .* preempted.*--queue.*whole: .*--exclusive"):
        VirtualGrid(cluster("a", queues=queues)).submit(resources=AN_HOUR)


def test_a_special_queue_is_used_unasked_if_it_is_the_default():
    grid = VirtualGrid(
        cluster("a", queues={"q": {"is_default": True, "preemptible": True, "whole_nodes": True}})
    )
    number = grid.submit()
    grid.settle()
    assert job(grid, number).state is State.DONE


def test_memory_is_not_asked_for_where_it_is_not_scheduled():
    grid = VirtualGrid(site := cluster("a", memory=None, queues={"q": {"schedules_memory": False}}))
    number = grid.submit(resources=Resources(memory_per_node=GIB))
    grid.settle()
    assert [each.layout.memory_per_node for each in site.allocations.values()] == [None]
    assert job(grid, number).notes == ["a/q does not schedule memory, so none was reserved for the job"]


@pytest.mark.parametrize(("is_booting", "site"), [(True, "a"), (False, "b")])
def test_a_job_is_not_moved_while_its_node_boots(is_booting, site):
    shown = {"is_booting": is_booting}
    cloud = cluster("a", {"poll": 60}, queues={"q": {"boots_nodes": True}}, policy=lambda _: shown, cpus=8)
    grid = VirtualGrid(cloud, cluster("b"))
    grid.ask(events.DrainAsked("b"))
    grid.submit(needs=Needs(sites=("a",)))  # The first poll is then over before the next job comes.
    grid.run(5)
    number = grid.submit()
    grid.ask(events.ResumeAsked("b"))
    grid.run(300)
    assert job(grid, number).attempt.site == site


def test_a_full_queue_that_hides_its_backlog_is_not_taken_for_empty():
    hiding = cluster("a", blocked=True, queues={"q": {"hides_backlog": True}})
    grid = VirtualGrid(hiding, cluster("b", blocked=True))
    number = grid.submit()
    grid.run(3)
    assert job(grid, number).attempt.site == "b"
    grid.ask(events.DrainAsked("b"))
    number = grid.submit(array=array(50))
    grid.run(10)
    assert "does not show how many wait" in explain.waiting_reason(grid.engine.world, JobId(number, 50))


def test_a_per_user_limit_means_waiting_and_costs_no_retry():
    grid = VirtualGrid(cluster("a", cpus=32, limit=3))
    number = grid.submit(array=array(30), retries=1)
    grid.settle()
    assert counts(grid, number) == {State.DONE: 30}
    assert {(each.retries_used, len(each.attempts)) for each in grid.store.jobs.values()} == {(0, 1)}
    assert grid.clusters["a"].calls["Submit"] < 40


def test_a_refused_job_tries_elsewhere_and_then_fails_in_the_sites_words():
    grid = VirtualGrid(cluster("a", cpus=8, refusal=Refused(Advice.FAIL, "Invalid account")), cluster("b"))
    anywhere, tied = grid.submit(), grid.submit(array=array(500), needs=Needs(sites=("a",)))
    grid.settle()
    assert job(grid, anywhere).attempt.site == "b"
    assert counts(grid, tied) == {State.FAILED: 500}
    assert "Invalid account" in job(grid, tied, 1).reason
    assert grid.clusters["a"].calls["Submit"] <= 3


def test_a_job_that_a_queue_keeps_dropping_fails_in_the_end():
    grid = VirtualGrid(site := cluster("a", blocked=True))
    number = grid.submit()
    for _ in range(2000):
        site.tasks.clear()
        grid.run(1)
    assert (job(grid, number).cause, len(job(grid, number).attempts)) == (Cause.REFUSED, 5)
    assert "keeps dropping the job" in job(grid, number).reason


def test_a_limit_is_kept_for_the_account_that_the_site_is_given():
    def key(**needs):
        return limit_keys(
            SiteSettings(name="a@me", account="own"), "q", Shape("me", Resources(), Needs(**needs))
        )[1]

    assert key(account="x", site_accounts=("a/p",)) == key(account="p") != key(account="x")
    assert (
        key(site_accounts=("b/p",), site_qos=("b/high",)) == key(account="own") != key(site_qos=("a/high",))
    )
