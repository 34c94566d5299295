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


def job(universe, number, member=None):
    return universe.store.jobs[JobId(number, member)]


def counts(universe, number):
    return universe.store.submissions[number].counts


def control(universe, verb, *job_id):
    return universe.ask(events.ControlAsked(verb, (JobId(*job_id),)))


def sites_used(universe):
    return [each.attempt.site for each in universe.store.jobs.values()]


def test_a_job_goes_only_where_it_fits():
    universe = Universe(cluster("small", cpus=64), cluster("large", memory=64 * GIB))
    universe.submit(resources=Resources(memory_per_node=48 * GIB))
    universe.settle()
    assert sites_used(universe) == ["large"]


def test_a_job_that_fits_nowhere_is_refused_with_each_sites_reason():
    universe = Universe(cluster("a"), cluster("b", cpus=16, memory=GIB))
    with pytest.raises(FitsNowhereError, match=r"a/q: .* 8 CPUs .* has 4\n  b/q: .* 2G .* has 1G"):
        universe.submit(resources=Resources(cpus_per_task=8, memory_per_node=2 * GIB))
    assert not universe.store.submissions


def test_a_refusal_leaves_out_the_sites_that_were_not_asked_for():
    with pytest.raises(FitsNowhereError, match=r"no site:\n  b/q: .* has 4\nChange"):
        Universe(cluster("a"), cluster("b")).submit(
            resources=Resources(cpus_per_task=8), needs=Needs(sites=("b",))
        )


def test_a_job_whose_site_was_removed_says_so():
    universe = Universe(cluster("a"), b := cluster("b"))
    universe.ask(events.DrainAsked("a"))
    number = universe.submit(needs=Needs(sites=("a",)))
    universe.ask(events.Configured((b.settings,)))
    assert explain.waiting_reason(universe.engine.world, JobId(number)).startswith(
        "the config no longer has a;"
    )


def test_a_submit_of_several_jobs_is_all_or_none():
    universe = Universe(cluster("a"))
    with pytest.raises(NotFoundError, match="no site 'aa'"):
        universe.submit(JobSpec(("x",)), JobSpec(("y",), needs=Needs(sites=("aa",))))
    assert universe.submit() == 1


def test_jobs_just_placed_count_against_a_site():
    universe = Universe(cluster("a"), cluster("b"))
    for _ in range(8):
        universe.submit()
    universe.settle()
    assert sorted(sites_used(universe)) == list("aaaabbbb")


def test_queues_stay_shallow_and_an_array_stays_a_range():
    universe = Universe(cluster("a", run_s=100))
    number = universe.submit(array=array(1_000_000))
    universe.run(30)
    assert counts(universe, number) == {State.RUNNING: 4, State.QUEUED: 4, State.WAITING: 999_992}
    assert len(universe.store.jobs) == 8
    assert "a/q: it is full" in explain.waiting_reason(universe.engine.world, JobId(number, 99))


def test_max_queued_and_max_array_are_kept():
    universe = Universe(cluster("a", {"max_queued": 5, "max_array": 2}, cpus=50, blocked=True))
    universe.submit(array=array(40))
    universe.run(20)
    assert 4 <= len(universe.clusters["a"].live()) <= 5
    assert max(each.tasks for each in universe.store.allocations.values()) == 2


def test_status_queries_do_not_grow_with_the_jobs():
    def polls(size):
        universe = Universe(cluster("a", {"poll": 60}, cpus=500, run_s=1000))
        for _ in range(size):
            universe.submit()
        universe.run(590)
        return universe.clusters["a"].calls["Poll"]

    assert polls(1) == polls(400) == 10


def test_a_job_stuck_behind_a_stale_inventory_moves():
    universe = Universe(cluster("a", cpus=8), cluster("b"))
    universe.run(1)
    universe.clusters["a"].blocked = True
    number = universe.submit()
    universe.settle()
    assert [each.site for each in job(universe, number).attempts] == ["a", "b"]
    assert not universe.clusters["a"].live()


def test_migrate_moves_a_queued_job_and_needs_somewhere_to_go():
    universe = Universe(cluster("a", blocked=True), cluster("b", blocked=True))
    free, tied = universe.submit(), universe.submit(needs=Needs(sites=("b",)))
    universe.run(3)
    first = job(universe, free).attempt.site
    assert (control(universe, Control.MIGRATE, free), control(universe, Control.MIGRATE, tied)) == (1, 0)
    universe.run(3)
    assert job(universe, free).attempt.site != first


