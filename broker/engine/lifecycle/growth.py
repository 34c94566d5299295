"""After a memory or time limit, a job with `--grow` asks for twice as much, up to what some queue allows."""

import math
from collections.abc import Iterator

from broker.engine.lifecycle.checkpoints import continues
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.feasibility import Candidate, assess_queues, site_rejection
from broker.model.amendments import Amendment, Ceiling
from broker.model.records import Ending, Job
from broker.model.resources import Shape
from broker.model.states import LIMITS, Cause
from broker.model.units import GIB, MIB, format_duration, format_size

DEFAULT_RETRIES = 3  # Without `--retries`, a job is retried this often, and only after a limit.
MEMORY_PER_CPU = 2 * GIB  # A machine that does not report its memory is taken to have this much.
_AT_MOST = ", which is the most that a queue allows"


def plan(world: World, site: Site, job: Job, ending: Ending) -> None:
    """Decide the growth as the attempt ends, since that also decides which of its results are collected."""
    spec = world.spec_of(job)
    if not spec.grow or ending.cause not in LIMITS or job.wish or continues(spec, job, ending):
        return
    if job.retries_used >= (spec.retries or DEFAULT_RETRIES):
        job.notes.append(
            f"it stopped growing, because it has had its retries ({job.retries_used}); see --retries"
        )
        return
    grow = _more_memory if ending.cause is Cause.MEMORY else _more_time
    change, note = grow(site, job, shape := world.allocation_of(job).shape, ceiling_for(world, shape))
    job.notes.append(note)
    job.pending = job.amendment.then(change) if change else None


def _more_memory(site: Site, job: Job, shape: Shape, ceiling: Ceiling) -> tuple[Amendment | None, str]:
    resources = shape.resources
    if is_total := bool(resources.memory_total and not resources.memory_per_node):
        had, most = resources.memory_total or 0, ceiling.memory_total
    else:
        had, most = job.attempt.asked_memory_bytes or 0, ceiling.memory_per_node
    record = job.attempt.record
    peak = (record.peak_memory_bytes or 0) if record else 0
    # Schedulers keep their default to themselves, but it is seldom more than the share of the job's CPUs.
    wanted = 2 * (had or max(peak, _share_of_memory(site, job)))
    size = int(min(math.ceil(wanted / MIB) * MIB, most))
    if size <= had:
        return None, f"it stopped growing, because no queue allows it more memory than {format_size(had)}"
    before = format_size(had) if had else "the queue's default"
    note = f"its memory was grown from {before} to {format_size(size)}"
    change = Amendment(memory_total=size) if is_total else Amendment(memory_per_node=size)
    return change, note + _AT_MOST * (size < wanted)


def _share_of_memory(site: Site, job: Job) -> int:
    cpus = site.allocations[job.attempt.place.token].layout.cpus_per_node
    machines = site.record.inventory.machines if site.record.inventory else ()
    host = next((each for each in machines if each.name == job.attempt.host), None)
    return cpus * (host.memory_bytes // max(host.cpus, 1) if host and host.memory_bytes else MEMORY_PER_CPU)


def _more_time(site: Site, job: Job, shape: Shape, ceiling: Ceiling) -> tuple[Amendment | None, str]:
    had = job.attempt.asked_walltime_s or _default_time(site, job, shape)
    seconds = int(min(2 * had, ceiling.walltime_s))
    if seconds <= had:
        return None, f"it stopped growing, because no queue allows it more time than {format_duration(had)}"
    note = f"its time was grown from {format_duration(had)} to {format_duration(seconds)}"
    return Amendment(walltime_s=seconds), note + _AT_MOST * (seconds < 2 * had)


def _default_time(site: Site, job: Job, shape: Shape) -> int:
    """Return the limit that a job had without naming one."""
    attempt = job.attempt
    queues = site.record.inventory.queues if site.record.inventory else ()
    queue = next((each for each in queues if each.name == attempt.queue), None)
    limit = (queue.default_walltime_s or queue.max_walltime_s) if queue else None
    if shape.needs.pack:
        return math.ceil(min(site.settings.pack_time, limit or math.inf))
    ran_s = (attempt.ended_at or 0) - (attempt.started_at or 0)
    if attempt.record and attempt.record.walltime_s:
        ran_s = attempt.record.walltime_s
    return limit or max(math.ceil(ran_s / 60), 1) * 60


def ceiling_for(world: World, shape: Shape) -> Ceiling:
    """Many jobs of an array reach the same limit, so the answer is kept for a moment."""
    if shape not in world.ceilings:
        of_queues = list(map(_ceiling_of, _candidates(world, shape)))
        world.ceilings[shape] = Ceiling(*map(max, zip(Ceiling(0, 0, 0), *of_queues, strict=True)))
    return world.ceilings[shape]


def _candidates(world: World, shape: Shape) -> Iterator[Candidate]:
    for site in world.sites.values():
        settings, scheduler, inventory = site.settings, site.record.scheduler, site.record.inventory
        is_open = site.configured and settings.admits(shape.owner)
        if is_open and inventory and not site_rejection(shape, settings, settings.scheduler or scheduler):
            results = assess_queues(shape, settings, scheduler or "", inventory)
            yield from (each for each in results if isinstance(each, Candidate))


def _ceiling_of(candidate: Candidate) -> Ceiling:
    queue, nodes = candidate.queue, candidate.layout.nodes
    sizes = sorted((machine.memory_bytes or math.inf for machine in candidate.machines), reverse=True)
    memory = min(sizes[min(nodes, len(sizes)) - 1], queue.max_memory_per_node or math.inf)
    return Ceiling(memory, memory * nodes, queue.max_walltime_s or math.inf)
