"""Make a scenario of a trace: how large the sites are, which jobs are ours, and where the others go."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from statistics import fmean
from typing import NamedTuple

from broker.model.errors import InvalidError
from broker.simulation.swf import TraceJob

MAX_OVERHANG = 100  # One job may run for at most this many periods.
SPEEDS = (1, 1.3, 1.1, 1.5, 1.2)  # Prioritised sites take these in turn. None is slower than the trace's own.


class Setting(NamedTuple):
    sizes: tuple[float, ...] = (40, 25, 15, 12, 8)  # of the sites, relative to each other
    load: float = 0.7
    ours: float = 0.5  # the share of the jobs
    refresh_s: float = 60  # between two inventories of a site
    prioritised: bool = False


class Arrival(NamedTuple):
    time: float
    run_s: float
    cpus: int
    requested_s: int
    user: int
    site: int | None  # This is None for a job that is ours to place.
    counted: bool = True


class Scenario(NamedTuple):
    cpus: tuple[int, ...]  # by site
    arrivals: list[Arrival]  # in order of time
    period_s: float
    refresh_s: float
    seed: int
    prioritised: bool = False

    @property
    def speeds(self) -> list[float]:
        return _speeds(len(self.cpus), self.prioritised)


def build_scenario(jobs: Sequence[TraceJob], setting: Setting, seed: int) -> Scenario:
    """The trace is taken as one period of a load that repeats, so the sites neither start nor end empty."""
    jobs = _with_time_limits(jobs)
    first, span = jobs[0].submit_s, jobs[-1].submit_s - jobs[0].submit_s
    if span * MAX_OVERHANG < max(job.run_s for job in jobs):
        raise InvalidError(
            f"the jobs are submitted within {span:g} s, too short a time to make a load; give a longer trace"
        )
    work = sum(job.cpus * job.run_s for job in jobs)
    speeds = _speeds(len(setting.sizes), setting.prioritised)
    wanted = work / span / setting.load / fmean(speeds, setting.sizes)
    cpus = _site_cpus(setting.sizes, wanted, max(job.cpus for job in jobs))
    powers = [size * speed for size, speed in zip(cpus, speeds, strict=True)]
    period = work / sum(powers) / setting.load
    weights = _balancing_weights(jobs, cpus, powers)
    rng = random.Random(seed)

    def tied(job: Arrival) -> Arrival:
        able = [site for site, size in enumerate(cpus) if size >= job.cpus]
        return job._replace(site=rng.choices(able, [weights[site] for site in able])[0])

    present = [
        Arrival(
            (job.submit_s - first) * period / span, job.run_s, job.cpus, job.requested_s or 0, job.user, None
        )
        for job in jobs
    ]
    ours = set(rng.sample(range(len(jobs)), max(round(setting.ours * len(jobs)), 1)))
    arrivals = [tied(rest) for job in present for rest in _left_over(job, period)]
    arrivals += [job if at in ours else tied(job) for at, job in enumerate(present)]
    arrivals += [tied(job._replace(time=job.time + period, counted=False)) for job in present]
    arrivals.sort(key=lambda job: job.time)
    return Scenario(cpus, arrivals, period, setting.refresh_s, seed, setting.prioritised)


def _speeds(sites: int, prioritised: bool) -> list[float]:
    return list(islice(cycle(SPEEDS if prioritised else (1,)), sites))


def _with_time_limits(jobs: Sequence[TraceJob]) -> list[TraceJob]:
    """Cut each job at its limit.

    A job without one gets the longest run time, which does not reveal its own.
    """
    longest = math.ceil(max(job.run_s for job in jobs))
    limits = [job.requested_s or longest for job in jobs]
    return [
        job._replace(run_s=min(job.run_s, limit), requested_s=limit)
        for job, limit in zip(jobs, limits, strict=True)
    ]


def _site_cpus(sizes: Sequence[float], wanted: float, widest: int) -> tuple[int, ...]:
    """Size the sites for the load, or larger if the widest job would otherwise fit none."""
    unit = max(wanted / sum(sizes), widest / max(sizes))
    return tuple(max(round(size * unit), 1) for size in sizes)


def _balancing_weights(jobs: Sequence[TraceJob], cpus: Sequence[int], powers: Sequence[float]) -> list[float]:
    """Return weights that load all sites alike, although only the large ones can take wide jobs."""
    work: Counter[int] = Counter()
    for job in jobs:
        work[min(size for size in cpus if size >= job.cpus)] += math.ceil(job.cpus * job.run_s)
    weights = list(powers)
    for _ in range(30):
        able = {need: sum(w for w, size in zip(weights, cpus, strict=True) if size >= need) for need in work}
        drawn = [sum(work[need] / able[need] for need in work if need <= size) for size in cpus]
        weights = [power / each if each else 0 for power, each in zip(powers, drawn, strict=True)]
    return weights


def _left_over(job: Arrival, period: float) -> Iterator[Arrival]:
    """Yield what is left of this job's copies from earlier periods."""
    for periods in range(1, min(int((job.time + job.run_s) / period), MAX_OVERHANG) + 1):
        spent = periods * period - job.time
        yield job._replace(
            time=0, run_s=job.run_s - spent, requested_s=math.ceil(job.requested_s - spent), counted=False
        )
