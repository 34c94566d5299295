"""A virtual batch system. It gives out the lowest free id, so ids are reused all the time."""

from itertools import count, islice

from broker.model.native import Accepted, Advice, Doubtful, Limit, NativeJob, Phase, Refused
from broker.model.states import Cause
from tests.engine.virtual import runner
from tests.engine.virtual.site import Task

FORGOTTEN_RUN_S = 10  # longer than `grace`, so that only its heartbeat speaks for it
NEVER_STARTS = {"phase": Phase.STUCK, "cause": Cause.REFUSED, "reason": "QOSMaxWallDurationPerJobLimit"}
_KILLS = {
    "requeued": None,
    "preempted": Cause.PREEMPTED,
    "node failure": Cause.NODE_FAILURE,
    "cancelled from outside": Cause.CANCELLED,
}


def submit(universe, site, allocation):
    live, ruling = site.live(), site.policy and site.policy(allocation)
    if isinstance(ruling, Refused | Doubtful):
        return ruling
    if site.refusal or len(live) + allocation.tasks > site.limit or universe.happens("overloaded"):
        return site.refusal or Refused(Advice.WAIT, "QOSMaxSubmitJobPerUser", Limit.USER)
    taken = {task.id for task in live}.union(site.strangers)
    ids = tuple(islice((id for id in map(str, count()) if id not in taken), allocation.tasks))
    if any(task.id in ids for task in site.tasks):
        universe.count("reused native id")
    if any(task.place.token == allocation.token for task in site.tasks):
        universe.count("spare allocation")
    site.tasks += [
        Task(id, allocation.place(slot), allocation.layout.cpus, shown=ruling or {})
        for slot, id in enumerate(ids, 1)
    ]
    return Doubtful("socket timed out") if universe.happens("submit times out") else Accepted(ids)


def listing(site):
    return (*(task.as_listed() for task in site.live() if not task.is_forgotten), *site.strangers.values())


def history(universe, site):
    if universe.happens("no accounting"):
        return ()
    return tuple(task.as_listed() for task in site.tasks if task.phase is Phase.ENDED)


def cancel(universe, site, ids):
    assert site.strangers.keys().isdisjoint(ids), "another's job was cancelled"
    for task in site.live():
        if task.id in ids:
            runner.kill(universe, site, task, "the daemon", gently=True)
            end(universe, site, task, Cause.CANCELLED)


def end(universe, site, task, cause):
    task.phase, task.cause = Phase.ENDED, cause
    if universe.happens("stranger takes our old id"):
        site.strangers[task.id] = NativeJob(id=task.id, name="anothers", phase=Phase.RUNNING)


def schedule(universe, site):
    for task in site.live():
        if task.phase is Phase.PENDING:
            _try_to_start(universe, site, task)
        elif task.phase is Phase.RUNNING:
            _interfere(universe, site, task)
        if task.phase is Phase.RUNNING and (cause := runner.go_on(universe, site, task)):
            end(universe, site, task, cause)


def _try_to_start(universe, site, task):
    if task.shown and not universe.happens("limit is raised", task):
        return
    task.shown = {}
    if universe.happens("dropped while queued", task):
        end(universe, site, task, None)
    elif universe.happens("cancelled while queued", task):
        end(universe, site, task, Cause.CANCELLED)
        universe.on_outside_cancel(task)
    elif universe.happens("can never start", task):
        task.shown = NEVER_STARTS
        universe.on_bar(site, task)
    elif universe.happens("stuck in an error state", task):
        task.phase = Phase.STUCK
    elif task.cpus <= site.free_cpus():
        shunned = site.allocations[task.place.token].avoid_hosts
        task.phase, task.host = Phase.RUNNING, next(host for host in site.hosts if host not in shunned)
        runner.start(universe, task)


def _interfere(universe, site, task):
    if task.is_forgotten:
        return
    if task.running and universe.happens("running job is forgotten", task):
        task.is_forgotten = True
        for run in task.running:
            run.ends_at += FORGOTTEN_RUN_S
        return
    for mishap, cause in _KILLS.items():
        if universe.happens(mishap, task):
            gently = cause is not Cause.NODE_FAILURE and universe.random.random() < 0.5
            runner.kill(universe, site, task, mishap, gently)
            if cause is Cause.CANCELLED and not task.has_claimed:
                universe.on_outside_cancel(task)
            if cause:
                end(universe, site, task, cause)
            else:
                task.phase = Phase.PENDING
            return
