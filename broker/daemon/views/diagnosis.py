"""Group failed jobs by their cause, name the command that mends each group, and sum up what jobs used."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from broker.model.amendments import Ceiling
from broker.model.ids import JobId
from broker.model.records import Submission
from broker.model.states import Cause, State
from broker.model.units import GIB, HOUR, MIB, plural
from broker.model.views import AttemptView, Failure, JobView, ResourceUse, Spread

MOST_LISTED = 20
_MOST_SPELT_OUT = 8  # A remedy for more jobs selects them by their cause.
_MOST_TOLD_APART = 100  # Up to this many are spelt out if their cause would select other jobs too.
_GENERAL_ADVICE = "; ask for more with "  # A limit's reason ends like this, and the remedy is more exact.
_MINUTE = 60
_SIZES = ((GIB, "G"), (MIB, "M"))
_DURATIONS = ((HOUR, "h"), (_MINUTE, "m"))


class Subject(NamedTuple):
    """A subject is one job, with the id or the filters by which the caller asked for it."""

    asked_as: JobId | str
    submission: Submission
    job: JobView
    ceiling: Ceiling | None = None  # Only a job that ended at a limit has one.


def failures(subjects: Iterable[Subject]) -> list[Failure]:
    groups: dict[tuple[Cause, int | None], list[Subject]] = {}
    for subject in subjects:
        if (job := subject.job).state is State.FAILED:
            cause = job.cause or Cause.LOST
            code = job.exit_code if cause in (Cause.EXITED, Cause.SIGNAL) else None
            groups.setdefault((cause, code), []).append(subject)
    selectable = Counter((cause, each.asked_as) for (cause, _), group in groups.items() for each in group)
    found = []
    for (cause, _), group in groups.items():
        selected = sum(selectable[cause, asked_as] for asked_as in {each.asked_as for each in group})
        found.append(_failure(cause, group, others=selected - len(group)))
    # Jobs that only waited for a failed one come last, because they say nothing of the fault.
    return sorted(found, key=lambda each: (each.cause is Cause.DEPENDENCY, -each.count))


def _failure(cause: Cause, group: list[Subject], others: int) -> Failure:
    """`others` counts the jobs of other groups that a selection by this cause would take too."""
    if len(group) <= (_MOST_TOLD_APART if others else _MOST_SPELT_OUT):
        advice, remedy = _remedy(cause, group, " ".join(each.job.id for each in group))
    else:
        advice, remedy = _remedy(cause, group, _by_cause(cause, group))
        if others:
            advice += f", along with {plural(others, 'job')} that had another exit code"
    return Failure(
        cause=cause,
        count=len(group),
        jobs=[each.job.id for each in group[:MOST_LISTED]],
        reason=(group[0].job.reason or cause).partition(_GENERAL_ADVICE)[0],
        advice=advice,
        remedy=remedy,
    )


def _remedy(cause: Cause, group: list[Subject], selection: str) -> tuple[str, str]:
    first, retry = group[0].job, f"broker retry {selection}"
    match cause:
        case Cause.MEMORY:
            return _more_memory(group, retry)
        case Cause.TIME_LIMIT:
            return _more_time(group, retry)
        case Cause.DEADLINE:
            return "Submit it anew with a later deadline; for its description, see", f"broker show {first.id}"
        case Cause.EXITED | Cause.SIGNAL:
            return "Mend the program or its inputs, and run it again", retry
        case Cause.MISSING_INPUT:
            return "Put the input in place, and run it again", retry
        case Cause.MISSING_OUTPUT:
            return "Bring home what it wrote", f"broker fetch --all {selection}"
        case Cause.DISK_FULL:
            return "Free some space before a retry", f"broker clean --site {first.site}"
        case Cause.REFUSED:
            return "See what each site says", f"broker why {first.id}"
        case Cause.DEPENDENCY:
            return "Once the jobs that it waits for are retried, run it again", retry
    return "Run it again", retry


def _more_memory(group: list[Subject], retry: str) -> tuple[str, str]:
    asked = max(_asked_memory(each) or 0 for each in group)
    wanted = 2 * max(asked, *(each.job.peak_memory_bytes or 0 for each in group)) or 4 * GIB
    most = _least(each.ceiling.memory_per_node for each in group if each.ceiling)
    if most < asked + MIB:
        return "No queue allows it more memory, so make it need less; see", "broker machines"
    return "Ask for more memory", f"{retry} --mem {_rounded(wanted, most, GIB, _SIZES)}"


def _more_time(group: list[Subject], retry: str) -> tuple[str, str]:
    asked = max(_asked_time(each) or _last(each).walltime_s or 0 for each in group)
    most = _least(each.ceiling.walltime_s for each in group if each.ceiling)
    if most < asked + _MINUTE:
        return "No queue allows it more time, so split it or use --continue-until; see", "broker queues"
    return "Ask for more time", f"{retry} --time {_rounded(2 * asked or HOUR, most, 2 * HOUR, _DURATIONS)}"


def _least(ceilings: Iterable[float]) -> float:
    return min(filter(None, ceilings), default=math.inf)


def _rounded(wanted: float, most: float, coarse_from: int, units: Sequence[tuple[int, str]]) -> str:
    """Round up to the coarse unit or the fine one, but never past `most`."""
    coarse, fine = units
    unit, letter = coarse if wanted >= coarse_from else fine
    if (count := math.ceil(wanted / unit)) * unit > most:
        unit, letter = fine if most % coarse[0] else coarse
        count = int(most // unit)
    return f"{count}{letter}"


def _by_cause(cause: Cause, group: list[Subject]) -> str:
    ids = " ".join(dict.fromkeys(str(each.asked_as) for each in group))
    is_exact = all(str(each.asked_as) == each.job.id for each in group)
    return ids if is_exact else f"{ids} --cause {cause}".lstrip()


def resource_use(subjects: Sequence[Subject]) -> ResourceUse | None:
    ran = [each for each in subjects if each.job.attempts and _last(each).walltime_s is not None]
    if not ran:
        return None
    timed = [each for each in ran if each.job.cpu_seconds is not None]
    held_s = sum((_last(each).walltime_s or 0) * each.submission.spec.resources.cpus for each in timed)
    return ResourceUse(
        jobs=len(ran),
        peak_memory_bytes=_spread(each.job.peak_memory_bytes for each in ran),
        cpu_seconds=_spread(each.job.cpu_seconds for each in ran),
        walltime_s=_spread(_last(each).walltime_s for each in ran),
        cpu_efficiency=sum(each.job.cpu_seconds or 0 for each in timed) / held_s if held_s else None,
        asked_memory_bytes=max(filter(None, map(_asked_memory, ran)), default=None),
        asked_cpus=max(each.submission.spec.resources.cpus for each in ran),
        asked_walltime_s=max(filter(None, map(_asked_time, ran)), default=None),
    )


def _spread(figures: Iterable[float | None]) -> Spread | None:
    known = [each for each in figures if each is not None]
    return Spread(min(known), median(known), max(known)) if known else None


def _last(subject: Subject) -> AttemptView:
    return subject.job.attempts[-1]


def _asked_memory(subject: Subject) -> int | None:
    """An attempt from before the upgrade to format 2 does not say what it asked for."""
    return _last(subject).asked_memory_bytes or subject.submission.spec.resources.memory_per_node


def _asked_time(subject: Subject) -> int | None:
    return _last(subject).asked_walltime_s or subject.submission.spec.resources.walltime_s
