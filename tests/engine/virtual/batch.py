"""A virtual batch system. It gives out the lowest free id, so ids are reused all the time."""

from itertools import count, islice

from broker.model.native import Accepted, Advice, Doubtful, Limit, NativeJob, Phase, Refused
from broker.model.states import Cause
from tests.engine.virtual import runner
from tests.engine.virtual.site import Task

FORGOTTEN_RUN_S = 10  # This is longer than `grace`, so only the heartbeat shows that the job lives.
REGISTRATION_S = 60  # After this, a node registers and the scheduler drops its stale tasks.
NEVER_STARTS = {"phase": Phase.STUCK, "cause": Cause.REFUSED, "reason": "QOSMaxWallDurationPerJobLimit"}
_KILLS = {
    "requeued": None,
    "preempted": Cause.PREEMPTED,
    "node failure": Cause.NODE_FAILURE,
    "cancelled from outside": Cause.CANCELLED,
}


def submit(grid, site, allocation):
    live, ruling = site.live(), site.policy and site.policy(allocation)
    if isinstance(ruling, Refused | Doubtful):
        return ruling
    if site.refusal or len(live) + allocation.tasks > site.limit or grid.happens("overloaded"):
        return site.refusal or Refused(Advice.WAIT, "QOSMaxSubmitJobPerUser", Limit.USER)
    taken = {task.id for task in live}.union(site.foreign_jobs)
    ids = tuple(islice((id for id in map(str, count()) if id not in taken), allocation.tasks))
    if any(task.id in ids for task in site.tasks):
        grid.count("reused native id")
    if any(task.place.token == allocation.token for task in site.tasks):
        grid.count("spare allocation")
    site.tasks += [
        Task(id, allocation.place(slot), allocation.layout.cpus, shown=ruling or {})
        for slot, id in enumerate(ids, 1)
    ]
    return Doubtful("socket timed out") if grid.happens("submit times out") else Accepted(ids)


def listing(grid, site):
    if grid.happens("empty listing"):
        return ()
    return (*(task.as_listed() for task in site.live() if not task.is_forgotten), *site.foreign_jobs.values())


def history(grid, site, ids):
    if grid.happens("no accounting"):
        return ()
    return tuple(task.as_listed() for task in site.tasks if task.phase is Phase.ENDED and task.id in ids)


def cancel(grid, site, ids):
    assert site.foreign_jobs.keys().isdisjoint(ids), "another's job was cancelled"
    for task in site.live():
        if task.id in ids:
            runner.kill(grid, site, task, "the daemon", gently=True)
            end(grid, site, task, Cause.CANCELLED)


def end(grid, site, task, cause):
    task.phase, task.cause = Phase.ENDED, cause
    if grid.happens("foreign job takes our old id"):
        site.foreign_jobs[task.id] = NativeJob(id=task.id, name="anothers", phase=Phase.RUNNING)


def schedule(grid, site):
    for task in site.live():
        if task.phase is Phase.PENDING:
            _try_to_start(grid, site, task)
        elif task.is_stale and grid.now > task.waits_until + REGISTRATION_S:
            end(grid, site, task, None)
        elif task.phase is Phase.RUNNING and not task.is_stale:
            _interfere(grid, site, task)
        if task.phase is Phase.RUNNING and not task.is_stale and (cause := runner.tick(grid, site, task)):
            if cause is Cause.EXITED and not task.is_forgotten and grid.happens("end is forgotten", task):
                task.is_stale = True
            else:
                end(grid, site, task, cause)


def _try_to_start(grid, site, task):
    if task.shown and not grid.happens("limit is raised", task):
        return
    task.shown = {}
    if grid.happens("dropped while queued", task):
        end(grid, site, task, None)
    elif grid.happens("cancelled while queued", task):
        end(grid, site, task, Cause.CANCELLED)
        grid.on_outside_cancel(task)
    elif grid.happens("can never start", task):
        task.shown = NEVER_STARTS
        grid.on_never_starts(site, task)
    elif grid.happens("stuck in an error state", task):
        task.phase = Phase.STUCK
    elif task.cpus <= site.free_cpus():
        avoided = site.allocations[task.place.token].avoid_hosts
        task.phase, task.host = Phase.RUNNING, next(host for host in site.hosts if host not in avoided)
        task.is_stale = grid.happens("never launched", task)
        runner.start(grid, task)


def _interfere(grid, site, task):
    if task.is_forgotten:
        return
    if task.running and grid.happens("running job is forgotten", task):
        task.is_forgotten = True
        for run in task.running:
            run.ends_at += FORGOTTEN_RUN_S
        return
    for fault, cause in _KILLS.items():
        if grid.happens(fault, task):
            gently = cause is not Cause.NODE_FAILURE and grid.random.random() < 0.5
            runner.kill(grid, site, task, fault, gently)
            if cause is Cause.CANCELLED and not task.has_claimed:
                grid.on_outside_cancel(task)
            if cause:
                end(grid, site, task, cause)
            else:
                task.phase = Phase.PENDING
            return
