"""Follow each pilot from its start to its end. A pilot is a native task that runs packed jobs."""

from collections.abc import Iterable, Sequence

from broker.engine.lifecycle import refusals, stale_tasks
from broker.engine.state.penalties import WHOLE_SITE
from broker.engine.state.site import Site
from broker.engine.state.usage import idle_usage
from broker.engine.state.world import World
from broker.model.evidence import AttemptStatus
from broker.model.native import NativeJob, Phase
from broker.model.records import Allocation, Pilot, Stage


def apply_sighting(world: World, site: Site, allocation: Allocation, sighting: AttemptStatus) -> None:
    pilot = allocation.pilots[sighting.place.slot]
    if sighting.over:
        retire(world, allocation, [sighting.place.slot], cancel=bool(allocation.doubts))
    elif sighting.claimed_by is not None and pilot.started_at is None:
        site.load.count_pilots(allocation, -1)
        pilot.started_at, pilot.native_id = world.now, sighting.claimed_by
        site.load.count_pilots(allocation, 1)
        site.polling.observations.pop(sighting.place, None)  # Its claim shows that it was not missing.
        world.save_allocation(allocation)
        world.needs_placement = True
        if shape_queue := world.shape_queues.get(allocation.shape):
            shape_queue.dropped_pilots.pop((site.name, allocation.queue), None)


def apply_poll(
    world: World, site: Site, allocation: Allocation, sighting: AttemptStatus, listed: Sequence[NativeJob]
) -> None:
    """Retire a pilot that has gone. A mistake here loses no job, because each attempt is judged by itself."""
    place = sighting.place
    pilot, observed = allocation.pilots[place.slot], site.polling.observations[place]
    its_own = [each for each in listed if pilot.started_at is None or each.id == pilot.native_id]
    if pilot.started_at is None and (said := refusals.never_starts_reason(world, site, its_own)):
        refusals.note_never_starts(world, site, allocation, said)
        retire(world, allocation, [place.slot], cancel=True)
        return
    if alive := next((each for each in its_own if each.phase not in (Phase.ENDED, Phase.STUCK)), None):
        observed.scheduler_reason, observed.missing_since = alive.reason, None
        if sighting.claimed_by is None:
            _check_launch(world, site, allocation, place.slot, alive)
        return
    if pilot.started_at is not None and any(each.phase is Phase.STUCK for each in listed):
        # It is retired later. The cancel of a retired pilot would spare it, since its ticket is claimed.
        allocation.unwanted.add(place.slot)
        world.save_allocation(allocation)
        return
    missing_since = observed.note_unlisted(sighting.heartbeat, world.now)
    if its_own or world.now > missing_since + site.settings.grace:
        if pilot.started_at is None:
            _note_drop(world, site, allocation, its_own[0].reason if its_own else "no longer listed")
        retire(world, allocation, [place.slot], cancel=pilot.started_at is None)


def _check_launch(world: World, site: Site, allocation: Allocation, slot: int, native: NativeJob) -> None:
    shape_queue = world.shape_queues.get(allocation.shape)
    drops = len(shape_queue.dropped_pilots.get((site.name, allocation.queue), ())) if shape_queue else 0
    observed = site.polling.observations[allocation.place(slot)]
    if not stale_tasks.was_never_launched(site, observed, native, drops):
        return
    if allocation.pilots[slot].started_at is None:
        _note_drop(world, site, allocation, stale_tasks.NEVER_LAUNCHED)
        retire(world, allocation, [slot], cancel=True)
    elif (allocation.token, native.id) not in stale_tasks.busy_pilots(site):
        # Its directory is gone, and the cancel of a retired pilot would spare it on the scheduler's word.
        allocation.unwanted.add(slot)
        world.save_allocation(allocation)


def _note_drop(world: World, site: Site, allocation: Allocation, said: str) -> None:
    reason = f"allocations for packed jobs end without starting ({said})"
    site.penalties.add_strike(WHOLE_SITE, reason, world.now)
    if shape_queue := world.shape_queues.get(allocation.shape):
        dropped = shape_queue.dropped_pilots.setdefault((site.name, allocation.queue), set())
        dropped.add(allocation.token)
        if len(dropped) >= refusals.MAX_DROPS:
            refusals.rule_out(world, allocation, allocation.queue, reason)


def retire(world: World, allocation: Allocation, slots: Iterable[int], *, cancel: bool) -> None:
    site = world.sites[allocation.site]
    site.load.count_pilots(allocation, -1)
    for slot in list(slots):
        world.usage.note_pilot_end(site, allocation, allocation.pilots.pop(slot), world.now)
        site.polling.observations.pop(allocation.place(slot), None)
        if cancel:
            allocation.unwanted.add(slot)
    site.load.count_pilots(allocation, 1)
    world.save_allocation(allocation)
    world.needs_placement = True


def reinstate(world: World, site: Site, sighting: AttemptStatus) -> None:
    """Count a retired pilot again, because it started before it could be cancelled."""
    allocation = site.allocations.get(sighting.place.token)
    if allocation and sighting.place.slot in allocation.unwanted:
        # Only this stage is polled, so it is set even at an abandoned site.
        allocation.stage = Stage.ANSWERED
        site.load.count_pilots(allocation, -1)
        allocation.pilots[sighting.place.slot] = Pilot(sighting.claimed_by, world.now)
        site.load.count_pilots(allocation, 1)
        world.needs_placement = True


def book_idle_time(world: World) -> None:
    """Book what a pool's pilots held beyond the time of its jobs, once the pool and its jobs have gone."""
    for shape, name in list(world.usage.unused_s):
        allocations = (each for each in world.pack_allocations.get(shape, {}).values() if each.site == name)
        if not any(each.pilots or world.sites[name].jobs[each.token] for each in allocations):
            seconds = world.usage.unused_s.pop((shape, name))
            if seconds > 0 and (site := world.sites.get(name)):
                usage = idle_usage(site, shape, seconds, world.now)
                world.usage.book(usage, world.now, world.scheduling.half_life)
                world.changes.usage.append(usage)
