"""What the engine does, case by case, against virtual sites."""

import pytest
from msgspec.structs import replace

from broker.engine import explain
from broker.model import events
from broker.model.errors import FitsNowhereError, InvalidError, NotFoundError, WrongStateError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import MachineState
from broker.model.native import Advice, Phase, Refused
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Dependency, JobSpec
from broker.model.states import Cause, Control, Health, State
from broker.model.units import GIB
from tests.engine.virtual import Universe, cluster


def array(size, throttle=None):
    return Array(Indices.span(1, size), throttle)


def job(grid, number, member=None):
    return grid.store.jobs[JobId(number, member)]


def counts(grid, number):
    return grid.store.submissions[number].counts


def control(grid, verb, *job_id):
    return grid.ask(events.ControlAsked(verb, (JobId(*job_id),)))


def sites_used(grid):
    return [each.attempt.site for each in grid.store.jobs.values()]


def test_a_job_goes_only_where_it_fits():
    grid = Universe(cluster("small", cpus=64), cluster("large", memory=64 * GIB))
    grid.submit(resources=Resources(memory_per_node=48 * GIB))
    grid.settle()
    assert sites_used(grid) == ["large"]


def test_a_job_that_fits_nowhere_is_refused_with_each_sites_reason():
    grid = Universe(cluster("a"), cluster("b", cpus=16, memory=GIB))
    with pytest.raises(FitsNowhereError, match=r"a/q: .* 8 CPUs .* has 4\n  b/q: .* 2G .* has 1G"):
        grid.submit(resources=Resources(cpus_per_task=8, memory_per_node=2 * GIB))
    assert not grid.store.submissions


def test_a_refusal_leaves_out_the_sites_that_were_not_asked_for():
    with pytest.raises(FitsNowhereError, match=r"no site:\n  b/q: .* has 4\nChange"):
        Universe(cluster("a"), cluster("b")).submit(
            resources=Resources(cpus_per_task=8), needs=Needs(sites=("b",))
        )


def test_a_job_whose_site_was_removed_says_so():
    grid = Universe(cluster("a"), b := cluster("b"))
    grid.ask(events.DrainAsked("a"))
    number = grid.submit(needs=Needs(sites=("a",)))
    grid.ask(events.Configured((b.settings,)))
    assert explain.waiting_reason(grid.engine.world, JobId(number)).startswith("the config no longer has a;")


def test_a_submit_of_several_jobs_is_all_or_none():
    grid = Universe(cluster("a"))
    with pytest.raises(NotFoundError, match="no site 'aa'"):
        grid.submit(JobSpec(("x",)), JobSpec(("y",), needs=Needs(sites=("aa",))))
    assert grid.submit() == 1


def test_jobs_just_placed_count_against_a_site():
    grid = Universe(cluster("a"), cluster("b"))
    for _ in range(8):
        grid.submit()
    grid.settle()
    assert sorted(sites_used(grid)) == list("aaaabbbb")


def test_queues_stay_shallow_and_an_array_stays_a_range():
    grid = Universe(cluster("a", run_s=100))
    number = grid.submit(array=array(1_000_000))
    grid.run(30)
    assert counts(grid, number) == {State.RUNNING: 4, State.QUEUED: 4, State.WAITING: 999_992}
    assert len(grid.store.jobs) == 8
    assert "a/q: it is full" in explain.waiting_reason(grid.engine.world, JobId(number, 99))


def test_max_queued_and_max_array_are_kept():
    grid = Universe(cluster("a", {"max_queued": 5, "max_array": 2}, cpus=50, blocked=True))
    grid.submit(array=array(40))
    grid.run(20)
    assert 4 <= len(grid.clusters["a"].live()) <= 5
    assert max(each.tasks for each in grid.store.allocations.values()) == 2


def test_status_queries_do_not_grow_with_the_jobs():
    def polls(size):
        grid = Universe(cluster("a", {"poll": 60}, cpus=500, run_s=1000))
        for _ in range(size):
            grid.submit()
        grid.run(590)
        return grid.clusters["a"].calls["Poll"]

    assert polls(1) == polls(400) == 10


def test_a_job_stuck_behind_a_stale_inventory_moves():
    grid = Universe(cluster("a", cpus=8), cluster("b"))
    grid.run(1)
    grid.clusters["a"].blocked = True
    number = grid.submit()
    grid.settle()
    assert [each.site for each in job(grid, number).attempts] == ["a", "b"]
    assert not grid.clusters["a"].live()


