"""Schedulers that mislead, each in one way. tests/faults mixes such faults at random."""

import pytest

from broker.engine.lifecycle import restore
from broker.model import actions, events
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.native import Advice, Doubtful, NativeJob, Phase, Refused
from broker.model.resources import Needs
from broker.model.spec import Array
from broker.model.states import Cause, Health, State
from tests.engine.virtual import VirtualGrid, batch, cluster, runner
from tests.engine.virtual.agent import Call, VirtualAgent
from tests.engine.virtual.site import Task

JOB = JobId(1)


def job(grid):
    return grid.store.jobs[JOB]


def with_a_running_job(site):
    """The job has retries, so that a wrong verdict would run it again."""
    grid = VirtualGrid(site)
    grid.submit(retries=3)
    grid.run(3)
    assert job(grid).state is State.RUNNING
    return grid


def assert_done_once(grid):
    grid.settle()
    assert (job(grid).state, job(grid).retries_used) == (State.DONE, 0)
    assert grid.executions == {JOB: 1}


def answer_polls_with(monkeypatch, rewrite):
    """`rewrite` is given each poll and its true answer."""
    real = VirtualAgent.answer

    async def answer(agent, action):
        event = await real(agent, action)
        return rewrite(action, event) if isinstance(action, actions.Poll) else event

    monkeypatch.setattr(VirtualAgent, "answer", answer)


def requeue(grid, site, gently):
    runner.kill(grid, site, site.tasks[0], "requeued", gently)
    site.tasks[0].phase = Phase.PENDING


def run_until_a_start(grid):
    while not grid.executions:
        grid.run(0.5)


def test_a_suspend_that_arrives_after_its_resume_is_undone():
    grid = VirtualGrid(site := cluster("a", run_s=20))
    grid.submit()
    grid.run(3)
    next(iter(site.spool.values())).has_suspend_marker = True
    grid.settle()
    assert job(grid).state is State.DONE


def test_doubt_about_a_submit_is_shown_and_ends_by_itself():
    doubtful = cluster("a", {"poll": 60}, cpus=8, refusal=Doubtful("socket timed out"))
    grid = VirtualGrid(doubtful, cluster("b"))
    grid.submit()
    grid.run(3)
    assert job(grid).reason.endswith("no clear answer to the submit, and is asked again: socket timed out")
    assert_done_once(grid)
    assert job(grid).attempt.site == "b"


def test_an_hour_of_overload_costs_a_job_nothing():
    grid = VirtualGrid(site := cluster("a", {"poll": 60}, refusal=Refused(Advice.WAIT, "too busy")))
    grid.submit()
    grid.run(3600)
    assert site.calls["Submit"] <= 61
    site.refusal = None
    assert_done_once(grid)


def test_status_queries_that_keep_failing_change_no_job(monkeypatch):
    grid = with_a_running_job(site := cluster("a", run_s=900))
    answer_polls_with(monkeypatch, lambda action, _: events.ActionFailed("a", action, "squeue failed"))
    grid.run(600)
    assert site.calls["Poll"] > 100
    assert job(grid).state is State.RUNNING
    grid.run(310)
    assert job(grid).state is State.DONE
    monkeypatch.undo()
    assert_done_once(grid)


def test_a_job_that_ended_during_a_long_outage_comes_home():
    grid = with_a_running_job(cluster("a", run_s=20))
    grid.chances["lost hint"] = 1
    grid.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    grid.run(3600)
    assert job(grid).state is State.RUNNING
    grid.ask(events.HealthChanged("a", Health.UP))
    assert_done_once(grid)


def test_an_exit_record_may_show_long_after_the_job_has_left_the_queue():
    grid = with_a_running_job(site := cluster("a", {"grace": 300}, run_s=20))
    grid.chances["lost hint"] = 1
    (directory,) = site.spool.values()
    while not directory.record:
        grid.now += 0.5
        directory.stale = directory.report()
        batch.schedule(grid, site)
    directory.stale_until = grid.now + 280
    grid.run(270)
    assert not site.live() and job(grid).state is State.RUNNING
    assert_done_once(grid)


def test_a_foreign_job_with_the_same_id_is_not_taken_for_ours(monkeypatch):
    grid = with_a_running_job(site := cluster("a", run_s=60, outcome=lambda *_: Cause.NODE_FAILURE))
    old = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.ENDED, cause=Cause.TIME_LIMIT)
    new = NativeJob(id=site.tasks[0].id, name="anothers", phase=Phase.RUNNING)
    answer_polls_with(monkeypatch, lambda _, polled: events.Polled("a", polled.sightings, (new,), (old,)))
    grid.run(50)
    assert job(grid).state is State.RUNNING
    grid.run(40)
    assert job(grid).attempts[0].ending.cause is Cause.LOST


def test_a_requeue_by_the_scheduler_and_our_retry_make_one_further_run():
    grid = with_a_running_job(site := cluster("a", run_s=20))
    requeue(grid, site, gently=False)
    grid.settle()
    assert (job(grid).state, len(job(grid).attempts)) == (State.DONE, 2)
    assert grid.executions == {JOB: 2}


def test_a_kill_at_a_limit_is_shown_in_the_schedulers_words():
    grid = with_a_running_job(cluster("a", run_s=20, outcome=lambda *_: Cause.MEMORY))
    grid.settle()
    assert job(grid).state is State.FAILED
    assert f"memory limit (a says: {Cause.MEMORY}); ask for more with --mem" in job(grid).reason


