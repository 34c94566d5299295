"""Read a trace in the Standard Workload Format: a job on each line, 18 numbers, -1 for what is unknown.

Some sites add columns of their own, which are ignored.
"""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from broker.model.errors import InvalidError
from broker.model.units import plural

MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 4096
MAX_CPUS = 10_000_000
MAX_SECONDS = 10**10
HALVES = ("first", "second")

_FIELDS = 18
_SUBMIT, _RUN, _ALLOCATED, _REQUESTED_CPUS, _REQUESTED_TIME, _STATUS, _USER = 1, 3, 4, 7, 8, 10, 11
_READ = {
    _SUBMIT: ("submit time", MAX_SECONDS),
    _RUN: ("run time", MAX_SECONDS),
    _ALLOCATED: ("allocated processors", MAX_CPUS),
    _REQUESTED_CPUS: ("requested processors", MAX_CPUS),
    _REQUESTED_TIME: ("requested time", MAX_SECONDS),
    _STATUS: ("status", 100),
    _USER: ("user", 2**63),
}
_PARTIAL_RUNS = (2, 3, 4)  # A job with one of these statuses also has a line that sums it up.


class TraceJob(NamedTuple):
    submit_s: float
    run_s: float
    cpus: int
    requested_s: int | None
    user: int


class Trace(NamedTuple):
    jobs: list[TraceJob]  # in order of submission
    skipped: int  # lines of jobs that never ran, and of partial runs

    def half(self, which: str) -> list[TraceJob]:
        middle = len(self.jobs) // 2
        return self.jobs[: max(middle, 1)] if which == HALVES[0] else self.jobs[middle:]


def read_trace(path: str) -> Trace:
    jobs, skipped = [], 0
    for number, line in _lines(path):
        if not (words := line.partition(";")[0].split()):
            continue
        if job := _job(words, f"{path}:{number}"):
            jobs.append(job)
        else:
            skipped += 1
    if not jobs:
        raise InvalidError(
            f"{path} has no job with a submit time, a run time and processors; give one that has"
        )
    return Trace(sorted(jobs, key=lambda job: job.submit_s), skipped)


def _lines(path: str) -> Iterator[tuple[int, str]]:
    try:
        with open(path, "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
                    if len(line) > MAX_LINE_LENGTH:
                        raise InvalidError(
                            f"{path}:{number}: the line has over {MAX_LINE_LENGTH} characters; "
                            "is this a trace in the Standard Workload Format?"
                        )
                    if number > MAX_LINES:
                        raise InvalidError(f"{path} has over {MAX_LINES:,} lines; cut it with `head`")
                    yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidError(f"{path} is a damaged gzip file ({error}); fetch it again") from None
    except OSError as error:
        raise InvalidError(f"cannot read the trace {path}: {error.strerror}") from None


def _job(words: list[str], where: str) -> TraceJob | None:
    if len(words) < _FIELDS:
        raise InvalidError(
            f"{where}: the line has {plural(len(words), 'field')}; the Standard Workload Format has "
            f"{_FIELDS} numbers between blanks, and a comment starts with ;"
        )
    field = {at: _number(words, at, where) for at in _READ}
    cpus = field[_REQUESTED_CPUS] if field[_REQUESTED_CPUS] > 0 else field[_ALLOCATED]
    if field[_SUBMIT] < 0 or field[_RUN] <= 0 or cpus <= 0 or field[_STATUS] in _PARTIAL_RUNS:
        return None
    requested = math.ceil(field[_REQUESTED_TIME]) if field[_REQUESTED_TIME] > 0 else None
    return TraceJob(field[_SUBMIT], field[_RUN], math.ceil(cpus), requested, int(field[_USER]))


def _number(words: list[str], at: int, where: str) -> float:
    name, most = _READ[at]
    try:
        value = float(words[at])
    except ValueError:
        value = math.nan
    # Logs give a job that has no end a run time of 0 minus its start.
    if value == -1 or 0 <= value <= most or (at == _RUN and value < 0):
        return value
    raise InvalidError(
        f"{where}: field {at + 1} ({name}) is {words[at][:40]!r}; "
        f"write a number from 0 to {most:,}, or -1 if it is unknown"
    )