def test_migrate_moves_a_queued_job_and_needs_somewhere_to_go():
    grid = Universe(cluster("a", blocked=True), cluster("b", blocked=True))
    free, tied = grid.submit(), grid.submit(needs=Needs(sites=("b",)))
    grid.run(3)
    first = job(grid, free).attempt.site
    assert (control(grid, Control.MIGRATE, free), control(grid, Control.MIGRATE, tied)) == (1, 0)
    grid.run(3)
    assert job(grid, free).attempt.site != first


def test_an_unreachable_site_keeps_its_jobs_while_others_carry_on():
    grid = Universe(cluster("a", cpus=8, blocked=True), cluster("b"))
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


def test_a_per_user_limit_means_waiting_and_costs_no_retry():
    grid = Universe(cluster("a", cpus=32, limit=3))
    number = grid.submit(array=array(30), retries=1)
    grid.settle()
    assert counts(grid, number) == {State.DONE: 30}
    assert {(each.retries_used, len(each.attempts)) for each in grid.store.jobs.values()} == {(0, 1)}
    assert grid.clusters["a"].calls["Submit"] < 40


def test_a_refused_job_tries_elsewhere_and_then_fails_in_the_sites_words():
    grid = Universe(cluster("a", cpus=8, refusal=Refused(Advice.FAIL, "Invalid account")), cluster("b"))
    anywhere, tied = grid.submit(), grid.submit(array=array(500), needs=Needs(sites=("a",)))
    grid.settle()
    assert job(grid, anywhere).attempt.site == "b"
    assert counts(grid, tied) == {State.FAILED: 500}
    assert "Invalid account" in job(grid, tied, 1).reason
    assert grid.clusters["a"].calls["Submit"] <= 3


@pytest.mark.parametrize(
    ("outcome", "retries", "executions"),
    [
        (1, 0, 1),
        (1, 2, 3),
        (Cause.TIME_LIMIT, 2, 1),
        (Cause.MEMORY, 2, 1),
        (Cause.PREEMPTED, 0, 1),
        (Cause.PREEMPTED, 1, 6),
    ],
)
def test_a_job_runs_again_only_as_it_asked(outcome, retries, executions):
    grid = Universe(cluster("a", outcome=lambda *_: outcome))
    number = grid.submit(retries=retries)
    grid.settle()
    assert grid.executions[JobId(number)] == len(job(grid, number).attempts) == executions
    assert job(grid, number).cause is (outcome if isinstance(outcome, Cause) else Cause.EXITED)


@pytest.mark.parametrize(("waits", "state"), [(False, State.DONE), (True, State.FAILED)])
def test_a_site_chooses_whether_the_schedulers_verdict_overrules_exit_0(waits, state):
    grid = Universe(site := cluster("a", {"wait_for_verdict": waits}))
    number = grid.submit()
    while not site.tasks or site.tasks[0].phase is not Phase.ENDED:
        grid.run(0.5)
    site.tasks[0].cause = Cause.MEMORY
    grid.settle()
    assert job(grid, number).state is state


def test_a_job_that_the_scheduler_does_not_list_lives_while_its_runner_does():
    grid = Universe(site := cluster("a", run_s=300))
    number = grid.submit()
    grid.run(3)
    site.tasks[0].id = "an id that the claim does not name"
    grid.settle()
    assert job(grid, number).state is State.DONE


def test_a_broken_node_is_avoided_but_a_users_mistake_counts_against_nobody():
    site = cluster(
        "a", hosts=("bad", "good"), outcome=lambda job, host: int(host == "bad" or job.number == 1)
    )
    grid = Universe(site)
    grid.submit(array=array(12), retries=1)
    grid.settle()
    assert not grid.engine.world.sites["a"].penalties.strikes
    grid.submit(array=array(3), retries=1)
    grid.settle()
    later = grid.submit()
    grid.settle()
    assert [(each.host, each.record.code) for each in job(grid, later).attempts] == [("good", 0)]


@pytest.mark.parametrize("state", MachineState)
def test_the_node_of_a_failure_is_shunned_only_while_another_is_up(state):
    site = cluster("a", hosts=("bad", "other"), outcome=lambda job, host: int(host == "bad"))
    bad, other = (inventory := site.inventory()).machines
    site.inventory = lambda: replace(inventory, machines=(bad, replace(other, state=state)))
    grid = Universe(site)
    number = grid.submit(retries=1)
    grid.settle()
    assert job(grid, number).attempts[1].host == ("other" if state is MachineState.UP else "bad")


