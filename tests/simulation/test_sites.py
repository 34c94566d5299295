from collections import Counter

import pytest

from broker.model.errors import InvalidError
from broker.simulation.by_hand import LeastLoaded
from broker.simulation.grid import Grid
from broker.simulation.workload import Setting, build_scenario
from tests.simulation.traces import job, random_jobs, scenario


def start_times(cpus, *jobs):
    grid = Grid(scenario((cpus,), *jobs))
    grid.run(LeastLoaded(grid))
    times = {start.job: start.job.time + start.wait_s for start in grid.starts}
    return [times[each] for each in jobs]


def test_a_job_passes_the_first_in_line_only_if_it_asks_to_end_in_time():
    running, first = job(0, 100, 6, 0), job(1, 50, 8, 0)
    assert start_times(8, running, first, job(2, 10, 2, 0, requested_s=98)) == [0, 100, 2]
    assert start_times(8, running, first, job(2, 10, 2, 0, requested_s=99)) == [0, 100, 150]


def test_long_jobs_pass_on_the_cpus_that_the_first_in_line_will_not_need():
    jobs = job(0, 100, 5, 0), job(1, 50, 6, 0), job(2, 900, 2, 0), job(3, 900, 1, 0)
    assert start_times(8, *jobs) == [0, 100, 2, 150]


def test_the_reservation_goes_by_requested_times():
    jobs = job(0, 100, 6, 0, requested_s=1000), job(1, 50, 8, 0), job(2, 500, 2, 0)
    assert start_times(8, *jobs) == [0, 502, 2]


def test_an_inventory_is_late_by_at_most_its_period():
    class Watcher(LeastLoaded):
        def surveyed(self, site, load):
            seen.append((self.grid.now, load))

    seen = []
    grid = Grid(scenario((4,), job(100, 500, 3, 0), job(100, 1, 2, 0)))
    grid.run(Watcher(grid))
    assert [load for _, load in seen] == [(4, 0, 0), (1, 1, 2)]
    assert 100 < seen[1][0] <= 160


@pytest.mark.parametrize(("load", "ours"), [(0.7, 0.1), (0.9, 0.5)])
def test_a_scenario_has_the_load_and_the_shares_asked_for(load, ours):
    made = build_scenario(random_jobs(1, 4000), Setting(load=load, ours=ours), seed=1)
    assert [cpus / sum(made.cpus) for cpus in made.cpus] == pytest.approx(
        [0.4, 0.25, 0.15, 0.12, 0.08], abs=0.03
    )
    assert sum(each.site is None for each in made.arrivals) == 4000 * ours
    in_period = sum(
        each.cpus * min(each.run_s, made.period_s - each.time)
        for each in made.arrivals
        if each.time < made.period_s
    )
    assert in_period / made.period_s / sum(made.cpus) == pytest.approx(load)
    work = Counter()
    for each in made.arrivals:
        if each.site is not None:
            assert each.cpus <= made.cpus[each.site]
            work[each.site] += each.cpus * each.run_s / made.cpus[each.site]
    assert max(work.values()) < 2 * min(work.values())


def test_a_job_is_killed_at_its_limit_and_one_without_a_limit_betrays_no_run_time():
    jobs = random_jobs(1, 3)
    jobs = [jobs[0]._replace(run_s=900, requested_s=600), jobs[1]._replace(run_s=5, requested_s=None)]
    ours = [each for each in build_scenario(jobs, Setting(ours=1), 1).arrivals if each.site is None]
    assert [(each.run_s, each.requested_s) for each in ours] == [(600, 600), (5, 900)]


def test_jobs_that_all_come_at_once_make_no_load():
    with pytest.raises(InvalidError, match="give a longer trace"):
        build_scenario(random_jobs(1, 1) * 5, Setting(), 1)
