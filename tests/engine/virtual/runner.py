"""A model of what runner.sh, attempt.sh, pilot.sh and watcher.sh do on a node, one tick at a time."""

from broker.model.evidence import ExitRecord, Stop
from broker.model.states import Cause
from tests.engine.virtual.site import HELD, READY, Claim, Run

RACE_PATIENCE_S = 20


def start(grid, task):
    task.nonce = grid.random.getrandbits(32)
    task.has_claimed, task.waits_until = False, grid.now + RACE_PATIENCE_S


def tick(grid, site, task):
    """Advance a running task. If it has ended, return the cause."""
    for run in list(task.running):
        if cause := _watch(grid, site, task, run):
            return cause
    own = site.spool.get(task.place)
    if not task.has_claimed:
        return _begin(grid, site, task, own)
    if own and not own.job and not own.over:
        return _pilot(grid, site, task, own)
    return None if task.running else Cause.EXITED


def _begin(grid, site, task, own):
    if grid.happens("slow start", task):
        return None
    if not own or grid.happens("node misses the ticket", task):
        return Cause.EXITED
    if own.ticket == HELD and grid.now < task.waits_until:
        if not own.waiting:
            own.waiting = True
            hint(grid, site, own)
        return None
    own.waiting = False
    task.has_claimed = _take(grid, site, task, own)
    return None if task.has_claimed else Cause.EXITED


def _pilot(grid, site, task, own):
    pilot = site.allocations[task.place.token]
    own.beats += 1
    for place, directory in site.spool.items():
        if len(task.running) >= pilot.workers:
            break
        on_offer = place.token in site.offered and site.allocations[place.token].shape == pilot.shape
        if on_offer and directory.ticket == READY:
            _take(grid, site, task, directory)
    if task.running or own.beats == 1:
        task.waits_until = grid.now + grid.linger_s
    elif grid.now > task.waits_until:
        own.over = True
        hint(grid, site, own)
        return Cause.EXITED
    return None


def rename(grid, directory, name):
    """Try to rename the ticket, and return whether `mv` reports success."""
    if directory.ticket != READY:
        return False
    _may_lag(grid, directory)
    directory.ticket, directory.claimed_at = name, grid.now
    return not grid.happens("rename reported as failed", directory)


def claim(grid, task, directory):
    name = Claim(task.place.token, task.nonce, task.id)
    return rename(grid, directory, name) or directory.ticket == name


def _take(grid, site, task, directory):
    if not claim(grid, task, directory):
        return False
    directory.host = task.host
    if directory.job:
        directory.run = Run(directory, grid.now + site.run_s)
        task.running.append(directory.run)
        grid.on_start(site, directory.run)
    hint(grid, site, directory)
    return True


def _watch(grid, site, task, run):
    directory = run.directory
    directory.beats += 1
    run.is_suspended = directory.has_suspend_marker and not directory.has_cancel_marker
    if directory.has_cancel_marker and not run.ignores_cancel:
        if directory.place == task.place and grid.happens("job ignores its cancel", directory):
            run.ignores_cancel, run.ends_at = True, run.ends_at + 100
        else:
            run.killed_by = "the daemon"
            _record(grid, site, task, run, ExitRecord(143, "SIGTERM", Stop.CANCEL))
    elif not run.is_suspended and grid.now >= run.ends_at:
        outcome = site.outcome(directory.job, task.host) if site.outcome else 0
        outcome = _limit_reached(grid, site, directory) or outcome
        if isinstance(outcome, Cause):
            kill(grid, site, task, outcome, gently=False)
            return outcome
        run.code = 1 if grid.happens("job fails", directory) else outcome
        record = ExitRecord(run.code, unfinished=directory.is_leg, walltime_s=site.run_s)
        _record(grid, site, task, run, record)
    return None


def _limit_reached(grid, site, directory):
    layout = site.allocations[directory.place.token].layout
    memory, seconds = site.demand(directory.job) if site.demand else (0, 0)
    if layout.memory_per_node and memory > layout.memory_per_node:
        return Cause.MEMORY
    if layout.walltime_s and seconds > layout.walltime_s:
        return Cause.TIME_LIMIT
    if grid.happens("job reaches a limit", directory):
        return grid.random.choice([Cause.MEMORY, Cause.TIME_LIMIT])
    return None


def kill(grid, site, task, killer, gently):
    """Kill a task's jobs. A gentle kill is a TERM, which leaves the runner time to write its records."""
    for run in list(task.running):
        run.killed_by = killer
        record = ExitRecord(143, "SIGTERM", Stop.SIGNAL, unfinished=run.directory.is_leg)
        _record(grid, site, task, run, record if gently else None)


def _record(grid, site, task, run, record):
    task.running.remove(run)
    run.ended_at = grid.now
    grid.on_end(site, run)
    if record:
        _may_lag(grid, run.directory)
        run.directory.record = record
        if grid.happens("outputs lag behind the record", run.directory):
            run.directory.outputs_at = grid.now + grid.longest_lag_s
        run.directory.has_end_hint = hint(grid, site, run.directory)


def _may_lag(grid, directory):
    """Perhaps hide the next write from the login node for a while, which is always less than `grace`."""
    if grid.now > directory.stale_until and grid.happens("lagging file system", directory):
        directory.stale = directory.report()
        directory.stale_until = grid.now + grid.random.uniform(0, grid.longest_lag_s)


def hint(grid, site, directory):
    """Leave a hint in the inbox, and return whether it arrived."""
    if grid.happens("lost hint"):
        return False
    site.hints[directory.place] = None
    return True
