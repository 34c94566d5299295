"""Schedulers that mislead, each in one way. tests/faults mixes such faults at random."""

import pytest

from broker.engine.lifecycle import restore
from broker.model import events
from broker.model.evidence import Marker
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.native import Advice, Doubtful, NativeJob, Phase, Refused
from broker.model.resources import Needs
from broker.model.spec import Array
from broker.model.states import Cause, Health, State
from tests.engine.virtual import Universe, batch, cluster, runner, steps
from tests.engine.virtual.site import Task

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


def answer_with(monkeypatch, step, rewrite):
    """`rewrite` is given the action and its true answer."""
    real = getattr(steps, step)

    def rewritten(universe, site, action):
        return rewrite(action, (yield from real(universe, site, action)))

    monkeypatch.setattr(steps, step, rewritten)


def requeue(universe, site, gently):
    runner.kill(universe, site, site.tasks[0], "requeued", gently)
    site.tasks[0].phase = Phase.PENDING


def run_until_a_start(universe):
    while not universe.executions:
        universe.run(0.5)


def test_a_suspend_that_arrives_after_its_resume_is_undone():
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit()
    universe.run(3)
    next(iter(site.spool.values())).marker = Marker.SUSPEND
    universe.settle()
    assert job(universe).state is State.DONE


def test_doubt_about_a_submit_is_shown_and_ends_by_itself():
    doubtful = cluster("a", {"poll": 60}, cpus=8, refusal=Doubtful("socket timed out"))
    universe = Universe(doubtful, cluster("b"))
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


def test_status_queries_that_keep_failing_change_no_job(monkeypatch):
    universe = with_a_running_job(site := cluster("a", run_s=900))
    answer_with(monkeypatch, "poll", lambda action, _: events.ActionFailed("a", action, "squeue failed"))
    universe.run(600)
    assert site.calls["Poll"] > 100
    assert job(universe).state is State.RUNNING
    assert_done_once(universe)


def test_a_job_that_ended_during_a_long_outage_comes_home():
    universe = with_a_running_job(cluster("a", run_s=20))
    universe.chances["lost hint"] = 1
    universe.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    universe.run(3600)
    assert job(universe).state is State.RUNNING
    universe.ask(events.HealthChanged("a", Health.UP))
    assert_done_once(universe)


def test_an_exit_record_may_show_long_after_the_job_has_left_the_queue():
    universe = with_a_running_job(site := cluster("a", {"grace": 300}, run_s=20))
    universe.chances["lost hint"] = 1
    (directory,) = site.spool.values()
    while not directory.record:
        universe.now += 0.5
        directory.stale = directory.sighting()
        batch.schedule(universe, site)
    directory.stale_until = universe.now + 280
    universe.run(270)
    assert not site.live() and job(universe).state is State.RUNNING
    assert_done_once(universe)


def test_anothers_job_with_the_same_id_is_not_taken_for_ours(monkeypatch):
    universe = with_a_running_job(site := cluster("a", run_s=60, outcome=lambda *_: Cause.NODE_FAILURE))
    old = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.ENDED, cause=Cause.TIME_LIMIT)
    new = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.RUNNING)
    answer_with(monkeypatch, "poll", lambda _, polled: events.Polled("a", polled.sightings, (new,), (old,)))
    universe.run(50)
    assert job(universe).state is State.RUNNING
    universe.run(40)
    assert job(universe).attempts[0].ending.cause is Cause.LOST


def test_a_requeue_by_the_scheduler_and_our_retry_make_one_further_run():
    universe = with_a_running_job(site := cluster("a", run_s=20))
    requeue(universe, site, gently=False)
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


def test_a_task_that_was_requeued_after_its_record_leaves_the_queue():
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit()
    universe.run(3)
    requeue(universe, site, gently=True)
    site.blocked = True
    universe.settle()
    assert not site.live()


