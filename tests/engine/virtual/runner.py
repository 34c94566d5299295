"""What runner.sh, attempt.sh, pilot.sh and watcher.sh do on a node, one tick at a time."""

from broker.model.evidence import ExitRecord, Marker, Stop
from broker.model.states import Cause
from tests.engine.virtual.site import HELD, READY, Claim, Run

RACE_PATIENCE_S = 20


def start(universe, task):
    task.nonce = universe.random.getrandbits(32)
    task.has_claimed, task.patient_until = False, universe.now + RACE_PATIENCE_S


def go_on(universe, site, task):
    """Why the task has ended, if it has."""
    for run in list(task.running):
        if cause := _watch(universe, site, task, run):
            return cause
    own = site.spool.get(task.place)
    if not task.has_claimed:
        return _begin(universe, site, task, own)
    if own and not own.job and not own.over:
        return _pilot(universe, site, task, own)
    return None if task.running else Cause.EXITED


def _begin(universe, site, task, own):
    if universe.happens("slow start", task):
        return None
    if not own or universe.happens("node misses the ticket", task):
        return Cause.EXITED
    if own.ticket == HELD and universe.now < task.patient_until:
        if not own.waiting:
            own.waiting = True
            hint(universe, site, own)
        return None
    task.has_claimed = _take(universe, site, task, own)
    return None if task.has_claimed else Cause.EXITED


def _pilot(universe, site, task, own):
    pilot = site.allocations[task.place.token]
    own.beats += 1
    for place, directory in site.spool.items():
        if len(task.running) >= pilot.workers:
            break
        on_offer = place.token in site.offered and site.allocations[place.token].shape == pilot.shape
        if on_offer and directory.ticket == READY:
            _take(universe, site, task, directory)
    if task.running or own.beats == 1:
        task.patient_until = universe.now + universe.linger_s
    elif universe.now > task.patient_until:
        own.over = True
        hint(universe, site, own)
        return Cause.EXITED
    return None


def rename(universe, directory, name):
    """The status of `mv`."""
    if directory.ticket != READY:
        return False
    _may_lag(universe, directory)
    directory.ticket, directory.claimed_at = name, universe.now
    return not universe.happens("rename reported as failed", directory)


def claim(universe, task, directory):
    name = Claim(task.place.token, task.nonce, task.id)
    return rename(universe, directory, name) or directory.ticket == name


def _take(universe, site, task, directory):
    if not claim(universe, task, directory):
        return False
    directory.host = task.host
    if directory.job:
        directory.run = Run(directory, universe.now + site.run_s)
        task.running.append(directory.run)
        universe.on_start(site, directory.run)
    hint(universe, site, directory)
    return True


def _watch(universe, site, task, run):
    directory = run.directory
    directory.beats += 1
    if directory.marker is Marker.CANCEL and not run.is_deaf:
        if directory.place == task.place and universe.happens("job ignores its cancel", directory):
            run.is_deaf, run.ends_at = True, run.ends_at + 100
        else:
            run.killed_by = "the daemon"
            _record(universe, site, task, run, ExitRecord(143, stop=Stop.CANCEL))
    elif directory.marker is not Marker.SUSPEND and universe.now >= run.ends_at:
        outcome = site.outcome(directory.job, task.host) if site.outcome else 0
        if isinstance(outcome, Cause):
            kill(universe, site, task, outcome, gently=False)
            return outcome
        run.code = 1 if universe.happens("job fails", directory) else outcome
        record = ExitRecord(run.code, unfinished=directory.is_leg, walltime_s=site.run_s)
        _record(universe, site, task, run, record)
    return None


def kill(universe, site, task, killer, gently):
    """TERM leaves the runner time for its records."""
    for run in list(task.running):
        run.killed_by = killer
        record = ExitRecord(143, "SIGTERM", Stop.SIGNAL, unfinished=run.directory.is_leg)
        _record(universe, site, task, run, record if gently else None)


def _record(universe, site, task, run, record):
    task.running.remove(run)
    run.ended_at = universe.now
    universe.on_end(site, run)
    if record:
        _may_lag(universe, run.directory)
        run.directory.record = record
        if universe.happens("outputs lag behind the record", run.directory):
            run.directory.outputs_at = universe.now + universe.longest_lag_s
        hint(universe, site, run.directory)


def _may_lag(universe, directory):
    """The login node does not see the next write for a while, which is always less than `grace`."""
    if universe.now > directory.stale_until and universe.happens("lagging file system", directory):
        directory.stale = directory.sighting()
        directory.stale_until = universe.now + universe.random.uniform(0, universe.longest_lag_s)


def hint(universe, site, directory):
    if not universe.happens("lost hint"):
        site.hints[directory.place] = None
