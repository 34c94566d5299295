"""Made-up traces and scenarios."""

import random
from pathlib import Path

from broker.simulation.swf import TraceJob
from broker.simulation.workload import Arrival, Scenario

SMALL = Path(__file__).with_name("small.swf")


def line(job):
    requested = job.requested_s or -1
    return (
        f"1 {job.submit_s} -1 {job.run_s} {job.cpus} -1 -1 -1 {requested} -1 1 {job.user} 1 -1 1 -1 -1 -1\n"
    )


def random_jobs(seed, count=120):
    rng, time, jobs = random.Random(seed), 0, []
    for _ in range(count):
        time += rng.randrange(1, 200)
        run_s = rng.choice([5, 60, 300, 2000]) + rng.randrange(60)
        limit = rng.choice([3600, 7200, 86400])
        jobs.append(TraceJob(time, run_s, rng.choice([1, 1, 2, 4, 8]), limit, rng.randrange(3)))
    return jobs


def job(time, run_s, cpus, site=None, requested_s=None, user=1):
    return Arrival(time, run_s, cpus, requested_s or run_s, user, site)


def scenario(cpus, *jobs):
    return Scenario(cpus, sorted(jobs, key=lambda each: each.time), period_s=1000, refresh_s=60, seed=1)
