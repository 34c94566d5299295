from collections import Counter

import pytest

from broker.model.errors import InvalidError
from broker.simulation.workload import Setting, build_scenario
from tests.simulation.traces import random_jobs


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
