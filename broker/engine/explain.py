"""Why a job stands where it does, from what matching and the polls recorded."""

from broker.engine.lifecycle import dependencies
from broker.engine.placement import offers, priority
from broker.engine.state.shape_queue import LiveSubmission, Match
from broker.engine.state.world import World
from broker.model.ids import JobId
from broker.model.records import Attempt, Job
from broker.model.states import AT_SITE, Health, State
from broker.model.units import format_duration


def waiting_reason(world: World, job_id: JobId) -> str:
    entry = world.entries.get(job_id.number)
    if not entry:
        return "submitted"
    spec = entry.submission.spec
    named = [world.sites.get(name) for name in spec.needs.sites]
    if named and not any(site and site.configured for site in named):
        return f"the config no longer has {' or '.join(spec.needs.sites)}; add it again, or cancel the job"
    if parents := dependencies.awaited_by(entry, job_id.member):
        return f"it waits for job {', '.join(parents)}"
    if spec.begin and spec.begin > world.now:
        return f"its time to begin is in {format_duration(spec.begin - world.now)}"
    if entry.rests_until > world.now:
        return f"the next try to fetch its inputs is in {format_duration(entry.rests_until - world.now)}"
    if spec.array and spec.array.throttle and not entry.ready_count(world.now):
        return f"its array runs at most {spec.array.throttle} at once"
    return priority.cap_reason(world, entry.line) or offers.summary(offers.match(world, entry.line))


def site_trouble(world: World, job: Job) -> str | None:
    """Why what we know of a job at a site may be out of date, or why a scheduler still lists it."""
    site = world.sites.get(job.attempt.site) if job.state in AT_SITE else None
    if site and site.health is not Health.UP:
        return f"{site.name} is out of reach ({site.reason or site.health}), so this may be out of date"
    return next(filter(None, (_cancel_trouble(world, attempt) for attempt in reversed(job.attempts))), None)


def _cancel_trouble(world: World, attempt: Attempt) -> str | None:
    site, (token, slot) = world.sites.get(attempt.site), attempt.place
    if not site or token not in site.cancel_problems or slot not in site.allocations[token].unwanted:
        return None
    native = f"its native job {attempt.native_id}" if attempt.native_id else "its native job"
    return (
        f"{native} could not be removed from {site.name} ({site.cancel_problems[token]}); that is tried again"
    )


def last_match(world: World, entry: LiveSubmission, state: State) -> Match:
    if entry.match and state is not State.WAITING:
        return entry.match
    return Match(world.now, offers.gather(world, entry.line)[1].verdicts)


def scheduler_reason(world: World, job: Job) -> str | None:
    if job.state is not State.QUEUED or not (site := world.sites.get(job.attempt.site)):
        return None
    vigil = site.vigils.get(job.attempt.place)
    if site.poll_problem:
        return f"the scheduler did not answer: {site.poll_problem}"
    return vigil.scheduler_reason or None if vigil else None
