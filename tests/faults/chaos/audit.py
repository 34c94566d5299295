"""Compare what the daemon says with what the jobs wrote in their ledger, and with the files at home.

A job may fail only if a fault reached its own upload or allocation, and must then name a cause that fits. The
user retries it. That run was asked for, and is counted apart.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from broker.model.states import Cause, State
from tests.faults.chaos.workload import PROJECT_FILES

_OWN_FAILURE = {Cause.EXITED, Cause.NOT_STARTED, Cause.MISSING_OUTPUT, Cause.LOST}
_KILLED = {Cause.CANCELLED, Cause.PREEMPTED, Cause.NODE_FAILURE, Cause.SIGNAL}
CONTROLLER_LOGS = {"slurm": "slurm/controller.out", "centre": "centre/files/var/log/slurmctld.out"}
EXCUSES = {
    "remove a spool": {Cause.VANISHED, *_OWN_FAILURE},
    "fill a spool's disk": {Cause.DISK_FULL, *_OWN_FAILURE},
    # A controller that comes back may kill jobs that it has forgotten or lost touch with.
    "kill a controller": {*_KILLED, Cause.LOST, Cause.EXITED},  # a script exits if its child dies first
}


class Fault(NamedTuple):
    kind: str
    site: str | None
    hit: bool
    victims: frozenset = frozenset()
    began: float = 0
    ended: float = 0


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
    inputs: Path
    results: Path
    # This maps TOKEN/SLOT of a packed attempt to its pilot's token.
    pilots: dict = field(default_factory=dict)
    # These are the sites and ids of the jobs that Slurm itself killed.
    self_killed: set = field(default_factory=set)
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
        self.by_native_id = defaultdict(set)
        for attempt in (each for view in self.views for each in view.attempts if each.native_id):
            self.by_native_id[attempt.site, _allocation_id(attempt)].add(self.tokens(attempt)[-1])

    def tokens(self, attempt):
        """Return the token of the attempt's upload, and that of the allocation that ran it."""
        token, slot = attempt.directory.split("/")[-2:]
        return token, self.pilots.get(f"{token}/{slot}", token)


def killed_by_slurm(lab):
    """A node has root kill a job that got the id of one which the controller has forgotten."""
    killed = set()
    for site, path in CONTROLLER_LOGS.items():
        log = (lab / path).read_text(errors="replace")
        ids = set(re.findall(r"REQUEST_KILL_JOB JobId=(\d+) uid 0$", log, re.MULTILINE))
        tasks = {task for task, id in re.findall(r"JobId=(\d+_\d+)\((\d+)\)", log) if id in ids}
        killed |= {(site, id) for id in ids | tasks}
    return killed


def orphaned_starters(lab):
    """HTCondor's starter outlives its job by 40 minutes if its shadow was killed with the controller."""
    logs = (path.read_text(errors="replace") for path in lab.glob("condor/local/log/StarterLog.*"))
    waiting = re.compile(r"\(pid:(\d+)\) JobExit\(\) failed, waiting for job lease")
    return {int(pid) for log in logs for pid in waiting.findall(log)}


