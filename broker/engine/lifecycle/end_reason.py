"""Combine the runner's exit record and the scheduler's verdict into one reason for an attempt's end."""

from broker.engine.state.site import Site
from broker.model.evidence import ExitRecord, Stop
from broker.model.records import Ending, Job
from broker.model.resources import Layout
from broker.model.states import Cause
from broker.model.units import format_duration, format_size

IMPOSED = {Cause.TIME_LIMIT, Cause.MEMORY, Cause.NODE_FAILURE, Cause.PREEMPTED, Cause.CANCELLED}
_KILLED_CODES = {128 + 9, 128 + 15}  # A scheduler may send KILL or TERM to the job before the runner.


def awaits_verdict(site: Site, job: Job) -> bool:
    """Tell whether only the scheduler can say why the job ended."""
    record = job.attempt.record
    if not record or not site.record.has_queue or (job.wish and job.wish.kills):
        return False
    if record.stop or record.memory_kills:
        return record.stop is Stop.SIGNAL
    layout = site.allocations[job.attempt.place.token].layout
    return _verdict_overrules(site, layout) or record.code in _KILLED_CODES


def _verdict_overrules(site: Site, layout: Layout) -> bool:
    """A scheduler may kill the tasks on other nodes, and so end the script, before the runner hears of it."""
    return site.settings.wait_for_verdict or layout.nodes > 1


def ending_of(site: Site, job: Job, layout: Layout) -> Ending:
    record, verdict = job.attempt.record, job.attempt.verdict
    finished = record is not None and not record.stop and record.code not in _KILLED_CODES
    if job.wish and job.wish.kills and not finished:
        return job.wish.ending
    if verdict and verdict.cause in IMPOSED and (not finished or _verdict_overrules(site, layout)):
        return _imposed(verdict.cause, site, layout, f" ({site.name} says: {verdict.reason})")
    if record:
        return _recorded(record, site, layout)
    said = f"its scheduler says: {verdict.reason}" if verdict else "its scheduler has no word on it"
    return Ending(
        Cause.LOST,
        f"it started at {site.name} and left no exit record ({said}); "
        f"the node may have failed or the disk been full. `broker retry {job.id}` runs it again",
    )


def _recorded(record: ExitRecord, site: Site, layout: Layout) -> Ending:
    match record:
        case ExitRecord(stop=Stop.TIME):
            return _imposed(Cause.TIME_LIMIT, site, layout)
        case ExitRecord(stop=Stop.CANCEL | Stop.SIGNAL):
            return _imposed(Cause.CANCELLED, site, layout)
        case ExitRecord(disk_full=True):
            return Ending(
                Cause.DISK_FULL, f"the disk at {site.name} was full; free space under {site.settings.spool}"
            )
        case ExitRecord(stop=Stop.SOFTWARE):
            return Ending(
                Cause.NOT_STARTED,
                f"{site.name}'s `software` set-up failed ({record.detail}); mend the config",
            )
        case ExitRecord(stop=Stop.SETUP):
            return Ending(Cause.NOT_STARTED, f"it could not start at {site.name}: {record.detail}")
        case ExitRecord(memory_kills=kills) if kills:
            return _imposed(Cause.MEMORY, site, layout)
        case ExitRecord(signal=str(signal)):
            return Ending(Cause.SIGNAL, f"it was killed by {signal}")
    hint = {126: " (the command cannot be executed)", 127: " (a command was not found)"}.get(record.code, "")
    return Ending(Cause.EXITED, f"it exited with code {record.code}{hint}")


def _imposed(cause: Cause, site: Site, layout: Layout, source: str = "") -> Ending:
    time = f" of {format_duration(layout.walltime_s)}" if layout.walltime_s else ""
    memory = f" of {format_size(layout.memory_per_node)}" if layout.memory_per_node else ""
    reasons = {
        Cause.TIME_LIMIT: f"it reached its time limit{time}{source}; ask for more with --time",
        Cause.MEMORY: f"it was killed at its memory limit{memory}{source}; ask for more with --mem",
        Cause.NODE_FAILURE: f"its node failed{source}",
        Cause.PREEMPTED: f"it was preempted{source}",
        Cause.CANCELLED: f"it was cancelled from outside, at {site.name}{source}",
    }
    return Ending(cause, reasons[cause])