def test_a_site_whose_nodes_keep_failing_is_avoided_for_a_while():
    grid = Universe(cluster("a", cpus=16, outcome=lambda *_: Cause.NODE_FAILURE), cluster("b", blocked=True))
    grid.submit(array=array(3))
    grid.settle()
    number = grid.submit(needs=Needs(sites=("a",)))
    grid.run(500)
    assert "jobs keep failing there" in explain.waiting_reason(grid.engine.world, JobId(number))
    grid.run(120)
    assert grid.executions[JobId(number)] == 1


def test_a_job_that_a_queue_keeps_dropping_fails_in_the_end():
    grid = Universe(site := cluster("a", blocked=True))
    number = grid.submit()
    for _ in range(2000):
        site.tasks.clear()
        grid.run(1)
    assert (job(grid, number).cause, len(job(grid, number).attempts)) == (Cause.REFUSED, 5)
    assert "keeps dropping the job" in job(grid, number).reason


def test_a_removed_spool_is_a_named_outcome_and_no_rerun():
    grid = Universe(site := cluster("a", run_s=50))
    number = grid.submit(retries=3)
    grid.run(5)
    site.spool.clear()
    grid.settle()
    assert (job(grid, number).cause, grid.executions.total()) == (Cause.VANISHED, 1)


def test_a_throttle_holds_across_sites():
    grid = Universe(cluster("a"), cluster("b"))
    number = grid.submit(array=array(20, throttle=3))
    most = 0
    while State.WAITING in counts(grid, number):
        grid.run(0.5)
        most = max(most, sum(len(site.live()) for site in grid.clusters.values()))
    assert most == 3


def test_priority_orders_jobs_at_the_gateway():
    grid = Universe(cluster("a"))
    grid.ask(events.DrainAsked("a"))
    grid.submit(array=array(30))
    urgent = grid.submit(priority=1)
    grid.ask(events.ResumeAsked("a"))
    grid.run(2)
    assert counts(grid, urgent) == {State.RUNNING: 1}


def test_begin_and_deadline_hold_across_a_restart():
    grid = Universe(cluster("a", run_s=500))
    number = grid.submit(begin=grid.now + 50, deadline=grid.now + 100)
    grid.restart()
    grid.run(49)
    assert not grid.executions
    grid.settle()
    assert (grid.executions.total(), job(grid, number).cause) == (1, Cause.DEADLINE)


def test_children_follow_their_parents_index_by_index_and_can_be_retried():
    broken = {JobId(1, 2)}
    grid = Universe(cluster("a", outcome=lambda job, _: int(job in broken)))
    grid.submit(array=array(3))
    grid.submit(array=array(3), after=(Dependency("1", by_index=True),))
    grid.submit(after=(Dependency("2"),))
    grid.submit(after=(Dependency("2", any_end=True),))
    grid.settle()
    assert [counts(grid, n) for n in (2, 3, 4)] == [{"done": 2, "failed": 1}, {"failed": 1}, {"done": 1}]
    assert "`broker retry 1 2`" in grid.store.submissions[2].endings[State.FAILED].reason

    broken.clear()
    assert grid.retry(JobId(1), JobId(2), JobId(3)) == 3
    grid.settle()
    assert [counts(grid, n) for n in (1, 2, 3)] == [{"done": 3}, {"done": 3}, {"done": 1}]
    assert {job for job, runs in grid.executions.items() if runs > 1} == {JobId(1, 2)}


def test_a_cycle_is_refused():
    with pytest.raises(InvalidError, match="cycle"):
        Universe(cluster("a")).submit(*(JobSpec(("x",), after=(Dependency(sibling=n),)) for n in (1, 0)))


def test_a_site_with_jobs_can_only_be_removed_once_it_is_abandoned():
    grid = Universe(cluster("a", run_s=900), b := cluster("b"))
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


def test_finished_jobs_leave_memory():
    grid = Universe(cluster("a"))
    grid.submit(array=array(20))
    grid.settle()
    world = grid.engine.world
    site = world.sites["a"]
    assert not any(
        (
            world.entries,
            world.shape_queues,
            site.jobs,
            site.polling.observations,
            site.load.on_the_way,
            site.work.collects,
        )
    )
    assert not grid.clusters["a"].spool