def audit(evidence):
    """Return the problems that were found, by heading."""
    checks = {
        "lost": _lost,
        "run twice": _run_twice,
        "wrong": _wrong,
        "damaged at home": _damaged,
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
            elif path.read_bytes() != expected:
                yield f"{job} has the wrong contents in {name}"
        state = PROJECT_FILES["state.txt"] + f"{output}\n".encode()
        if batch.kind == "project" and not any(each.startswith(state) for each in _states(evidence, batch)):
            yield f"{job} is done without its state.txt"


def _states(evidence, batch):
    return [path.read_bytes() for path in (evidence.results / batch.name).glob("state*")]


def _damaged(evidence):
    """The user's files must be as they left them, though a result may have set one aside."""
    for batch in (each for each in evidence.batches if each.id):
        for path, content in batch.own_files(evidence.inputs, evidence.results).items():
            edits = batch.edits.get(path, [])
            if path.name == "state.txt":
                versions = _states(evidence, batch)
                is_whole = path.exists() and all(any(line in each for each in versions) for line in edits)
            else:
                is_whole = path.exists() and path.read_bytes() == content + b"".join(edits)
            if not is_whole:
                yield f"{path} is not as its owner left it"


def _status(evidence, view):
    last = view.attempts[-1].directory
    return next((run.status for run in evidence.runs.get(view.id, ()) if run.directory == last), None)


def _unexplained(evidence):
    failed = {view.id for view in evidence.failures}
    for view in evidence.failures:
        if view.cause is Cause.DEPENDENCY:
            batch, index = evidence.jobs[view.id]
            explained = batch.parent and batch.parent.job_id(batch.parent_index(index)) in failed
        elif view.cause is Cause.REFUSED:
            full = (each.site for each in evidence.faults if each.kind == "fill a spool's disk")
            no_room = r"spool at {0} \(.* 0B are free|{0}: \S+ cannot be built there .* is (probably )?full"
            explained = any(re.search(no_room.format(site), view.reason) for site in full)
        else:
            explained = view.attempts and any(_explains(evidence, fault, view) for fault in evidence.faults)
        if explained and view.cause is Cause.EXITED:
            explained = view.exit_code == _status(evidence, view)
        if not explained:
            where = view.attempts[-1].directory if view.attempts else "the gateway"
            yield f"{view.id} in {where}, at {view.ended_at}, as {view.cause}: {view.reason}"


def _explains(evidence, fault, view):
    attempt = view.attempts[-1]
    if view.cause not in EXCUSES.get(fault.kind, ()) or fault.site != attempt.site:
        return False
    if "controller" in fault.kind and (attempt.site, attempt.native_id) in evidence.self_killed:
        return True
    if "its environment has gone" in (view.reason or "") and _lost_its_environment(fault, attempt):
        return True
    # A controller that has forgotten an allocation gives its id out again, and may then kill either.
    namesakes = (
        evidence.by_native_id[attempt.site, _allocation_id(attempt)] if "controller" in fault.kind else ()
    )
    return not fault.victims.isdisjoint({*evidence.tokens(attempt), *namesakes})


def _lost_its_environment(fault, attempt):
    """A purge can fall between the look at an environment and the upload of the job that needs it."""
    is_purge = fault.kind == "remove a spool" and "environments" in fault.victims
    return (
        is_purge
        and attempt.placed_at.timestamp() < fault.ended
        and fault.began < attempt.ended_at.timestamp()
    )


def _allocation_id(attempt):
    return re.match(r"\d*", attempt.native_id or "")[0]


def _left_behind(evidence):
    yield from evidence.left
    expected = {
        evidence.results / batch.name / name
        for job, (batch, index) in evidence.jobs.items()
        for name in (batch.output(index), f"broker-{job}.out", f"broker-{job}.err")
    }
    for batch in (each for each in evidence.batches if each.kind == "project"):
        names = (*PROJECT_FILES, f"state.{batch.id}.txt", f"state.txt.before-{batch.id}")
        expected.update(evidence.results / batch.name / name for name in names)
    failed = {view.id for view in evidence.failures}
    for path in sorted({*evidence.results.glob("*/*")} - expected):
        # What a failed run wrote is set aside, not replaced.
        set_aside = re.search(r"\.before-(\d+(\.\d+)?)", path.name)
        if not set_aside or set_aside[1] not in failed:
            yield str(path)


def _crashes(evidence):
    yield from re.findall(r"^Traceback .*\n(?: .*\n)*(.*)", evidence.log, re.MULTILINE)
    refusals = len(re.findall(r"^broker: .*(its disk has room|No space left)", evidence.log, re.MULTILINE))
    if len(evidence.exits) > refusals:  # it may refuse to start on a full disk
        yield f"it ended by itself, with the statuses {evidence.exits}"
