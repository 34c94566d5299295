"""Handle changes to a site's config, health and inventory. Only abandoning a site changes its jobs."""

from broker.engine.lifecycle import stale_tasks
from broker.engine.lifecycle.recall import apply_ending, drop_pilots_and_rivals
from broker.engine.state.site import Site
from broker.engine.state.site_changes import SiteChangeTracker
from broker.engine.state.world import World
from broker.matching.history import rate_after
from broker.model.errors import InvalidError, WrongStateError
from broker.model.events import (
    AbandonAsked,
    Configured,
    DrainAsked,
    HealthChanged,
    ResumeAsked,
    Surveyed,
    SurveyFailed,
    Transferred,
)
from broker.model.records import Ending, SiteRecord, Stage
from broker.model.sites import site_name_of
from broker.model.states import Cause, Health, State


def on_configured(world: World, event: Configured) -> None:
    wanted = {settings.name: settings for settings in event.sites}
    dropped = [site for site in world.sites.values() if site.name not in wanted]
    for site in dropped:
        if site.configured and (count := site.load.states.total()):
            raise WrongStateError(
                f"{site.name} still has {count} of your jobs; `broker site drain {site.name}` and wait, "
                f"or give them up with `broker site abandon {site.name}`"
            )
    for site in world.sites.values():
        if site.name in wanted and site.load.states.total() and wanted[site.name].spool != site.record.spool:
            raise InvalidError(
                f"{site.name} has jobs in {site.record.spool}; set its `spool` back until they have ended"
            )
    world.scheduling, world.policy = event.scheduling, world.policies(event.scheduling.policy)
    for site in dropped:
        _drop(world, site)
    for position, (name, settings) in enumerate(wanted.items()):
        site = world.sites.get(name) or _add(world, name)
        if not site.configured:
            site.health, site.reason = Health.CONNECTING, None
        site.settings, site.record.spool, site.configured = settings, settings.spool, True
        site.position = position
        site.penalties.narrow_queues.clear()
        world.save_site(site)
    _link_siblings(world)
    world.usage.load_past(event.scheduling.half_life)
    world.site_changes = SiteChangeTracker()
    for shape_queue in world.shape_queues.values():
        shape_queue.reset(event.scheduling.ageing)


def _link_siblings(world: World) -> None:
    logins: dict[str, list[Site]] = {}
    for site in world.sites.values():
        logins.setdefault(site.settings.title, []).append(site)
    for site in world.sites.values():
        site.siblings = [each for each in logins[site.settings.title] if each is not site]
        site.mark_for_review()


def _add(world: World, name: str) -> Site:
    """Add a site. A new login at a drained or abandoned site starts in the same condition."""
    whole = world.sites.get(site_name_of(name))
    drained, abandoned = (whole.record.drained, whole.record.abandoned) if whole else (False, False)
    return world.add_site(SiteRecord(name=name, drained=drained, abandoned=abandoned))


def _drop(world: World, site: Site) -> None:
    if site.load.states.total():
        site.reason = f"it is no longer in the config; put it back, or `broker site abandon {site.name}`"
        return
    for allocation in list(site.allocations.values()):
        drop_pilots_and_rivals(world, allocation)
        world.remove_allocation(allocation)
    stale_tasks.forget(world, site, list(site.swept))
    del world.sites[site.name]
    world.changes.sites[site.name] = None


def on_health_changed(world: World, event: HealthChanged) -> None:
    site = world.sites[event.site]
    if site.health is not event.health:
        world.usage.reached_since[site.name] = world.now
    site.health, site.reason = event.health, event.reason
    world.needs_placement = True
    if event.health is Health.UP:
        for queue in site.work.queues():
            queue.retry_now()


def on_surveyed(world: World, event: Surveyed) -> None:
    site = world.sites[event.site]
    record = site.record
    record.scheduler, record.has_queue = event.scheduler, event.has_queue
    record.inventory, record.surveyed_at = event.inventory, world.now
    site.survey_problem = None
    site.load.note_inventory(record)
    world.save_site(site)
    for shape_queue in world.shape_queues.values():
        shape_queue.fits.pop(site.name, None)


def on_survey_failed(world: World, event: SurveyFailed) -> None:
    world.sites[event.site].survey_problem = event.reason
    world.needs_placement = True


def on_transferred(world: World, event: Transferred) -> None:
    site = world.sites[event.site]
    site.record.bytes_per_s = rate_after(site.record.bytes_per_s, event.size, event.seconds)
    world.save_site(site)


def on_drain(world: World, event: DrainAsked) -> None:
    site = world.sites[event.site]
    site.record.drained = True
    world.save_site(site)


def on_resume(world: World, event: ResumeAsked) -> None:
    site = world.sites[event.site]
    site.record.drained = site.record.abandoned = False
    site.penalties.lift_all()
    world.save_site(site)


def on_abandon(world: World, event: AbandonAsked) -> None:
    """Give up a site's jobs. Only here does a job leave without a recall, at the risk of whoever asked."""
    site = world.sites[event.site]
    site.record.abandoned = True
    world.save_site(site)
    for allocation in site.allocations.values():
        for slot, job in list(site.jobs[allocation.token].items()):
            allocation.unwanted.add(slot)  # The task is cancelled if the site comes back.
            attempt, wish = job.attempt, job.wish
            job.wish, job.suspended_by_owner = None, False
            attempt.ending, attempt.ended_at = Ending(Cause.LOST, f"{site.name} was abandoned"), world.now
            if wish:
                apply_ending(world, job, wish.state, wish.ending)
            elif attempt.started_at is None:
                apply_ending(world, job, State.WAITING, attempt.ending)
            else:
                reason = (
                    f"it had started when {site.name} was abandoned; `broker retry {job.id}` runs it again"
                )
                apply_ending(world, job, State.FAILED, Ending(Cause.LOST, reason))
        drop_pilots_and_rivals(world, allocation)
        allocation.stage = Stage.ABANDONED
        world.save_allocation(allocation)


def expire(world: World, site: Site) -> None:
    """Lift the penalties that have run their time, and have offers follow an approaching maintenance."""
    penalties = site.penalties
    if penalties.pause or penalties.limits or penalties.avoided:
        penalties.expire(world.now, site.settings.poll, site.settings.max_queued + site.load.running)
    if site.maintenance:
        site.mark_changed()
