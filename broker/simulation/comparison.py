"""Run a placer through scenarios, and measure how our jobs and other people's were served."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from broker.simulation.grid import Forecast, Grid, Start
from broker.simulation.placers import PlacerFactory, factories
from broker.simulation.workload import Scenario

BOUND_S = 10  # A shorter job counts as this long, or its slowdown would drown all others.


class Service(Struct, frozen=True):
    slowdown: float  # the mean of the bounded slowdowns
    mean_wait_s: float
    p95_wait_s: float

    @classmethod
    def of(cls, starts: Sequence[Start], top_speed: float = 1) -> "Service":
        """A slowdown compares with the run time at the fastest site, so a slow site counts as a delay."""
        waits = sorted(start.wait_s for start in starts)
        slowdown = fmean(
            max((wait_s + run_s) / max(job.run_s / top_speed, BOUND_S), 1) for job, _, wait_s, run_s in starts
        )
        return cls(slowdown, fmean(waits), waits[math.ceil(0.95 * len(waits)) - 1])

    @classmethod
    def mean(cls, services: Sequence["Service"]) -> "Service":
        return cls(*(fmean(getattr(each, name) for each in services) for name in cls.__struct_fields__))


class StartRanges(Struct, frozen=True):
    """This says how good the expected starts of `broker why` were."""

    asked: int
    held: int
    median_least_s: float
    median_most_s: float

    @classmethod
    def of(cls, forecasts: Sequence[Forecast]) -> "StartRanges":
        return cls(
            len(forecasts),
            sum(each.least_s <= each.wait_s <= each.most_s for each in forecasts),
            median(each.least_s for each in forecasts),
            median(each.most_s for each in forecasts),
        )


class Run(Struct, frozen=True):
    seed: int
    ours: Service
    others: Service | None
    moves_per_job: float
    submits_per_job: float
    start_ranges: StartRanges | None


class Result(Struct, frozen=True):
    """One policy's runs, and the means over them."""

    policy: str
    ours: Service
    others: Service | None
    moves_per_job: float
    submits_per_job: float
    ranges_held: float | None  # the share of the expected starts that held
    runs: list[Run]


def evaluate(name: str, scenarios: Sequence[Scenario]) -> Result:
    runs = [
        min((run(scenario, each) for each in factories(name, scenario)), key=lambda run: run.ours.slowdown)
        for scenario in scenarios
    ]
    others = [each.others for each in runs if each.others]
    ranges = [each.start_ranges for each in runs if each.start_ranges]
    return Result(
        name,
        Service.mean([each.ours for each in runs]),
        Service.mean(others) if others else None,
        fmean(each.moves_per_job for each in runs),
        fmean(each.submits_per_job for each in runs),
        sum(each.held for each in ranges) / sum(each.asked for each in ranges) if ranges else None,
        runs,
    )


def run(scenario: Scenario, factory: PlacerFactory) -> Run:
    grid = Grid(scenario)
    placer = factory(grid)
    grid.run(placer)
    ours = [start for start in grid.starts if start.job.site is None]
    others = [start for start in grid.starts if start.job.site is not None]
    top_speed = max(scenario.speeds)
    return Run(
        scenario.seed,
        Service.of(ours, top_speed),
        Service.of(others, top_speed) if others else None,
        placer.moves / len(ours),
        grid.submits / len(ours),
        StartRanges.of(grid.forecasts) if grid.forecasts else None,
    )
