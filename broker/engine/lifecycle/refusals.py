"""What follows when a queue refuses a job, or accepts one that it can never start."""

from broker.engine.state.site import LimitKey, Pause, QueueLimit, Site, Streak, limit_keys
from broker.engine.state.world import World
from broker.model.native import Limit, NativeJob, Phase, Refused
from broker.model.records import Allocation, Role

MEMORY_S = 600
# Refusals of one job while the account is empty, after which the limit counts as a bar. Only a limit on
# the user alone is quickly shown to be one: the others may be full of other people's jobs.
PATIENCE = {Limit.USER: 3, Limit.GROUP: 60, Limit.UNKNOWN: 60}
# Slurm renews a pending reason only when it next schedules, which it does at least once a minute.
IDLE_PATIENCE_S = 300


def rule_out(world: World, allocation: Allocation, queue: str | None, reason: str) -> None:
    """Keep its shape from a queue, or from the whole site. A job that is left with nowhere to go fails."""
    if line := world.lines.get(allocation.shape):
        until = world.now + _memory_s(world)
        line.refusals[allocation.site, queue] = Pause(until, reason)
        line.fits.pop(allocation.site, None)
        # Earlier refusals must outlast this one, or a job could go round its queues for ever.
        for refusal in line.refusals.values():
            refusal.until = until


def _memory_s(world: World) -> float:
    return MEMORY_S + 2 * max(site.settings.poll for site in world.sites.values())


def forget_old(world: World) -> None:
    for line in world.lines.values():
        for name, queue in [key for key, refusal in line.refusals.items() if refusal.until <= world.now]:
            del line.refusals[name, queue]
            line.fits.pop(name, None)
    for site in world.sites.values():
        for key in [key for key, streak in site.streaks.items() if streak.until <= world.now]:
            del site.streaks[key]


def note_acceptance(site: Site, allocation: Allocation) -> None:
    if allocation.role is not Role.BUNDLE:
        for key in limit_keys(allocation.queue, allocation.shape):
            site.streaks.pop(key, None)


def note_limit(world: World, site: Site, allocation: Allocation, refusal: Refused) -> None:
    """Send less to that queue for a while. Rule it out if the limit leaves no room for even one job."""
    key = _key_of(allocation, refusal.limit)
    if refusal.limit and allocation.tasks == 1:
        streak = site.streaks.setdefault(key, Streak())
        streak.until, streak.awaits_listing = world.now + _memory_s(world), True
        if streak.refusals >= PATIENCE[refusal.limit]:
            reason = f"it keeps refusing the job, though you have no other there: {refusal.reason}"
            rule_out(world, allocation, allocation.queue, reason)
            site.ceilings.pop(key, None)
            return
    # The limit lies between what the scheduler holds and what we asked for. Try the middle next.
    jobs = _held_in(site, allocation.queue) + allocation.tasks // 2
    reason = f"it takes no more for now: {refusal.reason}"
    site.ceilings[key] = QueueLimit(jobs, world.now + site.settings.poll, reason)


def _key_of(allocation: Allocation, limit: Limit | None) -> LimitKey:
    """A refusal holds up only the jobs that it can apply to."""
    everyone, same_account, same_shape = limit_keys(allocation.queue, allocation.shape)
    if limit is None:
        return everyone
    return same_shape if limit is Limit.UNKNOWN else same_account


def _held_in(site: Site, queue: str) -> int:
    there = [
        each for each in site.allocations.values() if each.queue == queue and each.role is not Role.BUNDLE
    ]
    pilots = sum(bool(pilot.native_id) for each in there for pilot in each.pilots.values())
    return pilots + sum(
        bool(job.attempt.native_id) for each in there for job in site.members[each.token].values()
    )


def note_listing(world: World, site: Site, listed: tuple[NativeJob, ...]) -> None:
    """The listing has all of the account's jobs, so it tells whether a limit on them can be full."""
    site.listed_at = site.polled_at
    if any(native.phase is not Phase.ENDED for native in listed):
        site.streaks.clear()
    for streak in site.streaks.values():
        streak.refusals += streak.awaits_listing
        streak.awaits_listing = False
    is_at_work = any(
        native.phase in (Phase.RUNNING, Phase.SUSPENDED) or native.is_booting for native in listed
    )
    if is_at_work or not any(native.limit is Limit.USER for native in listed):
        site.idle_since = None
    elif site.idle_since is None:
        site.idle_since = world.now


def bar_among(world: World, site: Site, natives: list[NativeJob]) -> str | None:
    """The scheduler's reason, if these entries of one task that has not started show that it never will."""
    is_idle = site.idle_since is not None and world.now - site.idle_since >= IDLE_PATIENCE_S
    for native in natives:
        if native.can_never_start:
            return native.reason
        if native.limit is Limit.USER and is_idle:
            return f"{native.reason}, though you run nothing there"
    return None


def note_bar(world: World, site: Site, allocation: Allocation, said: str) -> None:
    if allocation.workers > 1:
        site.narrow_queues.add(allocation.queue)  # a pilot of one worker may be within the limit
        return
    reason = f"its queue {allocation.queue} can never start the job: {said}"
    if allocation.role is Role.PILOT:
        reason += "; packing asks for more time than one job, so lower the site's `pack_time` or omit --pack"
    rule_out(world, allocation, allocation.queue, reason)
