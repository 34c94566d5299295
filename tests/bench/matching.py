"""What matching costs as the line grows: `python -m tests.bench.matching`. Exits 1 above a ratio of 2."""

import gc
import sys
import time
from statistics import median

from msgspec.structs import replace

from broker.engine.engine import Engine
from broker.model import events
from broker.model.actions import Upload
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.records import LiveRecords
from broker.model.resources import Resources
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Health
from broker.model.units import GIB

SHAPES = SITES = 100
USERS, MACHINES = 10, 8
SIZES = (10_000, 100_000)
REPEATS = 7
NAMES = [f"site{number}" for number in range(SITES)]


def survey(name, free_cpus):
    machines = tuple(
        Machine(name=f"node{n}", cpus=32, free_cpus=free_cpus * (n == 0), memory_bytes=512 * GIB)
        for n in range(MACHINES)
    )
    queue = Queue(name="batch", machines=tuple(machine.name for machine in machines), is_default=True)
    return events.Surveyed(name, "slurm", True, Inventory(queues=(queue,), machines=machines))


def submit(shape, count=1):
    spec = JobSpec(("work",), resources=Resources(cpus_per_task=1 + shape % 4, walltime_s=600 + shape))
    return events.SubmitAsked(f"user{shape % USERS}", (spec,) * count)


class Gateway:
    """Every job is a submission of its own, since an array is one entry whatever its size."""

    def __init__(self, jobs):
        self.engine, self.now, self.max_queued = Engine(LiveRecords(), seed=0, now=1), 1, 0
        self.step(self.more_room(), *(survey(name, 0) for name in NAMES))
        self.step(*(events.HealthChanged(name, Health.UP) for name in NAMES))
        self.step(*(submit(shape, jobs // SHAPES) for shape in range(SHAPES)))

    def more_room(self):
        """Also makes the engine forget all that it knew of any shape and site."""
        self.max_queued += 1
        site = SiteSettings(name="", max_queued=self.max_queued)
        return events.Configured(tuple(replace(site, name=name) for name in NAMES))

    def step(self, *happened):
        self.now += 1
        began = time.process_time()
        step = self.engine.step([events.Tick(self.now), *happened])
        seconds = time.process_time() - began
        assert not any(isinstance(answer, Exception) for answer in step.answers)
        uploads = [action for action in step.actions if isinstance(action, Upload)]
        self.placed = sum(len(upload.attempts) for upload in uploads)
        if uploads:
            self.step(*(events.Uploaded(upload.site, upload.allocation.token) for upload in uploads))
            self.placed += sum(len(upload.attempts) for upload in uploads)
        return seconds

    def whole_round(self, repeat):
        """Every shape is matched anew against every site, and each site takes a job."""
        seconds = self.step(self.more_room())
        assert self.placed == SITES
        return seconds

    def one_inventory(self, repeat):
        return self.step(survey(NAMES[0], repeat + 1))

    def nothing(self, repeat):
        return self.step()

    def one_submit(self, repeat):
        return self.step(submit(repeat))


CASES = {
    "a whole round": Gateway.whole_round,
    "one new inventory": Gateway.one_inventory,
    "one submit": Gateway.one_submit,
    "nothing new": Gateway.nothing,
}


def main():
    gateways = [Gateway(jobs) for jobs in SIZES]
    gc.freeze()
    print(f"{SHAPES} shapes, {SITES} sites of {MACHINES} machines; CPU time of a step, median of {REPEATS}")
    print(f"{'waiting jobs':<20}{SIZES[0]:>12,}{SIZES[1]:>12,}{'ratio':>8}")
    ratios = {}
    for name, case in CASES.items():
        # In turns, so that a noisy machine treats both alike.
        rounds = [[case(gateway, repeat) for gateway in gateways] for repeat in range(REPEATS)]
        few, many = map(median, zip(*rounds, strict=True))
        ratios[name] = many / few
        print(f"{name:<20}{few * 1000:>9.1f} ms{many * 1000:>9.1f} ms{ratios[name]:>8.2f}")
    return int(ratios["a whole round"] > 2)


if __name__ == "__main__":
    sys.exit(main())
