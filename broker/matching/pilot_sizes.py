"""Decide how many workers a backlog of packed jobs needs, and size the allocation that holds them."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from broker.matching.estimates import Amount
from broker.matching.ranking import Offer
from broker.model.resources import Layout

JOBS_PER_WORKER = 4  # With fewer jobs for each worker, the wait for an allocation is not worth it.
SMALL_POOL = 32  # Up to this many jobs get a worker each.
START_UP_S = 10


class PilotSize(NamedTuple):
    workers: int
    layout: Layout
    last_start_s: int


def workers_wanted(backlog: int) -> int:
    return min(backlog, max(SMALL_POOL, backlog // JOBS_PER_WORKER))


def size_pilot(offer: Offer, most_workers: int, backlog: int, pack_time_s: float) -> PilotSize:
    """Size a pilot to at most one machine, and to no more than what is free, if anything is."""
    job, queue, machines = offer.candidate.layout, offer.candidate.queue, offer.candidate.machines
    need = Amount.of(job)

    def fitting(cpus: int | None, memory: int | None, gpus: int = 2**31) -> int:
        return Amount(2**31 if cpus is None else cpus, 2**62 if memory is None else memory, gpus).holds(need)

    limits = [most_workers, offer.capacity, fitting(queue.max_cpus, queue.max_memory_per_node)]
    limits += [fitting(each.cpus, each.memory_bytes, sum(each.gpus.values())) for each in machines.kinds]
    if offer.startable > 0:
        widest = max(
            (fitting(cpus, memory, gpus) for _, cpus, memory, gpus in machines.at_present), default=0
        )
        limits += [offer.startable, widest or offer.startable]
    workers = max(min(limits), 1)

    seconds = max(pack_time_s, 2 * (job.walltime_s or 0))
    if job.walltime_s:  # Short allocations start sooner, so ask only for what the backlog could need.
        seconds = min(seconds, job.walltime_s * (math.ceil(backlog / workers) + 1) + 6 * START_UP_S)
    walltime_s = math.ceil(min(seconds, queue.max_walltime_s or math.inf))
    layout = replace(
        job,
        tasks=1,
        tasks_per_node=1,
        cpus_per_task=workers * need.cpus,
        memory_per_node=workers * need.memory or None,
        gpus_per_node=workers * need.gpus,
        walltime_s=walltime_s,
    )
    room_for_one = job.walltime_s + START_UP_S if job.walltime_s else walltime_s // 2
    return PilotSize(workers, layout, max(walltime_s - room_for_one, START_UP_S))