def test_an_unreachable_site_keeps_its_jobs_while_others_carry_on():
    universe = Universe(cluster("a", cpus=8, blocked=True), cluster("b"))
    there = universe.submit(needs=Needs(sites=("a", "b")), resources=Resources(cpus_per_task=8))
    universe.run(3)
    universe.ask(events.HealthChanged("a", Health.DOWN, "no route"))
    elsewhere, waits = universe.submit(), universe.submit(needs=Needs(sites=("a",)))
    universe.run(600)
    assert [set(counts(universe, n)) for n in (there, elsewhere, waits)] == [
        {"queued"},
        {"done"},
        {"waiting"},
    ]
    assert explain.waiting_reason(universe.engine.world, JobId(waits)) == "a/q: no route"


def test_a_per_user_limit_means_waiting_and_costs_no_retry():
    universe = Universe(cluster("a", cpus=32, limit=3))
    number = universe.submit(array=array(30), retries=1)
    universe.settle()
    assert counts(universe, number) == {State.DONE: 30}
    assert {(each.retries_used, len(each.attempts)) for each in universe.store.jobs.values()} == {(0, 1)}
    assert universe.clusters["a"].calls["Submit"] < 40


def test_a_refused_job_tries_elsewhere_and_then_fails_in_the_sites_words():
    universe = Universe(cluster("a", cpus=8, refusal=Refused(Advice.FAIL, "Invalid account")), cluster("b"))
    anywhere, tied = universe.submit(), universe.submit(array=array(500), needs=Needs(sites=("a",)))
    universe.settle()
    assert job(universe, anywhere).attempt.site == "b"
    assert counts(universe, tied) == {State.FAILED: 500}
    assert "Invalid account" in job(universe, tied, 1).reason
    assert universe.clusters["a"].calls["Submit"] <= 3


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
    universe = Universe(cluster("a", outcome=lambda *_: outcome))
    number = universe.submit(retries=retries)
    universe.settle()
    assert universe.executions[JobId(number)] == len(job(universe, number).attempts) == executions
    assert job(universe, number).cause is (outcome if isinstance(outcome, Cause) else Cause.EXITED)


@pytest.mark.parametrize(("waits", "state"), [(False, State.DONE), (True, State.FAILED)])
def test_a_site_chooses_whether_the_schedulers_verdict_overrules_exit_0(waits, state):
    universe = Universe(site := cluster("a", {"wait_for_verdict": waits}))
    number = universe.submit()
    while not site.tasks or site.tasks[0].phase is not Phase.ENDED:
        universe.run(0.5)
    site.tasks[0].cause = Cause.MEMORY
    universe.settle()
    assert job(universe, number).state is state


def test_a_job_that_the_scheduler_does_not_list_lives_while_its_runner_does():
    universe = Universe(site := cluster("a", run_s=300))
    number = universe.submit()
    universe.run(3)
    site.tasks[0].id = "an id that the claim does not name"
    universe.settle()
    assert job(universe, number).state is State.DONE


def test_a_broken_node_is_avoided_but_a_users_mistake_counts_against_nobody():
    site = cluster(
        "a", hosts=("bad", "good"), outcome=lambda job, host: int(host == "bad" or job.number == 1)
    )
    universe = Universe(site)
    universe.submit(array=array(12), retries=1)
    universe.settle()
    assert not universe.engine.world.sites["a"].strikes
    universe.submit(array=array(3), retries=1)
    universe.settle()
    later = universe.submit()
    universe.settle()
    assert [(each.host, each.record.code) for each in job(universe, later).attempts] == [("good", 0)]


@pytest.mark.parametrize("state", MachineState)
def test_the_node_of_a_failure_is_shunned_only_while_another_is_up(state):
    site = cluster("a", hosts=("bad", "other"), outcome=lambda job, host: int(host == "bad"))
    bad, other = (inventory := site.inventory()).machines
    site.inventory = lambda: replace(inventory, machines=(bad, replace(other, state=state)))
    universe = Universe(site)
    number = universe.submit(retries=1)
    universe.settle()
    assert job(universe, number).attempts[1].host == ("other" if state is MachineState.UP else "bad")


def test_a_site_whose_nodes_keep_failing_is_avoided_for_a_while():
    universe = Universe(
        cluster("a", cpus=16, outcome=lambda *_: Cause.NODE_FAILURE), cluster("b", blocked=True)
    )
    universe.submit(array=array(3))
    universe.settle()
    number = universe.submit(needs=Needs(sites=("a",)))
    universe.run(500)
    assert "jobs keep failing there" in explain.waiting_reason(universe.engine.world, JobId(number))
    universe.run(120)
    assert universe.executions[JobId(number)] == 1