@pytest.mark.parametrize("pack", [False, True])
def test_an_allocation_that_is_stuck_after_a_requeue_is_removed_and_its_job_tried_again(pack):
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit(needs=Needs(pack=pack), retries=1)
    run_until_a_start(universe)
    requeue(universe, site, gently=False)
    site.tasks[0].phase = Phase.STUCK
    universe.settle()
    assert job(universe).state is State.DONE and not site.live()


def test_a_pilot_that_outlives_the_abandoning_of_its_site_is_still_watched():
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit(needs=Needs(pack=True))
    universe.run(5)
    universe.ask(events.AbandonAsked("a"))
    universe.run(3)
    (pilot,) = site.live()
    batch.end(universe, site, pilot, Cause.NODE_FAILURE)
    universe.settle()
    assert not site.spool


def test_a_race_that_was_decided_after_the_backup_gets_no_second_winner():
    universe = Universe(*(cluster(name, blocked=True, run_s=30) for name in "ab"))
    universe.submit(needs=Needs(race=2))
    universe.run(3)
    backup, first = universe.store.backup(), universe.clusters[job(universe).attempt.site]
    (other,) = (site for site in universe.clusters.values() if site is not first)
    first.blocked, other.down_until = False, universe.now + 10  # so its entry is not cancelled
    run_until_a_start(universe)
    backup.commit(restore.distrust(backup.load(), seed=0, now=universe.now))
    universe.store, other.blocked = backup, False
    universe.restart()
    assert_done_once(universe)


@pytest.mark.parametrize("upload_s", [8, 15, 60])
@pytest.mark.parametrize("jobs", [1, 3, 12])
def test_packed_jobs_whose_upload_outlasts_an_idle_pilot_still_run(jobs, upload_s):
    universe = Universe(cluster("a", cpus=2), cluster("b", cpus=2))
    universe.parcels_s = upload_s
    universe.submit(needs=Needs(pack=True), array=Array(Indices.span(1, jobs)))
    universe.settle(patience_s=20 * upload_s)
    assert universe.executions.total() == jobs


def test_a_stray_suspension_is_undone_even_if_the_scheduler_has_forgotten_the_job():
    universe = with_a_running_job(site := cluster("a", run_s=20))
    (task,) = site.tasks
    task.is_forgotten, site.spool[task.place].marker = True, Marker.SUSPEND
    assert_done_once(universe)


def test_a_slow_reply_gives_lagging_outputs_no_less_time():
    universe = with_a_running_job(site := cluster("a", {"grace": 30}, run_s=5))
    site.spool[site.tasks[0].place].outputs_at = universe.now + 25
    universe.run(10)
    assert job(universe).state is State.STAGING_OUT
    universe.reply_s = 60
    universe.run(10)
    universe.reply_s = 0
    assert_done_once(universe)


def test_a_submit_that_arrives_after_its_site_was_abandoned_is_cancelled(monkeypatch):
    def slow_submit(*given):
        for _ in range(5):
            universe.chances["late request"] = 1
            yield
        universe.chances["late request"] = 0
        return (yield from submit(*given))

    submit, universe = steps.submit, Universe(site := cluster("a", blocked=True), cluster("b"))
    monkeypatch.setattr(steps, "submit", slow_submit)
    universe.submit(needs=Needs(sites=("a",)))
    universe.run(3)
    assert site.calls["Submit"] and not site.tasks
    universe.ask(events.AbandonAsked("a"))
    universe.run(120)
    assert site.tasks and not site.live()


def test_a_stuck_spare_of_a_dead_pilot_is_removed():
    universe = Universe(site := cluster("a", run_s=20))
    universe.submit(needs=Needs(pack=True), retries=1)
    run_until_a_start(universe)
    (pilot,) = site.live()
    site.tasks.append(Task("spare", pilot.place, pilot.cpus, Phase.STUCK))
    runner.kill(universe, site, pilot, "node failure", gently=False)
    batch.end(universe, site, pilot, Cause.NODE_FAILURE)
    universe.settle()
    assert job(universe).state is State.DONE and not site.live()
