"""Turn a site's pending work into actions, one for each batch, and schedule a retry when an action fails."""

from collections.abc import Iterable

from msgspec.structs import replace

from broker.engine.lifecycle import allocations, checkpoints, stale_tasks
from broker.engine.lifecycle.completion import finished_well, lag_is_over, will_repeat
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.actions import (
    Cancel,
    Choose,
    Collect,
    Mark,
    Outcome,
    Poll,
    Recall,
    ResultRequest,
    Submit,
    Sweep,
    Upload,
    WatchedAttempt,
)
from broker.model.events import ActionFailed, SubmitAnswered
from broker.model.evidence import Place
from broker.model.native import Doubtful
from broker.model.placeholders import expand
from broker.model.records import Job, Role, Stage
from broker.model.states import Health

FIRST_POLL_S = 1  # A job that was submitted this recently is not worth a status query.
OVERTAKE_S = 1  # Small results wait at most this long for a large transfer.
SWEEP_PERIOD_S = 5


def dispatch(world: World, site: Site) -> None:
    if site.health is not Health.UP or not (site.allocations or site.swept or site.penalties.streaks):
        return
    now, name, act = world.now, site.name, world.actions.append

    def jobs_at(places: list[Place]) -> list[Job]:
        return [site.jobs[token][slot] for token, slot in places]

    while tokens := site.work.submits.take(now, overtake_after=0):
        world.actions += [Submit(name, site.allocations[token]) for token in tokens]
    if jobs := jobs_at(site.work.recalls.take(now)):
        act(Recall(name, tuple((job.attempt.place, job.attempt.recall_name or "") for job in jobs)))
    if places := site.work.choices.take(now):
        act(Choose(name, tuple(places)))
    if jobs := jobs_at(site.work.marks.take(now)):
        act(Mark(name, tuple((_watched(job), job.wanted_marker) for job in jobs)))
    for jobs in _by_owner(site, site.work.collects.take(now, most=200, overtake_after=OVERTAKE_S)):
        act(Collect(name, tuple(_result_request(world, site, job) for job in jobs)))
    if tokens := site.work.cancels.take(now):
        act(_cancel(site, tokens))
    _sweep(world, site)
    _poll(world, site)


def _by_owner(site: Site, places: list[Place]) -> Iterable[list[Job]]:
    """Split a batch by owner, so that at a community account one user's results never wait for another's."""
    batches: dict[str, list[Job]] = {}
    for token, slot in places:
        batches.setdefault(site.allocations[token].shape.owner, []).append(site.jobs[token][slot])
    return batches.values()


def _cancel(site: Site, tokens: list[str]) -> Cancel:
    places: list[Place] = []
    pilots: list[Place] = []
    for allocation in (site.allocations[token] for token in tokens):
        for slot in allocation.unwanted:
            is_retired = allocation.role is Role.PILOT and slot not in allocation.pilots
            (pilots if is_retired else places).append(allocation.place(slot))
    return Cancel(site.name, tuple(places), tuple(pilots))


def _watched(job: Job) -> WatchedAttempt:
    return WatchedAttempt(job.attempt.place, job.attempt.native_id)


def _result_request(world: World, site: Site, job: Job) -> ResultRequest:
    attempt = job.attempt
    spec = checkpoints.with_checkpoint(expand(world.spec_of(job), job.id), job)
    assert attempt.ending, "only an attempt that has ended is collected"
    request = ResultRequest(
        attempt.place,
        job.id,
        spec,
        outcome=Outcome.DONE if finished_well(attempt, attempt.ending) else Outcome.FAILED,
        sent_at=attempt.placed_at if attempt.has_base else None,
        may_lag=not lag_is_over(site, attempt.place),
    )
    if checkpoints.continues(spec, job, attempt.ending):
        leg, carried = checkpoints.as_leg(spec, job), checkpoints.carried(spec, job)
        return replace(request, spec=leg, carried=carried, outcome=Outcome.CONTINUED)
    superseded = len(job.attempts) if will_repeat(world, job, attempt.ending) else None
    return replace(request, superseded=superseded, recorded=bool(attempt.record))


def _sweep(world: World, site: Site) -> None:
    work = site.work
    tokens = work.sweeps.take(world.now)
    if not tokens and not (work.finished_places and world.now > work.swept_at + SWEEP_PERIOD_S):
        return
    finished = tuple(place for place in work.finished_places if site.jobs.get(place.token))
    work.finished_places, work.swept_at = [], world.now
    places = [*finished, *(Place(token, slot) for token in tokens for slot in site.allocations[token].kept)]
    kept = {place: name for place in places if (name := site.allocations[place.token].kept.get(place.slot))}
    if tokens or finished:
        world.actions.append(Sweep(site.name, tuple(tokens), finished, tuple(kept.items())))


def _poll(world: World, site: Site) -> None:
    if not site.polling.is_due(world.now, site.settings.poll):
        return
    # An attempt whose submit is unanswered is left out, because its absence from the listing means nothing.
    watched, oldest = [], world.now
    for token, allocation in site.allocations.items():
        if allocation.stage is Stage.ANSWERED and world.now >= (allocation.answered_at or 0) + FIRST_POLL_S:
            watched += [_watched(job) for job in site.jobs[token].values() if not job.attempt.ending]
            watched += [
                WatchedAttempt(allocation.place(slot), each.native_id)
                for slot, each in allocation.pilots.items()
            ]
            oldest = min(oldest, allocation.created_at)
    watched += [WatchedAttempt(place, None) for place in site.rivals]  # A rival's hint may have been lost.
    awaits_listing = any(streak.awaits_listing for streak in site.penalties.streaks.values())
    if watched or awaits_listing or stale_tasks.awaits_listing(world, site):
        site.polling.sent(world.now)
        world.actions.append(Poll(site.name, tuple(watched), int(world.now - oldest) + 1))


def on_action_failed(world: World, event: ActionFailed) -> None:
    site, now = world.sites[event.site], world.now
    match event.action:
        case Upload(allocation=sent):
            allocations.upload_failed(world, site, sent.token, event.reason)
        case Submit(allocation=sent):
            allocations.on_submit_answered(
                world, SubmitAnswered(site.name, sent.token, Doubtful(event.reason))
            )
        case Poll():
            site.polling.failed(event.reason)
        case Collect(requests=requests):
            _retry_collects(world, site, [request.place for request in requests], event.reason)
        case Recall(names=names):
            site.work.recalls.failed([place for place, _ in names], now)
        case Choose(places=places):
            site.work.choices.failed(places, now)
        case Mark(markers=markers):
            site.work.marks.failed([watched.place for watched, _ in markers], now)
        case Cancel(places=places, pilots=pilots):
            tokens = tuple(place.token for place in places + pilots if place.token in site.allocations)
            site.work.cancels.failed(tokens, now)
            site.work.cancel_problems |= dict.fromkeys(tokens, event.reason)
        case Sweep(tokens=tokens):
            site.work.sweeps.failed(tokens, now)


def _retry_collects(world: World, site: Site, places: list[Place], reason: str) -> None:
    site.work.collects.failed(places, world.now)
    said = f"not transferred: {reason}. Its results stay at {site.name} meanwhile"
    for job in filter(None, map(site.job_at, places)):
        world.transition(job, job.state, said)
