from itertools import accumulate

import pytest

from broker.matching.policies import BUILT_IN
from broker.model.scheduling import Scheduling
from broker.simulation import placers
from broker.simulation.comparison import Service, evaluate, run
from broker.simulation.gateway import Gateway
from broker.simulation.grid import Grid, Start
from broker.simulation.workload import Setting, build_scenario
from tests.simulation.traces import job, random_jobs, scenario

DEFAULT = placers.DEFAULT


def starts(name, made):
    grid = Grid(made)
    grid.run(placers.factories(name, made)[0](grid))
    return grid.starts


def ours(name, made):
    return [(start.site, start.wait_s) for start in starts(name, made) if start.job.site is None]


@pytest.mark.parametrize("name", [*placers.REFERENCE_PLACERS, *BUILT_IN])
@pytest.mark.parametrize("prioritised", [False, True])
def test_each_job_runs_once_within_the_cpus_of_its_site(name, prioritised):
    made = build_scenario(random_jobs(2, 70), Setting(load=0.9, prioritised=prioritised), seed=3)
    started = starts(name, made)
    assert sorted(start.job.time for start in started) == [
        each.time for each in made.arrivals if each.counted
    ]
    assert all(start.wait_s > 0.99 for start in started if start.job.site is None)
    for at, cpus in enumerate(made.cpus, 1):
        changes = sorted(
            (round(each.time + wait + after, 5), change)
            for each, site, wait, run_s in started
            for after, change in ((0, each.cpus), (run_s, -each.cpus))
            if site == f"site{at}"
        )
        assert max(accumulate(change for _, change in changes), default=0) <= cpus
    assert started == starts(name, made)


def test_the_engine_moves_a_job_that_a_person_would_leave_stuck():
    made = scenario((4, 4), job(1, 9000, 4, 0), job(1, 500, 4, 1), job(2, 100, 4, 1), job(100, 10, 4))
    for name in ("least-loaded-at-submit", "late-binding", "no-migration"):
        assert ours(name, made) == [("site1", 8901)]
    [(site, wait_s)] = ours("no-standby", made)
    assert site == "site2" and 502 < wait_s < 501 + 60 + 5
    assert ours(DEFAULT, made) == [("site2", 502)]  # The recall and the choice take a second.
    assert ours("race-2", made) == [("site2", 501.5)]
    assert ours(placers.EVERYWHERE, made) == [("site2", 501)]


@pytest.mark.parametrize("name", ["least-loaded-at-submit", "gridway", DEFAULT])
def test_no_placer_sees_true_run_times(name):
    def first_site(long, short):
        others = job(1, long, 4, 0, requested_s=999), job(1, short, 4, 1, requested_s=999)
        return ours(name, scenario((4, 4), *others, job(100, 10, 4)))[0][0]

    assert first_site(115, 110) == first_site(110, 115)


@pytest.mark.parametrize("name", ["least-loaded-at-submit", DEFAULT])
def test_no_placer_sees_load_before_the_next_inventory(name):
    def site_at(time):
        others = job(1, 999, 2, 1), job(99.999, 25, 8, 0), job(200, 999, 8, 0)
        return ours(name, scenario((8, 4), *others, job(time, 1, 1)))[0][0]

    assert (site_at(100), site_at(261)) == ("site1", "site2")


def test_gridway_dispatches_by_rounds_and_caps_each_user():
    made = scenario((100,), *(job(1 + at / 100, 1000, 1) for at in range(31)))
    times = [round(start.job.time + start.wait_s) for start in starts("gridway", made)]
    assert times == [16 + 15 * (at // 5) for at in range(30)] + [1021]
    assert ours("gridway-uncapped", made)[-1][1] < 106


def test_gridway_leaves_a_queue_after_ten_minutes():
    assert ours("gridway", scenario((4, 4), job(1, 9000, 4, 0), job(5, 10, 1))) == [("site2", 626)]


def test_the_best_single_site_is_chosen_in_hindsight_among_those_that_fit():
    made = scenario((8, 4, 1), job(1, 500, 8, 0), job(1, 100, 4, 1), job(2, 10, 2))
    assert evaluate(placers.SINGLE_SITE, [made]).ours.mean_wait_s == 99


def test_slowdown_is_bounded_at_ten_seconds():
    def service(*pairs):
        return Service.of([Start(job(0, run_s, 1), "a", wait_s, run_s) for wait_s, run_s in pairs])

    assert service((49, 1)).slowdown == 5
    assert service((2, 1), (200, 100)).slowdown == (1 + 3) / 2
    assert service(*((wait_s, 1) for wait_s in range(100, 0, -1))).p95_wait_s == 95


def test_a_job_goes_where_it_can_be_backfilled_though_the_line_is_longer_there():
    others = job(1, 9000, 8, 0), job(1, 9000, 6, 1), job(2, 9000, 8, 1)
    made = scenario((8, 8), *others, job(100, 10, 2))
    assert ours("late-binding", made) == [("site1", 8901)]
    assert ours("no-migration", made) == [("site2", 1)]


@pytest.mark.parametrize(("requested_s", "site"), [(3600, "site2"), (5 * 3600, "site1")])
def test_only_a_short_job_gives_up_its_place_for_a_gap(requested_s, site):
    others = job(1, 90000, 8, 0), job(1, 90000, 6, 1), job(1, 500, 2, 1), job(2, 9000, 8, 1)
    made = scenario((8, 8), *others, job(100, 10, 2, requested_s=requested_s))
    assert ours("no-standby", made)[0][0] == site
    assert ours(DEFAULT, made)[0][0] == "site2"


def test_submits_and_expected_starts_are_counted():
    def result(name, run_s):
        return evaluate(name, [scenario((4, 4), job(1, run_s, 4, 0), job(1, run_s, 4, 1), job(100, 10, 4))])

    assert [result(name, 900).submits_per_job for name in ("no-standby", DEFAULT)] == [1, 2]
    assert [result(DEFAULT, run_s).ranges_held for run_s in (110, 900, 10**6)] == [None, 1, 0]


def test_skipping_idle_engine_steps_barely_changes_the_result():
    class Restless(Gateway):
        def tick(self):
            self._step()
            self._grid.after(2.01, self.tick)

    def restless(grid):
        gateway = Restless(grid, BUILT_IN[DEFAULT], Scheduling())
        grid.after(1, gateway.tick)
        return gateway

    made = build_scenario(random_jobs(1, 40), Setting(load=0.9), seed=1)
    sparing, full = evaluate(DEFAULT, [made]), run(made, restless)
    assert sparing.moves_per_job == full.moves_per_job > 0
    assert sparing.ours.mean_wait_s == pytest.approx(full.ours.mean_wait_s, abs=2)
