"""Explain why a job waits, how many jobs are ahead of it, and what would get it started."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from broker.engine.lifecycle import dependencies
from broker.engine.placement import offers, priority
from broker.engine.state.shape_queue import LiveSubmission, Match, ShapeQueue
from broker.engine.state.world import World
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Attempt, Job
from broker.model.resources import Shape
from broker.model.states import AT_SITE, ON_THE_WAY, Health, State
from broker.model.units import format_duration, format_size
from broker.model.views import Ahead


def waiting_reason(world: World, job_id: JobId) -> str:
    live = world.submissions.get(job_id.number)
    if not live:
        return "submitted"
    spec = (part := world.part_of(job_id)).spec
    named = [world.sites.get(name) for name in spec.needs.sites]
    if named and not any(site and site.configured for site in named):
        return f"the config no longer has {' or '.join(spec.needs.sites)}; add it again, or cancel the job"
    if parents := dependencies.awaited_by(live, job_id.member):
        return f"it waits for job {', '.join(parents)}"
    if spec.begin and spec.begin > world.now:
        return f"its time to begin is in {format_duration(spec.begin - world.now)}"
    if live.rests_until > world.now:
        return f"the next try to fetch its inputs is in {format_duration(live.rests_until - world.now)}"
    if spec.array and spec.array.throttle and not part.ready_count(world.now):
        return f"its array runs at most {spec.array.throttle} at once"
    shape_queue = part.shape_queue
    return priority.cap_reason(world, shape_queue) or offers.summary(offers.match(world, shape_queue))


def site_trouble(world: World, job: Job) -> str | None:
    """Return why our view of a job at a site may be out of date, or why a scheduler still lists it."""
    site = world.sites.get(job.attempt.site) if job.state in AT_SITE else None
    if site and site.health is not Health.UP:
        return f"{site.name} is out of reach ({site.reason or site.health}), so this may be out of date"
    return next(filter(None, (_cancel_trouble(world, attempt) for attempt in reversed(job.attempts))), None)


def _cancel_trouble(world: World, attempt: Attempt) -> str | None:
    site, (token, slot) = world.sites.get(attempt.site), attempt.place
    allocation, problem = site and site.allocations.get(token), site and site.work.cancel_problems.get(token)
    if not allocation or not problem or slot not in allocation.unwanted:
        return None
    native = f"its native job {attempt.native_id}" if attempt.native_id else "its native job"
    return f"{native} could not be removed from {attempt.site} ({problem}); that is tried again"


def last_match(world: World, live: LiveSubmission, is_waiting: bool) -> Match:
    if live.match and not is_waiting:
        return live.match
    return Match(world.now, offers.gather(world, live.shape_queue)[1].verdicts)


def scheduler_reason(world: World, job: Job) -> str | None:
    if job.state is not State.QUEUED or not (site := world.sites.get(job.attempt.site)):
        return None
    observed = site.polling.observations.get(job.attempt.place)
    if site.polling.problem:
        return f"the scheduler did not answer: {site.polling.problem}"
    return observed.scheduler_reason or None if observed else None


def ahead_of(world: World, live: LiveSubmission, job_id: JobId) -> Ahead | None:
    """Count the ready jobs that go first and could take the same sites, or return None if it is not ready."""
    own = _ahead_in_array(live, job_id)
    if own is None or live.ready_count(world.now) <= 0:
        return None
    others = 0
    for group in priority.share_groups(world):
        competing = _competing(world, live.shape_queue, group.shape_queues)
        if live.shape_queue in group.shape_queues:
            return Ahead(own + sum(shape_queue.count_before(live.turn) for shape_queue in competing), others)
        others += sum(shape_queue.ready_count for shape_queue in competing)
    return None


def _ahead_in_array(live: LiveSubmission, job_id: JobId) -> int | None:
    index, unplaced = job_id.member, live.unblocked()
    if index is None:
        return 0
    if index in live.returned:
        return list(live.returned).index(index)
    if index not in unplaced:
        return None
    return len(live.returned) + len(unplaced & Indices.span(0, index)) - 1


def _competing(world: World, shape_queue: ShapeQueue, shape_queues: list[ShapeQueue]) -> list[ShapeQueue]:
    def sites(each: ShapeQueue) -> frozenset[str]:
        if each.cached_offers.reach is None:
            offers.refresh(world, each)
        return each.cached_offers.reach or frozenset()

    wanted = sites(shape_queue)
    return [each for each in shape_queues if each is shape_queue or not wanted.isdisjoint(sites(each))]


def advice(world: World, live: LiveSubmission, job_id: JobId) -> list[str]:
    """Suggest changes that would start a ready or queued job sooner."""
    jobs = list(live.jobs.values()) if job_id.member is None else [live.jobs.get(job_id.member)]
    queued_at = {job.attempt.site for job in jobs if job and job.state in ON_THE_WAY}
    is_ready = ahead_of(world, live, job_id) is not None
    if not is_ready and not queued_at:
        return []
    if not is_ready and _about_to_start(world, live, queued_at):
        return []
    starts_at = _starts_at(world, live.shape_queue.shape, live.shape_queue)
    if not is_ready and starts_at and starts_at not in queued_at:
        return [f"{starts_at} has room: `broker migrate {job_id}` takes it back and places it anew"]
    hints = []
    if not starts_at and not priority.cap_reason(world, live.shape_queue):
        for change, shape in _variants(live.shape_queue.shape):
            if site := _starts_at(world, live.shape_queue.shape, ShapeQueue(shape, ready_count=1)):
                hints.append(f"{change}, it would start now at {site}")
    if is_ready and (leading := _priority_to_lead(world, live)):
        hints.append(f"with --priority {leading}, it would go before your other jobs")
    return hints


def _about_to_start(world: World, live: LiveSubmission, queued_at: set[str]) -> bool:
    """Tell whether the job was sent where there was room, which only the job itself now fills."""
    had_room = {each.site for each in live.match.verdicts if each.fit == "now"} if live.match else set()
    is_stalled = any(live.shape_queue.shape in world.sites[at].load.stalled for at in queued_at)
    return queued_at <= had_room and not is_stalled


def _starts_at(world: World, original: Shape, shape_queue: ShapeQueue) -> str | None:
    ranked, _ = offers.gather(world, shape_queue)
    prompt = [(offer.site, offer.prospect.queue) for offer in ranked if offer.startable > 0 and offer.room]
    return next(
        (site for site, queue in prompt if not world.sites[site].load.is_stalled(queue, original)), None
    )


def _variants(shape: Shape) -> Iterator[tuple[str, Shape]]:
    needs, resources = shape.needs, shape.resources
    for change, applies, loosened in (
        ("with --paid", not needs.paid, replace(needs, paid=True)),
        ("without --site", needs.sites, replace(needs, sites=())),
        ("without --queue", needs.named_queues, replace(needs, queue=None, queues=())),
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


def _priority_to_lead(world: World, live: LiveSubmission) -> int | None:
    """Return the priority with which the same job, submitted now, would be its owner's first."""
    own = next(group for group in priority.share_groups(world) if live.shape_queue in group.shape_queues)
    first = min(each.first().turn for each in _competing(world, live.shape_queue, own.shape_queues))
    return math.floor((world.now - first[0]) / world.scheduling.ageing) + 1 if first < live.turn else None
