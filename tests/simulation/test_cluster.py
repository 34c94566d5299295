from broker.simulation.baselines import LeastLoaded
from broker.simulation.grid import Grid
from tests.simulation.traces import job, scenario


def start_times(cpus, *jobs, prioritised=False):
    grid = Grid(scenario((cpus,), *jobs)._replace(prioritised=prioritised))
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
    assert [load[:2] for _, load in seen] == [(4, ((),)), (1, ((2,),))]
    assert 100 < seen[1][0] <= 160


def test_a_prioritised_site_puts_light_users_and_short_jobs_first():
    heavy, day = job(0, 9000, 8, 0), 86400
    again, light = job(1, 10, 8, 0, requested_s=day), job(2, 10, 8, 0, requested_s=day, user=2)
    assert start_times(8, heavy, again, light, prioritised=True) == [0, 9010, 9000]
    assert start_times(8, heavy, again, job(2, 10, 8, 0), prioritised=True) == [0, 9010, 9000]


def test_a_user_at_the_limit_waits_beside_idle_cpus_and_holds_nobody_up():
    jobs = job(0, 100, 4, 0), job(1, 10, 1, 0), job(2, 900, 4, 0, user=2)
    assert start_times(8, *jobs, prioritised=True) == [0, 100, 2]
