"""Compare what the daemon says with what the jobs wrote in their ledger, and with the files at home.

A job may fail only if a fault destroyed its files or made its scheduler kill it, and must then name a cause
that fits. The user retries it. That run was asked for, and is counted apart.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from broker.model.states import Cause, State
from tests.faults.chaos.faults import REGISTER_AFTER_S

_OWN_FAILURE = {Cause.EXITED, Cause.NOT_STARTED, Cause.MISSING_OUTPUT, Cause.LOST}
_KILLED = {Cause.CANCELLED, Cause.PREEMPTED, Cause.NODE_FAILURE, Cause.SIGNAL}
EXCUSES = {
    "remove a spool": {Cause.VANISHED, *_OWN_FAILURE},
    "fill a spool's disk": {Cause.DISK_FULL, *_OWN_FAILURE},
    # A controller that comes back may kill jobs that it has forgotten or lost touch with.
    "kill a controller": {*_KILLED, Cause.LOST, Cause.EXITED},  # a script exits if its child dies first
}
# It goes on doing so until its nodes have registered, and so also hits jobs placed since: those of a
# forgotten pilot, and those that get a forgotten id.
AFTERMATH_S = {"kill a controller": REGISTER_AFTER_S}


class Fault(NamedTuple):
    kind: str
    site: str | None
    began: float
    ended: float
    hit: bool


@dataclass
class Run:
    """One execution, as the job itself recorded it."""

    job: str
    site: str
    directory: str  # of its attempt
    status: int | None = None


@dataclass
class Evidence:
    batches: list
    views: list  # of all jobs, at the end
    ledger: str
    results: Path
    faults: list = field(default_factory=list)
    failures: list = field(default_factory=list)  # the views of failed jobs, each taken before its retry
    left: list = field(default_factory=list)
    log: str = ""
    exits: list = field(default_factory=list)
    resumes: int = 0
    seconds: float = 0

    def __post_init__(self):
        self.runs, latest = defaultdict(list), {}
        for word, *facts, workdir in map(str.split, self.ledger.splitlines()):
            if word == "began":
                latest[workdir] = run = Run(*facts, workdir.removesuffix("/work"))
                self.runs[run.job].append(run)
            else:
                latest[workdir].status = int(facts[0])
        self.jobs = {batch.job_id(i): (batch, i) for batch in self.batches if batch.id for i in batch.indices}
        self.view = {view.id: view for view in self.views}
        self.retried = {view.attempts[-1].directory for view in self.failures if view.attempts}


def audit(evidence):
    """Return the problems that were found, by heading."""
    checks = {
        "lost": _lost,
        "run twice": _run_twice,
        "wrong": _wrong,
        "failed without a fitting fault": _unexplained,
        "left behind": _left_behind,
        "crashes of the daemon": _crashes,
    }
    return {heading: list(check(evidence)) for heading, check in checks.items()}


def _lost(evidence):
    yield from (f"{batch.name} was never accepted" for batch in evidence.batches if not batch.id)
    for job in evidence.jobs:
        if not (view := evidence.view.get(job)):
            yield f"{job} was acknowledged, and is unknown"
        elif view.state is not State.DONE:
            yield f"{job} is {view.state}: {view.reason}"


def _run_twice(evidence):
    for job in sorted({*evidence.view, *evidence.runs} - {*evidence.jobs}):
        yield f"{job} is a job that nobody was told of"
    for job, runs in evidence.runs.items():
        directories = [run.directory for run in runs]
        if len(set(directories)) < len(runs) or len(set(directories) - evidence.retried) > 1:
            yield f"{job} ran in {' and '.join(directories)}"


def _wrong(evidence):
    for job, (batch, index) in evidence.jobs.items():
        if not (view := evidence.view.get(job)) or view.state is not State.DONE:
            continue
        if _status(evidence, view) != 0:
            yield f"{job} is done, but its last attempt did not run to a good end"
        output = batch.output(index)
        files = {output: batch.expected(index), f"broker-{job}.out": f"wrote {output}\n".encode()}
        for name, expected in files.items():
            path = evidence.results / batch.name / name
            if not path.exists():
                yield f"{job} is done without {name}"
            elif sha256(path.read_bytes()).digest() != sha256(expected).digest():
                yield f"{job} has the wrong checksum for {name}"


def _status(evidence, view):
    last = view.attempts[-1].directory
    return next((run.status for run in evidence.runs.get(view.id, ()) if run.directory == last), None)


def _unexplained(evidence):
    failed = {view.id for view in evidence.failures}
    for view in evidence.failures:
        if view.cause is Cause.DEPENDENCY:
            batch, index = evidence.jobs[view.id]
            explained = batch.parent and batch.parent.job_id(index) in failed
        else:
            explained = view.attempts and any(_explains(fault, view) for fault in evidence.faults)
        if explained and view.cause is Cause.EXITED:
            explained = view.exit_code == _status(evidence, view)
        if not explained:
            where = view.attempts[-1].directory if view.attempts else "the gateway"
            yield f"{view.id} in {where}, at {view.ended_at}, as {view.cause}: {view.reason}"


def _explains(fault, view):
    attempt = view.attempts[-1]
    return (
        view.cause in EXCUSES.get(fault.kind, ())
        and fault.site == attempt.site
        and fault.began <= view.ended_at.timestamp()
        and fault.ended + AFTERMATH_S.get(fault.kind, 0) >= attempt.placed_at.timestamp()
    )


def _left_behind(evidence):
    yield from evidence.left
    expected = {
        evidence.results / batch.name / name
        for job, (batch, index) in evidence.jobs.items()
        for name in (batch.output(index), f"broker-{job}.out", f"broker-{job}.err")
    }
    failed = {view.id for view in evidence.failures}
    for path in sorted({*evidence.results.glob("*/*")} - expected):
        # What a failed run wrote is set aside, not replaced.
        set_aside = re.search(r"\.before-(\d+(\.\d+)?)", path.name)
        if not set_aside or set_aside[1] not in failed:
            yield str(path)


def _crashes(evidence):
    yield from re.findall(r"^Traceback .*\n(?: .*\n)*(.*)", evidence.log, re.MULTILINE)
    refusals = len(re.findall(r"^broker: .*its disk has room", evidence.log, re.MULTILINE))
    if len(evidence.exits) > refusals:  # it may refuse to start on a full disk
        yield f"it ended by itself, with the statuses {evidence.exits}"
