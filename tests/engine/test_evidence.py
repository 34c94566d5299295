"""Schedulers that mislead, each in one way. test_histories.py mixes such faults at random."""

from broker.model import events
from broker.model.evidence import Marker
from broker.model.ids import JobId
from broker.model.native import Advice, Doubtful, NativeJob, Phase, Refused
from broker.model.states import Cause, Health, State
from tests.engine.virtual import Universe, cluster

JOB = JobId(1)


def job(universe):
    return universe.store.jobs[JOB]


def with_a_running_job(site):
    """The job has retries, so that a wrong verdict would run it again."""
    universe = Universe(site)
    universe.submit(retries=3)
    universe.run(3)
    assert job(universe).state is State.RUNNING
    return universe


def assert_done_once(universe):
    universe.settle()
    assert (job(universe).state, job(universe).retries_used) == (State.DONE, 0)
    assert universe.executions == {JOB: 1}


def test_a_suspend_that_arrives_after_its_resume_is_undone():
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit()
    universe.run(3)
    next(iter(site.spool.values())).marker = Marker.SUSPEND
    universe.settle()
    assert job(universe).state is State.DONE


def test_doubt_about_a_submit_is_shown_and_ends_by_itself():
    universe = Universe(cluster("a", {"poll": 60}, cpus=8), cluster("b"))
    submit = universe._submit
    universe._submit = lambda site, action: (
        events.SubmitAnswered("a", action.allocation.token, Doubtful("socket timed out"))
        if action.site == "a"
        else submit(site, action)
    )
    universe.submit()
    universe.run(3)
    assert job(universe).reason.endswith(
        "no clear answer to the submit, and is asked again: socket timed out"
    )
    assert_done_once(universe)
    assert job(universe).attempt.site == "b"


def test_an_hour_of_overload_costs_a_job_nothing():
    universe = Universe(site := cluster("a", {"poll": 60}, refusal=Refused(Advice.WAIT, "too busy")))
    universe.submit()
    universe.run(3600)
    assert site.calls["Submit"] <= 61
    site.refusal = None
    assert_done_once(universe)


def test_status_queries_that_keep_failing_change_no_job():
    universe = with_a_running_job(site := cluster("a", run_s=900))
    universe._poll = lambda site, action: events.ActionFailed("a", action, "squeue failed")
    universe.run(600)
    assert site.calls["Poll"] > 100
    assert job(universe).state is State.RUNNING
    assert_done_once(universe)


def test_a_job_that_ended_during_a_long_outage_comes_home():
    universe = with_a_running_job(cluster("a", run_s=20))
    universe._hint = lambda *_: None
    universe.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    universe.run(3600)
    assert job(universe).state is State.RUNNING
    universe.ask(events.HealthChanged("a", Health.UP))
    assert_done_once(universe)


def test_an_exit_record_may_show_long_after_the_job_has_left_the_queue():
    universe = with_a_running_job(site := cluster("a", {"grace": 300}, run_s=20))
    universe._hint = lambda *_: None
    (directory,) = site.spool.values()
    while not directory.record:
        universe.now += 0.5
        universe._schedule(site)
    directory.visible_at = universe.now + 280
    universe.run(270)
    assert not site.live() and job(universe).state is State.RUNNING
    assert_done_once(universe)


def test_anothers_job_with_the_same_id_is_not_taken_for_ours():
    universe = with_a_running_job(site := cluster("a", run_s=60, outcome=lambda *_: Cause.NODE_FAILURE))
    poll = universe._poll
    old = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.ENDED, cause=Cause.TIME_LIMIT)
    new = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.RUNNING)
    universe._poll = lambda site, action: events.Polled("a", poll(site, action).sightings, (new,), (old,))
    universe.run(50)
    assert job(universe).state is State.RUNNING
    universe.run(40)
    assert job(universe).attempts[0].ending.cause is Cause.LOST


def test_a_requeue_by_the_scheduler_and_our_retry_make_one_further_run():
    universe = with_a_running_job(site := cluster("a", run_s=20))
    site.tasks[0].phase, site.tasks[0].running = Phase.PENDING, []
    universe.settle()
    assert (job(universe).state, len(job(universe).attempts)) == (State.DONE, 2)
    assert universe.executions == {JOB: 2}


def test_a_kill_at_a_limit_is_shown_in_the_schedulers_words():
    universe = with_a_running_job(cluster("a", run_s=20, outcome=lambda *_: Cause.MEMORY))
    universe.settle()
    assert job(universe).state is State.FAILED
    assert f"memory limit (a says: {Cause.MEMORY}); ask for more with --mem" in job(universe).reason


def test_a_pending_reason_that_sounds_fatal_is_only_shown():
    universe = Universe(site := cluster("a", blocked=True))
    universe.submit()
    universe.run(3)
    site.tasks[0].cause = "ReqNodeNotAvail"  # the virtual site gives this as its reason
    universe.run(600)
    assert (job(universe).state, job(universe).reason) == (State.QUEUED, "queued at a: ReqNodeNotAvail")
    site.blocked = False
    assert_done_once(universe)
