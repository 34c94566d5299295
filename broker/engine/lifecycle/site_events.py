"""Sites come, go, answer and fall silent. None of that changes a job, unless a person gives the site up."""

from broker.engine.lifecycle.recall import disband, settle
from broker.engine.state.site import Site
from broker.engine.state.site_changes import SiteChangeTracker
from broker.engine.state.world import World
from broker.model.errors import InvalidError, WrongStateError
from broker.model.events import (
    AbandonAsked,
    Configured,
    DrainAsked,
    HealthChanged,
    ResumeAsked,
    Surveyed,
    SurveyFailed,
)
from broker.model.records import Ending, SiteRecord, Stage
from broker.model.sites import title_of
from broker.model.states import Cause, Health, State


def on_configured(world: World, event: Configured) -> None:
    wanted = {settings.name: settings for settings in event.sites}
    dropped = [site for site in world.sites.values() if site.name not in wanted]
    for site in dropped:
        if site.configured and (count := site.states.total()):
            raise WrongStateError(
                f"{site.name} still has {count} of your jobs; `broker site drain {site.name}` and wait, "
                f"or give them up with `broker site abandon {site.name}`"
            )
    for site in world.sites.values():
        if site.name in wanted and site.states.total() and wanted[site.name].spool != site.record.spool:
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
        site.narrow_queues.clear()
        world.save_site(site)
    _introduce_siblings(world)
    world.ledger.open(event.scheduling.half_life)
    world.board = SiteChangeTracker()
    for line in world.lines.values():
        line.start_afresh(event.scheduling.ageing)


def _introduce_siblings(world: World) -> None:
    logins: dict[str, list[Site]] = {}
    for site in world.sites.values():
        logins.setdefault(site.settings.title, []).append(site)
    for site in world.sites.values():
        site.siblings = [each for each in logins[site.settings.title] if each is not site]
        site.stir()


def _add(world: World, name: str) -> Site:
    """A new login at a site that is closed is closed too."""
    whole = world.sites.get(title_of(name))
    drained, abandoned = (whole.record.drained, whole.record.abandoned) if whole else (False, False)
    return world.add_site(SiteRecord(name=name, drained=drained, abandoned=abandoned))


def _drop(world: World, site: Site) -> None:
    if site.states.total():
        site.reason = f"it is no longer in the config; put it back, or `broker site abandon {site.name}`"
        return
    for allocation in list(site.allocations.values()):
        disband(world, allocation)
        world.close(allocation)
    del world.sites[site.name]
    world.changes.sites[site.name] = None


def on_health_changed(world: World, event: HealthChanged) -> None:
    site = world.sites[event.site]
    site.health, site.reason = event.health, event.reason
    world.stirred = True
    if event.health is Health.UP:
        for agenda in (
            site.submits,
            site.recalls,
            site.choices,
            site.marks,
            site.pickups,
            site.cancels,
            site.sweeps,
        ):
            agenda.hasten()


def on_surveyed(world: World, event: Surveyed) -> None:
    site = world.sites[event.site]
    record = site.record
    record.scheduler, record.has_queue = event.scheduler, event.has_queue
    record.inventory, record.surveyed_at = event.inventory, world.now
    site.survey_problem = None
    site.note_inventory()
    world.save_site(site)
    for line in world.lines.values():
        line.fits.pop(site.name, None)


def on_survey_failed(world: World, event: SurveyFailed) -> None:
    world.sites[event.site].survey_problem = event.reason
    world.stirred = True


def on_drain(world: World, event: DrainAsked) -> None:
    site = world.sites[event.site]
    site.record.drained = True
    world.save_site(site)


def on_resume(world: World, event: ResumeAsked) -> None:
    site = world.sites[event.site]
    site.record.drained = site.record.abandoned = False
    site.pause = None
    site.ceilings.clear()
    site.streaks.clear()
    site.strikes.clear()
    site.avoided.clear()
    world.save_site(site)


def on_abandon(world: World, event: AbandonAsked) -> None:
    """The one place where a job moves on without its claim: a person has taken the risk."""
    site = world.sites[event.site]
    site.record.abandoned = True
    world.save_site(site)
    for allocation in site.allocations.values():
        for slot, job in list(site.members[allocation.token].items()):
            allocation.unwanted.add(slot)  # in case the site comes back
            attempt, wish = job.attempt, job.wish
            job.wish, job.suspended_by_owner = None, False
            attempt.ending, attempt.ended_at = Ending(Cause.LOST, f"{site.name} was abandoned"), world.now
            if wish:
                settle(world, job, wish.state, wish.ending)
            elif attempt.started_at is None:
                settle(world, job, State.WAITING, attempt.ending)
            else:
                reason = (
                    f"it had started when {site.name} was abandoned; `broker retry {job.id}` runs it again"
                )
                settle(world, job, State.FAILED, Ending(Cause.LOST, reason))
        disband(world, allocation)
        allocation.stage = Stage.ABANDONED
        world.save_allocation(allocation)


def expire(world: World, site: Site) -> None:
    """Lift what has run its time, and let the board follow the approach of a maintenance."""
    if not (site.pause or site.ceilings or site.avoided or site.maintenance):
        return
    site.has_news = True
    if site.pause and site.pause.until <= world.now:
        site.pause = None
    for key, ceiling in [each for each in site.ceilings.items() if each[1].until <= world.now]:
        ceiling.jobs, ceiling.until = 2 * ceiling.jobs + 1, world.now + site.settings.poll
        if ceiling.jobs > site.settings.max_queued + site.running:
            del site.ceilings[key]
    for host in [host for host, pause in site.avoided.items() if pause.until <= world.now]:
        del site.avoided[host]
