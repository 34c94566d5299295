"""A job's place in line, and what would get it started. Each suggestion has been tried against the sites."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from broker.engine.placement import offers, priority
from broker.engine.state.shape_queue import LiveSubmission, ShapeQueue
from broker.engine.state.world import World
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.resources import Shape
from broker.model.states import ON_THE_WAY
from broker.model.units import format_duration, format_size
from broker.model.views import Ahead


def ahead_of(world: World, entry: LiveSubmission, job_id: JobId) -> Ahead | None:
    """The ready jobs that go first and could take the same sites. None if it is not ready itself."""
    own = _ahead_in_array(entry, job_id)
    if own is None or entry.ready_count(world.now) <= 0:
        return None
    others = 0
    for party in priority.parties(world):
        rivals = _rivals(world, entry.line, party.lines)
        if entry.line in party.lines:
            return Ahead(own + sum(line.count_before(entry.turn) for line in rivals), others)
        others += sum(line.ready_count for line in rivals)
    return None


def _ahead_in_array(entry: LiveSubmission, job_id: JobId) -> int | None:
    index, unplaced = job_id.member, entry.unblocked()
    if index is None:
        return 0
    if index in entry.returned:
        return list(entry.returned).index(index)
    if index not in unplaced:
        return None
    return len(entry.returned) + len(unplaced & Indices.span(0, index)) - 1


def _rivals(world: World, line: ShapeQueue, lines: list[ShapeQueue]) -> list[ShapeQueue]:
    def sites(each: ShapeQueue) -> set[str]:
        return {verdict.site for verdict in offers.match(world, each).verdicts if verdict.fit != "never"}

    wanted = sites(line)
    return [each for each in lines if each is line or wanted & sites(each)]


def advice(world: World, entry: LiveSubmission, job_id: JobId) -> list[str]:
    """For a job that is ready to go, or queued."""
    jobs = list(entry.jobs.values()) if job_id.member is None else [entry.jobs.get(job_id.member)]
    queued_at = {job.attempt.site for job in jobs if job and job.state in ON_THE_WAY}
    in_line = ahead_of(world, entry, job_id) is not None
    if not in_line and not queued_at:
        return []
    if not in_line and _about_to_start(world, entry, queued_at):
        return []
    starts_at = _starts_at(world, entry.line.shape, entry.line)
    if not in_line and starts_at and starts_at not in queued_at:
        return [f"{starts_at} has room: `broker migrate {job_id}` takes it back and places it anew"]
    lines = []
    if not starts_at and not priority.cap_reason(world, entry.line):
        for change, shape in _variants(entry.line.shape):
            if site := _starts_at(world, entry.line.shape, ShapeQueue(shape, ready_count=1)):
                lines.append(f"{change}, it would start now at {site}")
    if in_line and (leading := _priority_to_lead(world, entry)):
        lines.append(f"with --priority {leading}, it would go before your other jobs")
    return lines


def _about_to_start(world: World, entry: LiveSubmission, queued_at: set[str]) -> bool:
    """It was sent where there was room. That this room now counts as taken is its own doing."""
    had_room = {each.site for each in entry.match.verdicts if each.fit == "now"} if entry.match else set()
    return queued_at <= had_room and not any(entry.line.shape in world.sites[at].stalled for at in queued_at)


def _starts_at(world: World, original: Shape, line: ShapeQueue) -> str | None:
    bids, _ = offers.gather(world, line)
    prompt = [(offer.site, offer.prospect.queue) for offer in bids if offer.startable > 0 and offer.room]
    return next((site for site, queue in prompt if not world.sites[site].is_stalled(queue, original)), None)


def _variants(shape: Shape) -> Iterator[tuple[str, Shape]]:
    needs, resources = shape.needs, shape.resources
    for change, applies, loosened in (
        ("with --paid", not needs.paid, replace(needs, paid=True)),
        ("without --site", needs.sites, replace(needs, sites=())),
        ("without --queue", needs.queue, replace(needs, queue=None)),
        ("without --requires", needs.requires, replace(needs, requires=None)),
        ("with --portable", needs.schedulers, replace(needs, schedulers=(), submit_args=())),
    ):
        if applies:
            yield change, replace(shape, needs=loosened)
    for option, field, show in (
        ("--cpus-per-task" if resources.task_count > 1 else "--cpus", "cpus_per_task", str),
        ("--tasks", "tasks", str),
        ("--nodes", "nodes", str),
        ("--mem", "memory_per_node", format_size),
        ("--time", "walltime_s", format_duration),
    ):
        if half := (getattr(resources, field) or 0) // 2:
            yield f"with {option} {show(half)}", replace(shape, resources=replace(resources, **{field: half}))


def _priority_to_lead(world: World, entry: LiveSubmission) -> int | None:
    """For the same job, submitted now."""
    lines = next(party.lines for party in priority.parties(world) if entry.line in party.lines)
    first = min(line.first().turn for line in _rivals(world, entry.line, lines))
    return math.floor((world.now - first[0]) / world.scheduling.ageing) + 1 if first < entry.turn else None
