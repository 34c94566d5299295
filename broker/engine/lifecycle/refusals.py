"""Handle a queue that refuses a job, or that accepts a job which it can never start."""

from broker.engine.state.penalties import LimitKey, Pause, QueueLimit, RefusalStreak, limit_keys
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.native import Limit, NativeJob, Phase, Refused
from broker.model.records import Allocation, Role

MAX_DROPS = 5  # A queue is ruled out once this many allocations have ended there without starting.
REMEMBER_S = 600
# A queue is ruled out once a limit has refused one job this often while the account had no other.
# A limit that is not on the user alone gets more tries, because other people's jobs may fill it.
MAX_REFUSALS = {Limit.USER: 3, Limit.GROUP: 60, Limit.UNKNOWN: 60}
# Slurm renews a pending reason only when it next schedules, which it does at least once a minute.
IDLE_PATIENCE_S = 300


def rule_out(world: World, allocation: Allocation, queue: str | None, reason: str) -> None:
    """Keep the allocation's shape from a queue, or from the whole site. A job with no queue left fails."""
    if shape_queue := world.shape_queues.get(allocation.shape):
        until = world.now + _remember_s(world)
        shape_queue.refusals[allocation.site, queue] = Pause(until, reason)
        shape_queue.fits.pop(allocation.site, None)
        world.line.refused[shape_queue] = None
        # Earlier refusals must outlast this one, or a job could go round its queues for ever.
        for refusal in shape_queue.refusals.values():
            refusal.until = until


def _remember_s(world: World) -> float:
    return REMEMBER_S + 2 * max(site.settings.poll for site in world.sites.values())


def forget_old(world: World) -> None:
    for shape_queue in list(world.line.refused):
        expired = [key for key, refusal in shape_queue.refusals.items() if refusal.until <= world.now]
        for name, queue in expired:
            del shape_queue.refusals[name, queue]
            shape_queue.fits.pop(name, None)
        if not shape_queue.refusals:
            del world.line.refused[shape_queue]
            shape_queue.cached_offers.reach = None
            world.line.note_change(shape_queue)
    for site in (each for each in world.sites.values() if each.penalties.streaks):
        for key in [key for key, streak in site.penalties.streaks.items() if streak.until <= world.now]:
            del site.penalties.streaks[key]


def note_acceptance(site: Site, allocation: Allocation) -> None:
    if allocation.role is not Role.BUNDLE:
        for key in limit_keys(site.settings, allocation.queue, allocation.shape):
            site.penalties.streaks.pop(key, None)


def note_limit(world: World, site: Site, allocation: Allocation, refusal: Refused) -> None:
    """Send less to that queue for a while. Rule it out if the limit leaves no room for even one job."""
    key = _key_of(site, allocation, refusal.limit)
    if refusal.limit and allocation.tasks == 1:
        streak = site.penalties.streaks.setdefault(key, RefusalStreak())
        streak.until, streak.awaits_listing = world.now + _remember_s(world), True
        if streak.refusals >= MAX_REFUSALS[refusal.limit]:
            reason = f"it keeps refusing the job, though you have no other there: {refusal.reason}"
            rule_out(world, allocation, allocation.queue, reason)
            site.penalties.limits.pop(key, None)
            return
    # The limit lies between what the scheduler holds and what we asked for. Try the middle next.
    jobs = _held_in(site, allocation.queue) + allocation.tasks // 2
    reason = f"it takes no more for now: {refusal.reason}"
    site.penalties.limits[key] = QueueLimit(jobs, world.now + site.settings.poll, reason)


def _key_of(site: Site, allocation: Allocation, limit: Limit | None) -> LimitKey:
    """A refusal holds up only the jobs that it can apply to."""
    everyone, same_account, same_shape = limit_keys(site.settings, allocation.queue, allocation.shape)
    if limit is None:
        return everyone
    return same_shape if limit is Limit.UNKNOWN else same_account


def _held_in(site: Site, queue: str) -> int:
    there = [
        each for each in site.allocations.values() if each.queue == queue and each.role is not Role.BUNDLE
    ]
    pilots = sum(bool(pilot.native_id) for each in there for pilot in each.pilots.values())
    return pilots + sum(
        bool(job.attempt.native_id) for each in there for job in site.jobs[each.token].values()
    )


def note_listing(world: World, site: Site, listed: tuple[NativeJob, ...]) -> None:
    """The listing has all of the account's jobs, so it tells whether a limit on them can be full."""
    if any(native.phase is not Phase.ENDED for native in listed):
        site.penalties.streaks.clear()
    for streak in site.penalties.streaks.values():
        streak.refusals += streak.awaits_listing
        streak.awaits_listing = False
    is_at_work = any(
        native.phase in (Phase.RUNNING, Phase.SUSPENDED) or native.is_booting for native in listed
    )
    if is_at_work or not any(native.limit is Limit.USER for native in listed):
        site.penalties.idle_since = None
    elif site.penalties.idle_since is None:
        site.penalties.idle_since = world.now


def never_starts_reason(world: World, site: Site, natives: list[NativeJob]) -> str | None:
    """Return the scheduler's reason if these entries show that an unstarted task will never start."""
    idle_since = site.penalties.idle_since
    is_idle = idle_since is not None and world.now - idle_since >= IDLE_PATIENCE_S
    for native in natives:
        if native.can_never_start:
            return native.reason
        if native.limit is Limit.USER and is_idle:
            return f"{native.reason}, though you run nothing there"
    return None


def note_never_starts(world: World, site: Site, allocation: Allocation, said: str) -> None:
    if allocation.workers > 1:
        site.penalties.narrow_queues.add(allocation.queue)  # A pilot of one worker may be within the limit.
        return
    reason = f"its queue {allocation.queue} can never start the job: {said}"
    if allocation.role is Role.PILOT:
        reason += "; packing asks for more time than one job, so lower the site's `pack_time` or omit --pack"
    rule_out(world, allocation, allocation.queue, reason)