def test_a_pending_reason_that_sounds_fatal_is_only_shown():
    grid = VirtualGrid(site := cluster("a", blocked=True))
    grid.submit()
    grid.run(3)
    site.tasks[0].cause = "ReqNodeNotAvail"  # the virtual site gives this as its reason
    grid.run(600)
    assert (job(grid).state, job(grid).reason) == (State.QUEUED, "queued at a: ReqNodeNotAvail")
    site.blocked = False
    assert_done_once(grid)


def test_a_task_that_was_requeued_after_its_record_leaves_the_queue():
    grid = VirtualGrid(site := cluster("a", run_s=20))
    grid.submit()
    grid.run(3)
    requeue(grid, site, gently=True)
    site.blocked = True
    grid.settle()
    assert not site.live()


@pytest.mark.parametrize("pack", [False, True])
def test_an_allocation_that_is_stuck_after_a_requeue_is_removed_and_its_job_tried_again(pack):
    grid = VirtualGrid(site := cluster("a", run_s=20))
    grid.submit(needs=Needs(pack=pack), retries=1)
    run_until_a_start(grid)
    requeue(grid, site, gently=False)
    site.tasks[0].phase = Phase.STUCK
    grid.settle()
    assert job(grid).state is State.DONE and not site.live()


def test_a_pilot_that_outlives_the_abandoning_of_its_site_is_still_watched():
    grid = VirtualGrid(site := cluster("a", run_s=20))
    grid.submit(needs=Needs(pack=True))
    grid.run(5)
    grid.ask(events.AbandonAsked("a"))
    grid.run(3)
    (pilot,) = site.live()
    batch.end(grid, site, pilot, Cause.NODE_FAILURE)
    grid.settle()
    assert not site.spool


def test_a_race_that_was_decided_after_the_backup_gets_no_second_winner():
    grid = VirtualGrid(*(cluster(name, blocked=True, run_s=30) for name in "ab"))
    grid.submit(needs=Needs(race=2))
    grid.run(3)
    backup, first = grid.store.backup(), grid.clusters[job(grid).attempt.site]
    (other,) = (site for site in grid.clusters.values() if site is not first)
    first.blocked, other.down_until = False, grid.now + 10  # This keeps the rival from being cancelled.
    run_until_a_start(grid)
    backup.commit(restore.distrust(backup.load(), seed=0, now=grid.now))
    grid.store, other.blocked = backup, False
    grid.restart()
    assert_done_once(grid)


@pytest.mark.parametrize("upload_s", [8, 15, 60])
@pytest.mark.parametrize("jobs", [1, 3, 12])
def test_packed_jobs_whose_upload_outlasts_an_idle_pilot_still_run(jobs, upload_s):
    grid = VirtualGrid(cluster("a", cpus=2), cluster("b", cpus=2))
    grid.upload_s = upload_s
    grid.submit(needs=Needs(pack=True), array=Array(Indices.span(1, jobs)))
    grid.settle(patience_s=20 * upload_s)
    assert grid.executions.total() == jobs


def test_a_stray_suspension_is_undone_even_if_the_scheduler_has_forgotten_the_job():
    grid = with_a_running_job(site := cluster("a", run_s=20))
    (task,) = site.tasks
    task.is_forgotten, site.spool[task.place].has_suspend_marker = True, True
    assert_done_once(grid)


def test_a_slow_reply_gives_lagging_outputs_no_less_time():
    grid = with_a_running_job(site := cluster("a", {"grace": 30}, run_s=5))
    site.spool[site.tasks[0].place].outputs_at = grid.now + 25
    grid.run(10)
    assert job(grid).state is State.STAGING_OUT
    grid.reply_s = 60
    grid.run(10)
    grid.reply_s = 0
    assert_done_once(grid)


def test_a_submit_that_arrives_after_its_site_was_abandoned_is_cancelled(monkeypatch):
    async def answer_submits_slowly(agent, action):
        if isinstance(action, actions.Submit):
            grid.chances["late request"] = 1
            for _ in range(5):
                await Call(lambda: None)
            grid.chances["late request"] = 0
        return await answer(agent, action)

    answer, grid = VirtualAgent.answer, VirtualGrid(site := cluster("a", blocked=True), cluster("b"))
    monkeypatch.setattr(VirtualAgent, "answer", answer_submits_slowly)
    grid.submit(needs=Needs(sites=("a",)))
    grid.run(3)
    assert site.calls["Submit"] and not site.tasks
    grid.ask(events.AbandonAsked("a"))
    grid.run(120)
    assert site.tasks and not site.live()


def test_a_stuck_spare_of_a_dead_pilot_is_removed():
    grid = VirtualGrid(site := cluster("a", run_s=20))
    grid.submit(needs=Needs(pack=True), retries=1)
    run_until_a_start(grid)
    (pilot,) = site.live()
    site.tasks.append(Task("spare", pilot.place, pilot.cpus, Phase.STUCK))
    runner.kill(grid, site, pilot, "node failure", gently=False)
    batch.end(grid, site, pilot, Cause.NODE_FAILURE)
    grid.settle()
    assert job(grid).state is State.DONE and not site.live()


def test_the_wait_for_a_missing_record_does_not_count_as_run_time():
    grid = VirtualGrid(cluster("a", {"grace": 100}, outcome=lambda job, host: Cause.LOST))
    grid.submit()
    grid.settle()
    assert job(grid).state is State.FAILED
    assert job(grid).attempt.ended_at - job(grid).attempt.started_at <= 3 + 5
