"""Notice tasks that a scheduler lists as running although no runner is at work in them.

A Slurm controller that is restarted can forget that it never launched a task, or that a task has ended.
Such a task holds its CPUs until its node next registers, and the jobs behind it stay queued.
"""

from collections.abc import Iterable

from broker.engine.state.polling import PollObservation
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.actions import Cancel
from broker.model.evidence import Place
from broker.model.native import NativeJob, Phase
from broker.model.records import Allocation, Role, Stage

LAUNCH_GRACES = 5  # A prologue may take minutes, so a runner gets this many times `grace` for its claim.
NEVER_LAUNCHED = "it is listed as running, but nothing runs in it"


def was_never_launched(site: Site, observed: PollObservation, native: NativeJob, failures: int) -> bool:
    """Judge a task whose ticket is unclaimed. Each earlier failure doubles the time, for slow prologues."""
    if native.phase is not Phase.RUNNING:
        observed.running_since = None
        return False
    if observed.running_since is None:
        observed.running_since = site.polling.sent_at
    patience = site.settings.grace * LAUNCH_GRACES * (1 << failures)
    return site.polling.sent_at > observed.running_since + patience


def remember(world: World, site: Site, allocation: Allocation) -> None:
    """Keep the record of an allocation that has been swept, until a later listing lacks its tasks."""
    if site.record.has_queue and allocation.stage is Stage.ANSWERED and allocation.role is not Role.BUNDLE:
        allocation.swept_at = world.now
        site.swept[allocation.token] = world.changes.allocations[allocation.token] = allocation


def awaits_listing(world: World, site: Site) -> bool:
    oldest = next(iter(site.swept.values()), None)
    return oldest is not None and _is_overdue(site, oldest, world.now)


def review(world: World, site: Site, listed: Iterable[NativeJob]) -> None:
    """Cancel the tasks that outlast their allocation, and forget the allocations that have none."""
    due = {token for token, each in site.swept.items() if _is_overdue(site, each, site.polling.sent_at)}
    outlasting = [task for task in listed if task.name in due and task.phase is not Phase.ENDED]
    # A pilot that was retired by mistake takes no more jobs, but finishes those that it has.
    busy = busy_pilots(site) if outlasting else set()
    if stale := {Place(task.name, task.task) for task in outlasting if (task.name, task.id) not in busy}:
        world.actions.append(Cancel(site.name, tuple(sorted(stale)), ()))
    forget(world, site, sorted(due - {task.name for task in outlasting}))


def busy_pilots(site: Site) -> set[tuple[str, str | None]]:
    """Return the token and the native id of each pilot that is running a job."""
    attempts = (job.attempt for jobs in site.jobs.values() for job in jobs.values())
    return {(each.pilot, each.native_id) for each in attempts if each.pilot and not each.ending}


def forget(world: World, site: Site, tokens: Iterable[str]) -> None:
    for token in tokens:
        del site.swept[token]
        world.changes.allocations[token] = None


def _is_overdue(site: Site, allocation: Allocation, now: float) -> bool:
    return now > (allocation.swept_at or 0) + site.settings.grace