def test_a_job_that_a_queue_keeps_dropping_fails_in_the_end():
    universe = Universe(site := cluster("a", blocked=True))
    number = universe.submit()
    for _ in range(2000):
        site.tasks.clear()
        universe.run(1)
    assert (job(universe, number).cause, len(job(universe, number).attempts)) == (Cause.REFUSED, 5)
    assert "keeps dropping the job" in job(universe, number).reason


def test_a_removed_spool_is_a_named_outcome_and_no_rerun():
    universe = Universe(site := cluster("a", run_s=50))
    number = universe.submit(retries=3)
    universe.run(5)
    site.spool.clear()
    universe.settle()
    assert (job(universe, number).cause, universe.executions.total()) == (Cause.VANISHED, 1)


def test_a_throttle_holds_across_sites():
    universe = Universe(cluster("a"), cluster("b"))
    number = universe.submit(array=array(20, throttle=3))
    most = 0
    while State.WAITING in counts(universe, number):
        universe.run(0.5)
        most = max(most, sum(len(site.live()) for site in universe.clusters.values()))
    assert most == 3


def test_priority_orders_jobs_at_the_gateway():
    universe = Universe(cluster("a"))
    universe.ask(events.DrainAsked("a"))
    universe.submit(array=array(30))
    urgent = universe.submit(priority=1)
    universe.ask(events.ResumeAsked("a"))
    universe.run(2)
    assert counts(universe, urgent) == {State.RUNNING: 1}


def test_begin_and_deadline_hold_across_a_restart():
    universe = Universe(cluster("a", run_s=500))
    number = universe.submit(begin=universe.now + 50, deadline=universe.now + 100)
    universe.restart()
    universe.run(49)
    assert not universe.executions
    universe.settle()
    assert (universe.executions.total(), job(universe, number).cause) == (1, Cause.DEADLINE)


def test_children_follow_their_parents_index_by_index_and_can_be_retried():
    broken = {JobId(1, 2)}
    universe = Universe(cluster("a", outcome=lambda job, _: int(job in broken)))
    universe.submit(array=array(3))
    universe.submit(array=array(3), after=(Dependency("1", by_index=True),))
    universe.submit(after=(Dependency("2"),))
    universe.submit(after=(Dependency("2", any_end=True),))
    universe.settle()
    assert [counts(universe, n) for n in (2, 3, 4)] == [{"done": 2, "failed": 1}, {"failed": 1}, {"done": 1}]
    assert "`broker retry 1 2`" in universe.store.submissions[2].endings[State.FAILED].reason

    broken.clear()
    assert universe.retry(JobId(1), JobId(2), JobId(3)) == 3
    universe.settle()
    assert [counts(universe, n) for n in (1, 2, 3)] == [{"done": 3}, {"done": 3}, {"done": 1}]
    assert {job for job, runs in universe.executions.items() if runs > 1} == {JobId(1, 2)}


def test_a_cycle_is_refused():
    with pytest.raises(InvalidError, match="cycle"):
        Universe(cluster("a")).submit(*(JobSpec(("x",), after=(Dependency(sibling=n),)) for n in (1, 0)))


def test_a_site_with_jobs_can_only_be_removed_once_it_is_abandoned():
    universe = Universe(cluster("a", run_s=900), b := cluster("b"))
    universe.ask(events.DrainAsked("b"))
    number = universe.submit(array=array(6))
    universe.run(3)
    with pytest.raises(WrongStateError, match="still has 6"):
        universe.ask(events.Configured((b.settings,)))
    universe.ask(events.HealthChanged("a", Health.DOWN))
    universe.ask(events.AbandonAsked("a"))
    universe.ask(events.Configured((b.settings,)))
    universe.ask(events.ResumeAsked("b"))
    universe.settle()
    assert counts(universe, number) == {State.FAILED: 4, State.DONE: 2}


def test_finished_jobs_leave_memory():
    universe = Universe(cluster("a"))
    universe.submit(array=array(20))
    universe.settle()
    world = universe.engine.world
    site = world.sites["a"]
    assert not any((world.entries, world.lines, site.members, site.vigils, site.on_the_way, site.pickups))
    assert not universe.clusters["a"].spool
